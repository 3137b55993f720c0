//! Requests to the daemon. Each has a socket of its own, so the program may close what it likes.

use core::ffi::CStr;
use core::mem;
use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering};

use hmtt_protocol::program::{
    DEFAULT_SOCKET, Grant, PATIENCE_US, Request, SOCKET_VARIABLE, VERSION,
};

use crate::system::{self, Descriptor};

pub const NAP_US: u32 = 200;

/// Kept from the first look, since the program may clear its environment before it forks.
static NAME: [AtomicU8; 107] = [const { AtomicU8::new(0) }; _];
static NAME_LENGTH: AtomicUsize = AtomicUsize::new(0);

/// The value is valid until the program next changes its environment.
pub fn variable(name: &CStr) -> Option<&'static [u8]> {
    // SAFETY: `getenv` returns null or a C string, and changes nothing.
    unsafe { libc::getenv(name.as_ptr()).as_ref().map(|value| CStr::from_ptr(value).to_bytes()) }
}

pub fn learn_name() -> usize {
    if NAME_LENGTH.load(Ordering::Acquire) == 0 {
        let name = variable(SOCKET_VARIABLE).filter(|name| (1..=NAME.len()).contains(&name.len()));
        let name = name.unwrap_or(DEFAULT_SOCKET.to_bytes());
        NAME.iter().zip(name).for_each(|(kept, byte)| kept.store(*byte, Ordering::Relaxed));
        NAME_LENGTH.store(name.len(), Ordering::Release);
    }
    NAME_LENGTH.load(Ordering::Acquire)
}

/// Has the daemon drain the rings soon. Returns whether it may still be there.
pub fn wake() -> bool {
    socket().and_then(|socket| send(&socket, Request::DRAIN, 0)) != Err(libc::ECONNREFUSED)
}

pub fn ask(wish: u32, ring: u64) -> Option<(Grant, Descriptor)> {
    let socket = socket().ok()?;
    // Besides asking for the sender's identity, this gives the socket an address to answer to.
    let (level, option, on) = (libc::SOL_SOCKET as usize, libc::SO_PASSCRED as usize, 1i32);
    // SAFETY: the option's value is an `int` that outlives the call.
    unsafe {
        system::call(libc::SYS_setsockopt, [socket.0, level, option, &raw const on as usize, 4])
    }
    .ok()?;
    let mut naps = 0..PATIENCE_US / NAP_US;
    while let Err(error) = send(&socket, wish, ring) {
        naps.next().filter(|_| error == libc::EAGAIN)?;
        system::wait(None, NAP_US);
    }
    system::wait(Some(&socket), PATIENCE_US).then(|| receive(&socket))?
}

fn socket() -> Result<Descriptor, i32> {
    let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: the call takes no pointer.
    unsafe { system::call(libc::SYS_socket, [libc::AF_UNIX as usize, kind as usize]) }
        .map(Descriptor)
}

fn send(socket: &Descriptor, wish: u32, ring: u64) -> Result<usize, i32> {
    let request = Request { version: VERSION, wish, pid: system::pid(), ring };
    let length = mem::offset_of!(libc::sockaddr_un, sun_path) + 1 + learn_name();
    let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; _] };
    for (byte, kept) in address.sun_path[1..].iter_mut().zip(&NAME) {
        *byte = kept.load(Ordering::Relaxed) as _;
    }
    let (request, address) = (&raw const request as usize, &raw const address as usize);
    // SAFETY: both structures outlive the call, and are as long as it is told.
    unsafe {
        system::call(
            libc::SYS_sendto,
            [socket.0, request, size_of::<Request>(), 0, address, length],
        )
    }
}

/// What comes with a grant, in the order in which the kernel writes it.
#[repr(C)]
struct Control {
    credentials_header: libc::cmsghdr,
    credentials: libc::ucred,
    rights_header: libc::cmsghdr,
    file: i32,
}

fn receive(socket: &Descriptor) -> Option<(Grant, Descriptor)> {
    let mut grant = Grant::default();
    let mut part = libc::iovec { iov_base: (&raw mut grant).cast(), iov_len: size_of::<Grant>() };
    // SAFETY: both are C structures, for which zeros are valid.
    let (mut control, mut message): (Control, libc::msghdr) = unsafe { mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
    message.msg_control = (&raw mut control).cast();
    message.msg_controllen = mem::offset_of!(Control, file) + size_of::<i32>();
    let arguments = [socket.0, &raw mut message as usize, libc::MSG_CMSG_CLOEXEC as usize];
    // SAFETY: all that the message points to outlives the call.
    let length = unsafe { system::call(libc::SYS_recvmsg, arguments) }.ok()?;
    let file = (control.rights_header.cmsg_type == libc::SCM_RIGHTS)
        .then(|| Descriptor(control.file as usize))?;
    // Anybody can take the socket's name, but only root and this user may see what the process does.
    let trusted = control.credentials_header.cmsg_type == libc::SCM_CREDENTIALS
        && [0, system::user()].contains(&control.credentials.uid);
    (trusted && length == size_of::<Grant>()).then_some((grant, file))
}
