//! The thread that carries the spool to the receiver, over as many connections as it takes.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use hmtt_link::{Connection, DaemonKeys, TIMEOUT};
use hmtt_protocol::wire::{Answer, Request};

use super::error::Error;
use super::options::Options;
use super::shared::Shared;

const HEARTBEAT: Duration = Duration::from_millis(250);
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_secs(1);
/// For a receiver that was started a moment ago.
const START_UP: Duration = Duration::from_secs(3);

pub(super) struct Courier {
    options: Options,
    keys: DaemonKeys,
    shared: Arc<Shared>,
    run: u128,
    delivered: u64,
    connection: Option<Connection>,
}

impl Courier {
    pub fn connect(options: Options, shared: Arc<Shared>) -> Result<Self, Error> {
        let since = Instant::now();
        let socket = loop {
            match dial(&options.to) {
                Err(Error::Unreachable { cause, .. })
                    if cause.kind() == io::ErrorKind::ConnectionRefused
                        && since.elapsed() < START_UP =>
                {
                    thread::sleep(10 * FIRST_RETRY);
                }
                dialled => break dialled?,
            }
        };
        // Only now, because a receiver on this machine makes the keys when it first starts.
        let keys = DaemonKeys::load(&options.keys).map_err(Error::Keys)?;
        let random = |half: u8| u128::from(RandomState::new().hash_one(half)) << (64 * half);
        let run = random(0) | random(1);
        let mut courier = Self { options, keys, shared, run, delivered: 0, connection: None };
        courier.connection = Some(courier.greet(socket)?);
        Ok(courier)
    }

    pub fn run(mut self) {
        let outcome = self.carry().map_err(Arc::new);
        self.shared.change(|state| _ = state.outcome.get_or_insert(outcome));
    }

    fn carry(&mut self) -> Result<(), Error> {
        loop {
            let mut state =
                self.shared.wait(HEARTBEAT, |state| state.ending || !state.spool.is_empty());
            if state.outcome.is_some() {
                return Ok(());
            }
            let (batch, ending) = (state.spool.take()?, state.ending);
            drop(state);
            if ending && batch.count == 0 {
                self.deliver(&Request::End { count: self.delivered })?;
                // If this is lost, the receiver only ends a little later.
                _ = self.connection.as_mut().map(|connection| connection.send(&Request::Goodbye));
                return Ok(());
            }
            self.deliver(&Request::Events { first: self.delivered, encoded: &batch.encoded })?;
            self.delivered += u64::from(batch.count);
            self.shared.change(|state| state.delivered = self.delivered);
        }
    }

    /// Repeats the request until it is answered, or the sink gives up.
    fn deliver(&mut self, request: &Request) -> Result<(), Error> {
        let mut pause = None;
        loop {
            let cause = match self.try_once(request) {
                Err(Error::Unreachable { cause, .. })
                | Err(Error::Link { cause: hmtt_link::Error::Network(cause), .. }) => cause,
                Ok(()) if pause.is_some() => {
                    log::info!("the link to {} is back", self.options.to);
                    return Ok(());
                }
                done => return done,
            };
            if pause.is_none() {
                log::warn!("the link to {} is down ({cause}); spooling events", self.options.to);
            }
            let pause = pause.insert(pause.map_or(FIRST_RETRY, |last| LAST_RETRY.min(2 * last)));
            if self.shared.wait(*pause, |_| false).outcome.is_some() {
                return Err(Error::Unreachable { to: self.options.to.clone(), cause });
            }
        }
    }

    fn try_once(&mut self, request: &Request) -> Result<(), Error> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.greet(dial(&self.options.to)?)?,
        };
        self.ask(&mut connection, request)?;
        self.connection = Some(connection);
        Ok(())
    }

    fn greet(&self, socket: TcpStream) -> Result<Connection, Error> {
        let mut connection =
            Connection::to_receiver(socket, &self.keys).map_err(|cause| self.failure(cause))?;
        let command = self.options.command.clone();
        self.ask(
            &mut connection,
            &Request::Hello { run: self.run, delivered: self.delivered, command },
        )?;
        Ok(connection)
    }

    fn ask(&self, connection: &mut Connection, request: &Request) -> Result<(), Error> {
        let answer = connection.send(request).and_then(|()| connection.receive());
        match (answer.map_err(|cause| self.failure(cause))?, &self.options.card) {
            (Answer::Refused { reason }, _) => {
                return Err(Error::Refused { to: self.options.to.clone(), reason });
            }
            (Answer::Accepted { card: Some(request) }, Some(card)) => card(request),
            (Answer::Accepted { card: Some(request) }, None) => {
                log::warn!(
                    "the receiver asks for the card to {request:?}, which needs --card FILE"
                );
            }
            (Answer::Accepted { card: None }, _) => {}
        }
        Ok(())
    }

    fn failure(&self, cause: hmtt_link::Error) -> Error {
        Error::Link { to: self.options.to.clone(), cause }
    }
}

fn dial(to: &str) -> Result<TcpStream, Error> {
    let unreachable = |cause| Error::Unreachable { to: to.into(), cause };
    let mut socket = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in hmtt_link::resolve(to).map_err(unreachable)? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
    }
    socket.map_err(unreachable)
}
