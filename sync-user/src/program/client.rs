//! One ring, and what is true of all that comes through it.

use hmtt_protocol::event::{Body, Event, KernelEvent, ProgramEvent};

use super::decode::Decoder;
use super::ring::Ring;

pub struct Client {
    pub ring: Ring,
    pub decoder: Decoder,
    may_command_card: bool,
    has_been_refused: bool,
    /// While counters are wanted and none has come: whether a region has begun.
    owes_counters: Option<bool>,
}

impl Client {
    pub fn new(ring: Ring, decoder: Decoder, may_command_card: bool, has_counters: bool) -> Self {
        let owes_counters = has_counters.then_some(false);
        Self { ring, decoder, may_command_card, has_been_refused: false, owes_counters }
    }

    /// Goes over the events that have just been read from the ring.
    pub fn review(&mut self, events: &mut [Event], notices: &mut Vec<String>) {
        if self.may_command_card && self.owes_counters.is_none() {
            return;
        }
        let pid = self.decoder.pid();
        for event in events {
            match (&event.body, self.owes_counters) {
                (Body::Program(ProgramEvent::Card(_)), _) if !self.may_command_card => {
                    // Its marker is on the bus all the same.
                    event.body = Body::Kernel(KernelEvent::Clock);
                    if !std::mem::replace(&mut self.has_been_refused, true) {
                        notices.push(format!(
                            "process {pid} is another user's, so its card commands were ignored"
                        ));
                    }
                }
                (Body::Measurement(_), _) => self.owes_counters = None,
                (Body::Program(ProgramEvent::RegionBegin { .. }), Some(_)) => {
                    self.owes_counters = Some(true);
                }
                (Body::Program(ProgramEvent::RegionEnd), Some(true)) => {
                    self.owes_counters = None;
                    notices.push(format!(
                        "process {pid} reads no counters: link it with today's hmtt-api"
                    ));
                }
                _ => {}
            }
        }
    }
}
