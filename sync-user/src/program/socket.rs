//! The sockets at which threads ask for rings. The kernel vouches for each caller's pid and user.
//!
//! An abstract name exists in one network namespace only, so there may be a socket file of the same
//! name. That one takes connections: an answer by datagram could not find its way back.

use std::collections::VecDeque;
use std::fs::{self, Permissions};
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};
use std::path::Path;

use hmtt_ring_abi::{DEFAULT_SOCKET, Grant, Request};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::socket::{
    self, ControlMessage, ControlMessageOwned, MsgFlags, UnixAddr, UnixCredentials, sockopt,
};
use zerocopy::{FromBytes, IntoBytes};

use super::shim::create_folder_for_all;

/// Of those that have sent nothing yet. The oldest makes way.
const MAX_CONNECTIONS: usize = 128;

pub struct Socket {
    name: String,
    datagrams: UnixDatagram,
    file: Option<UnixListener>,
    connections: VecDeque<UnixStream>,
    /// Readable when any of them is.
    all: Epoll,
}

pub struct Caller {
    pub pid: u32,
    pub user: u32,
    way_back: WayBack,
}

enum WayBack {
    Address(Option<UnixAddr>),
    Connection(UnixStream),
}

/// The request is `None` if it has the wrong shape.
pub type Call = (Caller, Option<Request>);
type RequestBytes = [u8; size_of::<Request>()];

impl Socket {
    /// Takes the well-known name if that is wanted and free, and otherwise one of its own, with a
    /// file below `folder` if it can.
    pub fn bind(well_known: bool, folder: Option<&Path>) -> io::Result<Self> {
        let default = DEFAULT_SOCKET.to_string_lossy();
        if well_known && let Ok(socket) = Self::named(default.to_string()) {
            return Ok(socket);
        }
        let with_file = folder.map(|folder| {
            let folder = std::path::absolute(folder)?.join("sockets");
            create_folder_for_all(&folder)?;
            remove_abandoned(&folder)?;
            Self::first_free(&format!("{}/{default}", folder.display()))
        });
        match with_file {
            Some(Ok(socket)) => return Ok(socket),
            Some(Err(cause)) => log::debug!("other network namespaces get no socket: {cause}"),
            None => {}
        }
        Self::first_free(&default)
    }

    fn first_free(stem: &str) -> io::Result<Self> {
        let mut attempt = 0;
        loop {
            match Self::named(format!("{stem}-{}-{attempt}", std::process::id())) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => attempt += 1,
                outcome => return outcome,
            }
        }
    }

    fn named(name: String) -> io::Result<Self> {
        let datagrams = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        datagrams.set_nonblocking(true)?;
        socket::setsockopt(&datagrams, sockopt::PassCred, &true)?;
        let file = name.starts_with('/').then(|| UnixListener::bind(&name)).transpose()?;
        let all = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let this = Self { name, datagrams, file, connections: VecDeque::new(), all };
        this.watch(&this.datagrams)?;
        if let Some(file) = &this.file {
            file.set_nonblocking(true)?;
            fs::set_permissions(&this.name, Permissions::from_mode(0o666))?;
            this.watch(file)?;
        }
        Ok(this)
    }

    fn watch(&self, socket: impl AsFd) -> io::Result<()> {
        Ok(self.all.add(socket, EpollEvent::new(EpollFlags::EPOLLIN, 0))?)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn receive(&mut self) -> Option<Call> {
        self.receive_datagram().or_else(|| self.receive_on_connection())
    }

    fn receive_datagram(&self) -> Option<Call> {
        let mut bytes = RequestBytes::default();
        // With room for credentials alone, the kernel closes any descriptor that was sent along.
        let mut control = nix::cmsg_space!(UnixCredentials);
        let mut parts = [IoSliceMut::new(&mut bytes)];
        let socket = self.datagrams.as_raw_fd();
        let message =
            socket::recvmsg::<UnixAddr>(socket, &mut parts, Some(&mut control), MsgFlags::empty())
                .ok()?;
        let credentials = message.cmsgs().ok()?.find_map(|control| match control {
            ControlMessageOwned::ScmCredentials(credentials) => Some(credentials),
            _ => None,
        })?;
        let (way_back, length) = (WayBack::Address(message.address), message.bytes);
        Some(call(credentials, way_back, &bytes[..length]))
    }

    fn receive_on_connection(&mut self) -> Option<Call> {
        for _ in 0..self.connections.len() {
            let connection = self.connections.pop_front()?;
            if let Some(call) = self.read_or_keep(connection) {
                return Some(call);
            }
        }
        for _ in 0..MAX_CONNECTIONS {
            let (connection, _) = self.file.as_ref()?.accept().ok()?;
            connection.set_nonblocking(true).and_then(|()| self.watch(&connection)).ok()?;
            if let Some(call) = self.read_or_keep(connection) {
                return Some(call);
            }
        }
        None
    }

    fn read_or_keep(&mut self, mut connection: UnixStream) -> Option<Call> {
        let mut bytes = RequestBytes::default();
        match connection.read(&mut bytes) {
            Ok(length @ 1..) => {
                let credentials = socket::getsockopt(&connection, sockopt::PeerCredentials).ok()?;
                return Some(call(credentials, WayBack::Connection(connection), &bytes[..length]));
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                if self.connections.len() == MAX_CONNECTIONS {
                    self.connections.pop_front();
                }
                self.connections.push_back(connection);
            }
            _ => {}
        }
        None
    }
}

fn call(credentials: UnixCredentials, way_back: WayBack, bytes: &[u8]) -> Call {
    let caller = Caller { pid: credentials.pid() as u32, user: credentials.uid(), way_back };
    (caller, Request::read_from_bytes(bytes).ok())
}

/// The files of daemons that were killed.
fn remove_abandoned(folder: &Path) -> io::Result<()> {
    for path in fs::read_dir(folder)?.flatten().map(|entry| entry.path()) {
        // A socket of the wrong kind tells a listener from none, and never waits in its queue.
        let outcome = UnixDatagram::unbound()?.connect(&path);
        if outcome.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            fs::remove_file(path).ok();
        }
    }
    Ok(())
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.file.is_some() {
            fs::remove_file(&self.name).ok();
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.all.0.as_fd()
    }
}

impl Caller {
    /// Fails with `ConnectionRefused` if the caller has left.
    pub fn answer(&self, grant: &Grant, file: Option<BorrowedFd>) -> io::Result<()> {
        let file = file.map(|file| [file.as_raw_fd()]);
        let rights = file.as_ref().map(|file| ControlMessage::ScmRights(file));
        let send = |socket: BorrowedFd, address: Option<&UnixAddr>| {
            let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
            let parts = [IoSlice::new(grant.as_bytes())];
            match socket::sendmsg(socket.as_raw_fd(), &parts, rights.as_slice(), flags, address) {
                Err(nix::Error::EPIPE) => Err(io::ErrorKind::ConnectionRefused.into()),
                outcome => Ok(outcome.map(drop)?),
            }
        };
        match &self.way_back {
            // An unread answer counts against its socket, so each has a socket of its own.
            WayBack::Address(address) => send(UnixDatagram::unbound()?.as_fd(), address.as_ref()),
            WayBack::Connection(connection) => send(connection.as_fd(), None),
        }
    }
}
