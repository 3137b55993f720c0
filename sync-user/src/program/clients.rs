//! Who may have a ring, and who may command the card. Anybody can reach the socket.

use std::time::Duration;

use hmtt_protocol::Nanos;
use hmtt_protocol::event::{Body, Event, KernelEvent, LossScope};
use rustc_hash::FxHashMap;

/// The start of a process may be among lost records, and is then found by the next sweep.
const RECOVERY_NS: u64 = 2_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clients {
    /// The processes that the hooks follow. A new one is found within this time.
    Followed(Duration),
    /// Every process, but only root and the daemon's own user may command the card.
    WholeSystem,
    /// Every process is the user's own, as in a guest.
    Trusted,
}

#[derive(PartialEq, Eq)]
pub enum Admission {
    Admitted,
    /// The hooks may yet tell of it.
    Undecided,
    Refused,
}

pub struct Gate {
    clients: Clients,
    /// How many address spaces each followed process has: two, for a moment of `exec`.
    spaces: FxHashMap<u32, u32>,
    recovered_at: Nanos,
}

impl Gate {
    pub fn new(clients: Clients) -> Self {
        Self { clients, spaces: FxHashMap::default(), recovered_at: Nanos(0) }
    }

    pub fn observe(&mut self, event: &Event) {
        match event.body {
            Body::Kernel(KernelEvent::ProcessStart { .. }) => {
                *self.spaces.entry(event.pid).or_default() += 1;
            }
            Body::Kernel(KernelEvent::ProcessEnd { .. }) => {
                if let Some(count @ 2..) = self.spaces.remove(&event.pid) {
                    self.spaces.insert(event.pid, count - 1);
                }
            }
            Body::Kernel(KernelEvent::Loss { space: None, scope: LossScope::Memory, .. }) => {
                self.recovered_at = Nanos(crate::time::now().0 + RECOVERY_NS);
            }
            _ => {}
        }
    }

    /// The hooks' records have been read up to `now`.
    pub fn admit(&self, pid: u32, asked: Nanos, now: Nanos) -> Admission {
        match self.clients {
            Clients::Followed(delay) if !self.spaces.contains_key(&pid) => {
                let recovered_at = self.recovered_at.0.min(asked.0 + RECOVERY_NS);
                let known_by = recovered_at.max(asked.0 + delay.as_nanos() as u64);
                if now.0 > known_by { Admission::Refused } else { Admission::Undecided }
            }
            _ => Admission::Admitted,
        }
    }

    pub fn may_command_card(&self, user: u32) -> bool {
        self.clients != Clients::WholeSystem || [0, nix::unistd::getuid().as_raw()].contains(&user)
    }
}
