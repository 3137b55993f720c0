//! Requests to the daemon. Each has a socket of its own, so the program may close what it likes.
//!
//! The daemon's name is an abstract one, which reaches into any file system. If it looks like a
//! path it is also a socket file, which reaches into any network namespace.

use core::ffi::CStr;
use core::mem;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};

use hmtt_ring_abi::{
    DEFAULT_SOCKET, Grant, MAX_SOCKET_NAME, PATIENCE_US, Request, SOCKET_VARIABLE, VERSION,
};

use crate::system::{self, Descriptor};

pub const NAP_US: u32 = 200;

/// A `sockaddr_un`.
#[repr(C)]
struct Address {
    family: u16,
    path: [AtomicU8; MAX_SOCKET_NAME + 1],
}

impl Address {
    const fn empty() -> Self {
        Self { family: libc::AF_UNIX as u16, path: [const { AtomicU8::new(0) }; _] }
    }
}

/// Kept from the first look, since the program may clear its environment before it forks.
static ABSTRACT: Address = Address::empty();
static FILE: Address = Address::empty();
/// Of either address: one has a NUL before the name, the other after it.
static ADDRESS_LENGTH: AtomicUsize = AtomicUsize::new(0);
static NEEDS_FILE: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Abstract,
    File,
}

/// The value is valid until the program next changes its environment.
pub fn variable(name: &CStr) -> Option<&'static [u8]> {
    // SAFETY: `getenv` returns null or a C string, and changes nothing.
    unsafe { libc::getenv(name.as_ptr()).as_ref().map(|value| CStr::from_ptr(value).to_bytes()) }
}

#[inline(never)]
pub fn learn_name() {
    if ADDRESS_LENGTH.load(Ordering::Acquire) == 0 {
        let fits = |name: &&[u8]| (1..=MAX_SOCKET_NAME).contains(&name.len());
        let name = variable(SOCKET_VARIABLE).filter(fits).unwrap_or(DEFAULT_SOCKET.to_bytes());
        for path in [&ABSTRACT.path[1..], &FILE.path[..]] {
            path.iter().zip(name).for_each(|(kept, byte)| kept.store(*byte, Ordering::Relaxed));
        }
        ADDRESS_LENGTH.store(mem::offset_of!(Address, path) + 1 + name.len(), Ordering::Release);
    }
}

/// Tries the file once the abstract name has led to no daemon, or to none that can be trusted.
#[inline(always)]
fn by_either_route<T>(mut attempt: impl FnMut(Route) -> Result<T, i32>) -> Result<T, i32> {
    learn_name();
    let has_file = FILE.path[0].load(Ordering::Relaxed) == b'/';
    let mut route = if NEEDS_FILE.load(Ordering::Relaxed) { Route::File } else { Route::Abstract };
    loop {
        match attempt(route) {
            Err(libc::ECONNREFUSED | libc::EACCES) if has_file && route == Route::Abstract => {
                route = Route::File;
            }
            outcome => {
                if route == Route::File {
                    NEEDS_FILE.store(outcome.is_ok(), Ordering::Relaxed);
                }
                return outcome;
            }
        }
    }
}

/// Has the daemon drain the rings soon. Returns whether it may still be there.
#[inline(never)]
pub fn wake() -> bool {
    let sent = by_either_route(|route| send(&socket(route)?, route, Request::DRAIN, 0));
    !matches!(sent, Err(libc::ECONNREFUSED | libc::ENOENT))
}

/// Fills in `grant`, and returns the file that came with it.
#[inline(never)]
pub fn ask(wish: u32, ring: u64, grant: &mut Grant) -> Option<Descriptor> {
    by_either_route(|route| {
        let socket = socket(route)?;
        ask_for_credentials(&socket)?;
        let mut naps = 0..PATIENCE_US / NAP_US;
        while let Err(error) = send(&socket, route, wish, ring) {
            naps.next().filter(|_| error == libc::EAGAIN).ok_or(error)?;
            system::nap(NAP_US);
        }
        system::wait(Some(&socket), PATIENCE_US)?;
        receive(&socket, route, grant)
    })
    .ok()
}

/// Besides asking for the sender's identity, this gives the socket an address to answer to.
#[inline(never)]
fn ask_for_credentials(socket: &Descriptor) -> Result<usize, i32> {
    let (level, option, on) = (libc::SOL_SOCKET as usize, libc::SO_PASSCRED as usize, 1i32);
    let arguments = [socket.0, level, option, &raw const on as usize, size_of_val(&on)];
    // SAFETY: the option's value is an `int` that outlives the call.
    unsafe { system::call(libc::SYS_setsockopt, arguments) }
}

#[inline(never)]
fn socket(route: Route) -> Result<Descriptor, i32> {
    let kind = if route == Route::File { libc::SOCK_STREAM } else { libc::SOCK_DGRAM };
    let kind = kind | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: the call takes no pointer.
    unsafe { system::call(libc::SYS_socket, [libc::AF_UNIX as usize, kind as usize]) }
        .map(Descriptor)
}

#[inline(never)]
fn send(socket: &Descriptor, route: Route, wish: u32, ring: u64) -> Result<usize, i32> {
    let request = Request { version: VERSION, wish, pid: system::pid(), ring };
    let (request, flags) = (&raw const request as usize, libc::MSG_NOSIGNAL as usize);
    let (mut address, mut length) =
        (&raw const ABSTRACT as usize, ADDRESS_LENGTH.load(Ordering::Acquire));
    // SAFETY: the request and both addresses outlive the calls, and are as long as those are told.
    unsafe {
        if route == Route::File {
            system::call(libc::SYS_connect, [socket.0, &raw const FILE as usize, length])?;
            (address, length) = (0, 0);
        }
        let arguments = [socket.0, request, size_of::<Request>(), flags, address, length];
        system::call(libc::SYS_sendto, arguments)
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

#[inline(never)]
fn receive(socket: &Descriptor, route: Route, grant: &mut Grant) -> Result<Descriptor, i32> {
    let mut part = libc::iovec { iov_base: (&raw mut *grant).cast(), iov_len: size_of::<Grant>() };
    // SAFETY: both are C structures, for which zeros are valid.
    let (mut control, mut message): (Control, libc::msghdr) = unsafe { mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
    message.msg_control = (&raw mut control).cast();
    message.msg_controllen = mem::offset_of!(Control, file) + size_of::<i32>();
    let arguments = [socket.0, &raw mut message as usize, libc::MSG_CMSG_CLOEXEC as usize];
    // SAFETY: all that the message points to outlives the call, and any bytes are a grant.
    let length = unsafe { system::call(libc::SYS_recvmsg, arguments) }?;
    let file = (control.rights_header.cmsg_type == libc::SCM_RIGHTS)
        .then(|| Descriptor(control.file as usize))
        .filter(|_| length == size_of::<Grant>())
        .ok_or(libc::EPERM)?;
    // Anybody can take an abstract name, but only root and this user may see what the process does.
    let is_own = control.credentials_header.cmsg_type == libc::SCM_CREDENTIALS
        && [Some(0), system::user()].contains(&Some(control.credentials.uid));
    // A user namespace hides who root is. A file is its folder's owner's, and was chosen by
    // whoever set the environment, whom only a setuid program must distrust.
    // SAFETY: the entry always exists, so `errno` stays.
    let is_chosen = route == Route::File && unsafe { libc::getauxval(libc::AT_SECURE) } == 0;
    if is_own || is_chosen { Ok(file) } else { Err(libc::EACCES) }
}
