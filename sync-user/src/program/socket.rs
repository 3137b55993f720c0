//! The socket at which threads ask for rings. The kernel vouches for each caller's pid.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::{mem, ptr, slice};

use hmtt_protocol::program::{DEFAULT_SOCKET, Grant, Request};
use nix::sys::socket::{
    self, ControlMessage, ControlMessageOwned, MsgFlags, UnixAddr, UnixCredentials, sockopt,
};

pub struct Socket {
    socket: UnixDatagram,
    name: String,
}

pub struct Caller {
    pub pid: u32,
    address: Option<UnixAddr>,
}

impl Socket {
    /// Takes the well-known name if that is wanted and free, and otherwise one of its own.
    pub fn bind(well_known: bool) -> io::Result<Self> {
        let bind = |name: String| {
            let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
            socket.set_nonblocking(true)?;
            socket::setsockopt(&socket, sockopt::PassCred, &true)?;
            Ok(Self { socket, name })
        };
        let default = DEFAULT_SOCKET.to_string_lossy();
        if well_known && let Ok(socket) = bind(default.to_string()) {
            return Ok(socket);
        }
        let mut attempt = 0;
        loop {
            match bind(format!("{default}-{}-{attempt}", std::process::id())) {
                Err::<_, io::Error>(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    attempt += 1
                }
                outcome => return outcome,
            }
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The next datagram, whose request is `None` if it has the wrong shape.
    pub fn receive(&self) -> Option<(Caller, Option<Request>)> {
        let mut bytes = [0; size_of::<Request>()];
        // With room for credentials alone, the kernel closes any descriptor that was sent along.
        let mut control = nix::cmsg_space!(UnixCredentials);
        let mut parts = [IoSliceMut::new(&mut bytes)];
        let socket = self.socket.as_raw_fd();
        let message =
            socket::recvmsg::<UnixAddr>(socket, &mut parts, Some(&mut control), MsgFlags::empty())
                .ok()?;
        let pid = message.cmsgs().ok()?.find_map(|control| match control {
            ControlMessageOwned::ScmCredentials(credentials) => Some(credentials.pid() as u32),
            _ => None,
        })?;
        let (caller, whole) = (Caller { pid, address: message.address }, message.bytes);
        // SAFETY: a request is made of integers, so any bytes are one.
        let request = unsafe { mem::transmute::<[u8; size_of::<Request>()], Request>(bytes) };
        Some((caller, (whole == size_of::<Request>()).then_some(request)))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Caller {
    pub fn answer(&self, grant: &Grant, file: Option<BorrowedFd>) -> io::Result<()> {
        // SAFETY: a grant is made of integers, with no padding between them.
        let bytes =
            unsafe { slice::from_raw_parts(ptr::from_ref(grant).cast(), size_of::<Grant>()) };
        let file = file.map(|file| [file.as_raw_fd()]);
        let rights = file.as_ref().map(|file| ControlMessage::ScmRights(file));
        // An unread answer counts against its socket, so each has a socket of its own.
        let socket = UnixDatagram::unbound()?;
        let (parts, flags) = ([IoSlice::new(bytes)], MsgFlags::MSG_DONTWAIT);
        let address = self.address.as_ref();
        socket::sendmsg(socket.as_raw_fd(), &parts, rights.as_slice(), flags, address)?;
        Ok(())
    }
}
