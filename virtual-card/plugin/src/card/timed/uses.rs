//! How much was used of each fetched line. The model says so by ticket, and the host wants it by record.

use std::collections::VecDeque;

use hmtt_machine::{Spec, System};
use hmtt_protocol::{LINE_SIZE, NOTHING_USED};
use hmtt_vm_abi::USES_AN_ENTRY;

/// A line's use is told at the latest when the cache could have been filled twice this often.
const TURNOVERS: u64 = 4;
const FEWEST_WAITING: u64 = 1 << 16;

pub struct Uses {
    /// For the last tickets, by their low bits. 0 while nothing is known.
    by_ticket: Box<[u8]>,
    newest: u64,
    /// Of the records whose use has not been told.
    waiting: VecDeque<u64>,
    batch: u64,
}

impl Uses {
    pub fn new(spec: &Spec) -> Self {
        let batch = (TURNOVERS * spec.llc.size / LINE_SIZE).max(FEWEST_WAITING).next_power_of_two();
        Self {
            by_ticket: vec![0; 4 * batch as usize].into(),
            newest: 0,
            waiting: VecDeque::new(),
            batch,
        }
    }

    #[inline(always)]
    fn place(&self, ticket: u64) -> Option<usize> {
        let length = self.by_ticket.len() as u64;
        (ticket + length > self.newest).then_some((ticket & (length - 1)) as usize)
    }

    #[inline(always)]
    pub fn open(&mut self, ticket: u64) {
        self.newest = ticket;
        self.by_ticket[ticket as usize & (self.by_ticket.len() - 1)] = 0;
    }

    #[inline(always)]
    pub fn add_record(&mut self, ticket: u64) {
        self.waiting.push_back(ticket);
    }

    pub fn settle(&mut self, uses: impl Iterator<Item = (u64, u8)>) {
        for (ticket, used) in uses {
            if let Some(place) = self.place(ticket) {
                self.by_ticket[place] = if used == 0 { NOTHING_USED } else { used };
            }
        }
    }

    /// Those of the oldest records once they are due, or of `all`. A line that is still in the cache
    /// counts with what has been used so far.
    pub fn tell(&mut self, system: &mut System, all: bool) -> Vec<u8> {
        self.settle(system.uses());
        if !all && self.waiting.front().is_none_or(|oldest| oldest + 2 * self.batch > self.newest) {
            return Vec::new();
        }
        let due =
            self.waiting.iter().take_while(|ticket| *ticket + self.batch < self.newest).count();
        let count = if all { self.waiting.len() } else { due - due % USES_AN_ENTRY };
        if count > 0 {
            self.settle(system.uses_so_far());
        }
        let uses = self
            .waiting
            .range(..count)
            .map(|&ticket| self.place(ticket).map_or(0, |it| self.by_ticket[it]));
        let uses = uses.collect();
        self.waiting.drain(..count);
        uses
    }
}
