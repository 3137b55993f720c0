//! The one run of the daemon that a capture belongs to, across all its connections.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hmtt_protocol::Nanos;
use hmtt_protocol::event::{CardRequest, Event};
use hmtt_protocol::wire::{Answer, Request};

use crate::store::Store;

type Reason = Box<dyn std::error::Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Daemon {
    /// None has connected yet.
    Awaited,
    Connected,
    /// Its link is down, and it was last heard from this long ago.
    Away(Duration),
    /// All its events are stored, but its link went down before it said that it knows. It was last
    /// heard from this long ago.
    Leaving(Duration),
    /// All its events are stored.
    Done,
}

pub(crate) struct Session {
    store: Arc<Store>,
    run: Option<u128>,
    stored: u64,
    heard: Instant,
    pub connections: u32,
    pub refused: u64,
    pub ended: bool,
    pub has_left: bool,
    pub closed: bool,
    /// For the next answer.
    pub card: Option<CardRequest>,
    /// In the last answer, which may not have arrived.
    told: Option<CardRequest>,
}

impl Session {
    pub fn new(store: Arc<Store>, card: Option<CardRequest>) -> Self {
        Self {
            store,
            run: None,
            stored: 0,
            heard: Instant::now(),
            connections: 0,
            refused: 0,
            ended: false,
            has_left: false,
            closed: false,
            card,
            told: None,
        }
    }

    pub fn daemon(&self) -> Daemon {
        match (self.run, self.connections) {
            (None, _) => Daemon::Awaited,
            _ if self.has_left => Daemon::Done,
            (_, 0) if self.ended => Daemon::Leaving(self.heard.elapsed()),
            (_, 0) => Daemon::Away(self.heard.elapsed()),
            _ => Daemon::Connected,
        }
    }

    /// `admitted` says whether the request's connection has greeted as this run.
    pub fn answer(&mut self, request: Request, admitted: &mut bool) -> Answer {
        match self.take(request, admitted) {
            Ok(()) => {
                self.heard = Instant::now();
                self.told = self.card.take();
                Answer::Accepted { card: self.told }
            }
            Err(reason) => Answer::Refused { reason: reason.to_string() },
        }
    }

    fn take(&mut self, request: Request, admitted: &mut bool) -> Result<(), Reason> {
        self.store.check()?;
        match request {
            _ if self.closed => return Err("it was stopped".into()),
            Request::Hello { run, delivered, command } if !*admitted => {
                self.admit(run, delivered, command)?;
                *admitted = true;
            }
            Request::Events { first, encoded } if *admitted && first <= self.stored => {
                // An earlier request has been stored whole, so its repeat is only answered.
                if first == self.stored && !self.ended {
                    let events = decode(encoded)?;
                    self.store.write_events(&events)?;
                    self.stored += events.len() as u64;
                }
            }
            Request::End { count } if *admitted && count == self.stored => {
                self.store.flush_events()?;
                self.ended = true;
            }
            _ => return Err("a request is out of turn".into()),
        }
        Ok(())
    }

    fn admit(&mut self, run: u128, delivered: u64, command: Vec<String>) -> Result<(), Reason> {
        match self.run {
            Some(known) if known == run => self.card = self.card.or(self.told),
            Some(_) => return Err("it is storing another run; start one receiver a run".into()),
            None if delivered > 0 => {
                return Err("it was started after this run began; record again".into());
            }
            None => self.store.record(self.store.writer.amend(|m| m.command = command))?,
        }
        self.run = Some(run);
        self.connections += 1;
        Ok(())
    }
}

fn decode(mut encoded: &[u8]) -> Result<Vec<Event>, hmtt_link::Error> {
    let mut events = Vec::new();
    while !encoded.is_empty() {
        events.push(Event::decode(&mut encoded, Nanos(0))?);
    }
    Ok(events)
}
