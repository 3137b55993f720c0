//! Accepts connections, each on a thread of its own, so that none can hold up another.

use std::collections::VecDeque;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hmtt_link::{Connection, ReceiverKeys};
use hmtt_protocol::event::CardRequest;
use hmtt_protocol::wire::{Answer, Request};

use crate::Receiver;
use crate::session::{Daemon, Session};

/// Past this many unfinished handshakes the oldest is cut, so strangers cannot keep a daemon out.
const MAX_HANDSHAKES: usize = 32;
const POLL: Duration = Duration::from_millis(20);
/// Refusals that are shown by default. A port scan should not fill the screen.
const LOUD_REFUSALS: u64 = 10;

/// Feeds a receiver with the events of one run of the daemon. Once dropped, it refuses them.
pub struct Listener {
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

struct Shared {
    keys: ReceiverKeys,
    session: Mutex<Session>,
}

impl Listener {
    /// The daemon passes `first` on to the card before it records anything.
    pub fn start(
        socket: TcpListener,
        keys: ReceiverKeys,
        receiver: &Receiver,
        first: Option<CardRequest>,
    ) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let session = Mutex::new(Session::new(Arc::clone(&receiver.store), first));
        let shared = Arc::new(Shared { keys, session });
        let for_thread = Arc::clone(&shared);
        Ok(Self { shared, acceptor: Some(thread::spawn(move || accept(&socket, &for_thread))) })
    }

    pub fn daemon(&self) -> Daemon {
        self.shared.session().daemon()
    }

    /// Has the daemon pass a request to the card, when it is next heard from.
    pub fn ask_card(&self, request: CardRequest) {
        self.shared.session().card = Some(request);
    }

    /// Takes no more events, and says how far the daemon had got.
    pub fn close(self) -> Daemon {
        let mut session = self.shared.session();
        session.closed = true;
        if session.ended { Daemon::Done } else { session.daemon() }
    }

    /// How many connections were turned away.
    pub fn refused(&self) -> u64 {
        self.shared.session().refused
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.shared.session().closed = true;
        if let Some(acceptor) = self.acceptor.take() {
            acceptor.thread().unpark();
            crate::receiver::join(acceptor);
        }
    }
}

fn accept(listener: &TcpListener, shared: &Arc<Shared>) {
    let mut handshakes = VecDeque::<Weak<TcpStream>>::new();
    while !shared.session().closed {
        let Ok((socket, peer)) = listener.accept() else {
            thread::park_timeout(POLL);
            continue;
        };
        handshakes.retain(|socket| socket.strong_count() > 0);
        if handshakes.len() >= MAX_HANDSHAKES
            && let Some(oldest) = handshakes.pop_front().and_then(|socket| socket.upgrade())
        {
            _ = oldest.shutdown(Shutdown::Both);
        }
        let (socket, shared) = (Arc::new(socket), Arc::clone(shared));
        handshakes.push_back(Arc::downgrade(&socket));
        if let Err(cause) = thread::Builder::new().spawn(move || shared.serve(socket, peer)) {
            log::warn!("cannot serve {peer}: {cause}");
        }
    }
}

impl Shared {
    fn session(&self) -> MutexGuard<'_, Session> {
        self.session.lock().expect("no connection's thread panics")
    }

    fn serve(&self, socket: Arc<TcpStream>, peer: SocketAddr) {
        let connection = socket.try_clone().map_err(Into::into);
        let connection = connection.and_then(|own| Connection::from_daemon(own, &self.keys));
        if connection.is_err() {
            linger(&socket);
        }
        drop(socket);
        let mut admitted = false;
        let ended = connection.and_then(|connection| self.converse(connection, &mut admitted));
        let mut session = self.session();
        session.connections -= u32::from(admitted);
        let reason = match ended {
            Ok(None) => return,
            Ok(Some(reason)) => reason,
            Err(hmtt_link::Error::Network(cause)) if admitted => {
                return log::warn!("the link to {peer} is down ({cause}); waiting for the daemon");
            }
            Err(cause) => cause.to_string(),
        };
        session.refused += 1;
        let level =
            if session.refused > LOUD_REFUSALS { log::Level::Debug } else { log::Level::Warn };
        log::log!(level, "refused {peer}: {reason}");
    }

    /// Answers requests until the daemon says goodbye, or is refused for the reason returned.
    fn converse(
        &self,
        mut connection: Connection,
        admitted: &mut bool,
    ) -> hmtt_link::Result<Option<String>> {
        loop {
            let request = connection.receive()?;
            if request == Request::Goodbye && *admitted && self.session().ended {
                self.session().has_left = true;
                return Ok(None);
            }
            let answer = self.session().answer(request, admitted);
            connection.send(&answer)?;
            if let Answer::Refused { reason } = answer {
                return Ok(Some(reason));
            }
        }
    }
}

/// Closing with unread input resets the connection, which can destroy the alert that says why.
fn linger(mut socket: &TcpStream) {
    _ = socket.shutdown(Shutdown::Write);
    _ = io::copy(&mut io::Read::take(&mut socket, 1 << 16), &mut io::sink());
}
