//! What goes to DRAM, from the moment that it is asked for until its order, its stall and the use of
//! its line are known.

use std::collections::VecDeque;

use hmtt_protocol::Op;

use crate::dram::Controller;
use crate::{Line, Picoseconds, Spec};

/// Counts requests in the order in which they were made, from 1. 0 stands for none.
pub(super) type Ticket = u64;

const UNSERVED: Picoseconds = Picoseconds::MAX;
const UNUSED: u8 = u8::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    Demand,
    Code,
    Prefetch,
    Walk,
    WriteBack,
    /// One that the caller has asked for by name: a device's, or an uncached read.
    Direct(Op),
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub ticket: u64,
    pub line: Line,
    pub kind: RequestKind,
    /// The caller's word for the access that caused it. For a write, for the line's last store.
    pub origin: u64,
    /// When it reached the controller, and the bus.
    pub arrival: Picoseconds,
    pub time: Picoseconds,
    /// For how long a core could issue nothing because of it.
    pub stall: Picoseconds,
    first_byte: u8,
    /// The caller's to set: whether it wants the request back, and a note that goes with it.
    pub is_wanted: bool,
    pub label: [u64; 3],
}

impl Request {
    pub fn op(&self) -> Op {
        match self.kind {
            RequestKind::WriteBack => Op::Write,
            RequestKind::Direct(op) => op,
            _ => Op::Read,
        }
    }

    /// For a prefetch: the first byte that the program then touched, if it did so soon.
    pub fn first_byte(&self) -> Option<u8> {
        (self.first_byte != UNUSED).then_some(self.first_byte)
    }
}

pub(super) struct Requests {
    pub controller: Controller,
    /// When the bus will have carried every read so far.
    pub reads_end: Picoseconds,
    /// What a read takes on top of the controller's time.
    overhead: Picoseconds,
    /// From the ticket `first` on. Those that have been handed out stay until all before them have.
    held: VecDeque<Request>,
    first: Ticket,
    /// The first that the caller has not seen.
    unseen: Ticket,
    /// The time and the ticket of each wanted request that has been served, and not yet handed out.
    served: Vec<(Picoseconds, Ticket)>,
}

impl Requests {
    pub fn new(spec: &Spec) -> Self {
        let timing = spec.memory.dram.timing.expect("the spec has been checked");
        Self {
            controller: Controller::new(&spec.memory.dram, timing),
            overhead: ((spec.memory.latency_ns
                - Controller::idle_latency(&spec.memory.dram, timing, spec.memory.latency_ns))
                * 1e3) as Picoseconds,
            reads_end: 0,
            held: VecDeque::new(),
            first: 1,
            unseen: 1,
            served: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn next_ticket(&self) -> Ticket {
        self.first + self.held.len() as u64
    }

    #[inline(always)]
    pub fn get(&mut self, ticket: Ticket) -> Option<&mut Request> {
        self.held.get_mut(ticket.wrapping_sub(self.first) as usize)
    }

    #[inline(always)]
    pub fn add(
        &mut self,
        line: Line,
        kind: RequestKind,
        origin: u64,
        [arrival, time]: [Picoseconds; 2],
    ) -> Ticket {
        let (ticket, first_byte) = (self.next_ticket(), UNUSED);
        let (stall, is_wanted, label) = (0, true, [0; 3]);
        self.held.push_back(Request {
            ticket,
            line,
            kind,
            origin,
            arrival,
            time,
            stall,
            first_byte,
            is_wanted,
            label,
        });
        if time != UNSERVED {
            self.served.push((time, ticket));
        }
        ticket
    }

    /// Returns when the line reaches the core.
    #[inline]
    pub fn read(
        &mut self,
        line: Line,
        kind: RequestKind,
        origin: u64,
        arrival: Picoseconds,
    ) -> (Picoseconds, Ticket) {
        let time = self.controller.read(line, arrival);
        self.reads_end = self.reads_end.max(time);
        let ticket = self.add(line, kind, origin, [arrival, time]);
        (time + self.controller.read_delay() + self.overhead, ticket)
    }

    /// Returns when the controller had room for it.
    #[inline]
    pub fn write(
        &mut self,
        line: Line,
        kind: RequestKind,
        origin: u64,
        now: Picoseconds,
    ) -> (Picoseconds, Ticket) {
        let arrival = self.controller.write(line, now, self.next_ticket());
        (arrival, self.add(line, kind, origin, [arrival, UNSERVED]))
    }

    #[inline(always)]
    pub fn blame(&mut self, ticket: Ticket, stall: Picoseconds) {
        if let Some(request) = self.get(ticket) {
            request.stall += stall;
        }
    }

    #[inline(always)]
    pub fn note_first_byte(&mut self, ticket: Ticket, byte: u8) {
        if let Some(request) = self.get(ticket).filter(|request| request.first_byte == UNUSED) {
            request.first_byte = byte;
        }
    }

    #[inline(always)]
    pub fn has_unseen(&self) -> bool {
        self.unseen != self.next_ticket()
    }

    #[inline]
    pub fn unseen(&mut self) -> impl Iterator<Item = &mut Request> {
        let next = self.next_ticket();
        let first = std::mem::replace(&mut self.unseen, next);
        self.held.range_mut(first.saturating_sub(self.first) as usize..)
    }

    pub fn waiting(&self) -> usize {
        self.served.len()
    }

    /// Hands out, in the order of the bus, all that it carried before `end`.
    pub fn release(&mut self, end: Picoseconds, mut take: impl FnMut(&Request)) {
        for (ticket, time) in self.controller.served_writes.drain(..) {
            self.held[(ticket - self.first) as usize].time = time;
            self.served.push((time, ticket));
        }
        // Most are in order already, which this sort is quick with.
        self.served.sort();
        let count = self.served.partition_point(|&(time, _)| time < end);
        for (_, ticket) in self.served.drain(..count) {
            let request = &mut self.held[(ticket - self.first) as usize];
            if request.is_wanted {
                take(request);
            }
            request.ticket = 0;
        }
        while self.held.pop_front_if(|request| request.ticket == 0).is_some() {
            self.first += 1;
        }
    }
}
