//! Which row each bank has open, when requests are served in the order that the bus saw.

use hmtt_protocol::PhysAddr;

use super::{AddressMap, Dram, PagePolicy};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Hit,
    /// Another row had to be closed first.
    Conflict,
    Empty,
}

#[derive(Clone, Copy, Default)]
struct Bank {
    row: u64,
    closes_at: u64,
}

pub struct Banks {
    map: AddressMap,
    policy: PagePolicy,
    refresh_interval: Option<f64>,
    banks: Vec<Bank>,
    next_refresh: Vec<u64>,
}

impl Banks {
    /// With a `refresh_interval` in nanoseconds, ranks take turns to close all their rows.
    pub fn new(dram: &Dram, policy: PagePolicy, refresh_interval: Option<f64>) -> Self {
        let first_refresh = if refresh_interval.is_some() { 0 } else { u64::MAX };
        Self {
            map: dram.map.clone(),
            policy,
            refresh_interval,
            banks: vec![Bank::default(); dram.map.banks()],
            next_refresh: vec![first_refresh; dram.map.ranks()],
        }
    }

    /// Returns the bank too.
    #[inline]
    pub fn access(&mut self, address: PhysAddr, time: u64) -> (Outcome, u32) {
        let place = self.map.locate(address);
        let closes_at = match self.policy {
            PagePolicy::Open => self.refresh_after(self.map.rank_of(place.bank), time),
            PagePolicy::Closed => 0,
        };
        let bank = &mut self.banks[place.bank as usize];
        let outcome = match (time < bank.closes_at, bank.row == place.row) {
            (false, _) => Outcome::Empty,
            (true, true) => Outcome::Hit,
            (true, false) => Outcome::Conflict,
        };
        *bank = Bank { row: place.row, closes_at };
        (outcome, place.bank)
    }

    /// The row of the bank's last access.
    #[inline]
    pub fn last_row(&self, bank: u32) -> u64 {
        self.banks[bank as usize].row
    }

    /// When the bank's row will close if nothing else needs the bank.
    #[inline]
    pub fn closes_at(&self, bank: u32) -> u64 {
        self.banks[bank as usize].closes_at
    }

    #[inline]
    fn refresh_after(&mut self, rank: usize, time: u64) -> u64 {
        if time >= self.next_refresh[rank]
            && let Some(interval) = self.refresh_interval
        {
            let turn = interval * (rank + 1) as f64 / self.next_refresh.len() as f64;
            let rounds = ((time as f64 - turn) / interval).floor() + 1.0;
            self.next_refresh[rank] = (turn + rounds * interval).ceil() as u64;
        }
        self.next_refresh[rank]
    }
}
