//! The parts of a machine together: whose turn it is, what time it is, and what has gone to DRAM.

use hmtt_protocol::{LINE_SHIFT, Op, PhysAddr, VirtAddr};

use super::caches::Caches;
use super::combining::Combining;
use super::core::{Buffers, Core};
use super::prefetch::Prefetchers;
use super::requests::{Request, RequestKind, Requests};
use super::translation::Tlbs;
use super::turns::{self, Turns};
use crate::code::Plan;
use crate::{Line, Picoseconds, Spec};

const WALKERS: u64 = 4;
/// A request is held for this long after its time, as a core may yet wait for it or first use its line.
const HELD: Picoseconds = 4_000_000;

/// What a CPU has besides its core and its caches.
pub(super) struct Helpers {
    pub(super) tlbs: Tlbs,
    pub(super) walkers: Buffers,
    pub(super) prefetchers: Prefetchers,
    pub(super) prefetches: Buffers,
    pub(super) combining: Combining,
}

pub struct System {
    /// The one that runs.
    pub(super) cpu: usize,
    pub(super) cores: Vec<Core>,
    pub(super) helpers: Vec<Helpers>,
    pub(super) caches: Caches,
    pub(super) requests: Requests,
    pub(super) turns: Turns,
    pub(super) first_latency: Picoseconds,
    pub(super) tlb_latency: Picoseconds,
    pub(super) walk_latency: Picoseconds,
    /// Whether the last entry of each walk is read from DRAM, as if page tables were uncached.
    pub(super) has_uncached_walks: bool,
    /// For each TLB miss whose last entry was in a cache, that entry's line. For the caller to empty.
    pub cached_walks: Vec<Line>,
}

impl System {
    pub const MOST_CPUS: usize = u64::BITS as usize;

    /// The spec must have passed [`Spec::check`].
    pub fn new(spec: &Spec, cpus: usize, has_uncached_walks: bool) -> Self {
        assert!((1..=Self::MOST_CPUS).contains(&cpus));
        let helpers = |_| Helpers {
            tlbs: Tlbs::new(spec.tlb),
            walkers: Buffers::new(WALKERS),
            prefetchers: Prefetchers::new(spec.prefetch),
            prefetches: Buffers::new(spec.prefetch.in_flight),
            combining: Combining::default(),
        };
        let [first_latency, tlb_latency, walk_latency] =
            [spec.l1.latency_ns, spec.tlb.l2_latency_ns, spec.tlb.walk_ns]
                .map(|ns| (ns * 1e3) as Picoseconds);
        Self {
            cpu: 0,
            cores: (0..cpus).map(|_| Core::new(spec.core)).collect(),
            helpers: (0..cpus).map(helpers).collect(),
            caches: Caches::new(spec, cpus),
            requests: Requests::new(spec),
            turns: Turns::new(cpus),
            first_latency,
            tlb_latency,
            walk_latency,
            has_uncached_walks,
            cached_walks: Vec::new(),
        }
    }

    /// The block `next` begins, after `last` on the same CPU.
    #[inline(always)]
    pub fn enter(&mut self, last: &Plan, next: &Plan) {
        self.cores[self.cpu].enter(last, next, &mut self.requests);
    }

    /// `None` for all pages.
    pub fn flush_tlb(&mut self, page: Option<VirtAddr>) {
        let tlbs = &mut self.helpers[self.cpu].tlbs;
        match page {
            Some(page) => tlbs.flush_page(page),
            None => tlbs.flush(),
        }
    }

    /// From now on, calls are about this CPU.
    pub fn begin_turn(&mut self, cpu: usize) {
        self.cpu = cpu;
        self.turns.begin(cpu, &mut self.cores);
    }

    /// Whether the CPU should let another run. If it goes on all the same, it is asked again later.
    #[inline]
    pub fn ends_turn(&mut self) -> bool {
        let is_over = self.cores[self.cpu].clock() > self.turns.end;
        if is_over {
            self.turns.extend(&self.cores[self.cpu]);
        }
        is_over
    }

    pub fn halt(&mut self) {
        self.fence();
        self.turns.halt(self.cpu);
    }

    /// The CPU waits for all that it has begun, and for the CPUs that are ahead. So what has run before
    /// a reading lies before it in modelled time. `idle` is a time for which no CPU has run.
    pub fn read_clock(&mut self, idle: Picoseconds) -> Picoseconds {
        self.fence();
        let now = turns::latest(&self.cores) + idle;
        self.cores[self.cpu].skip_to(now);
        self.turns.after_reading_clock(self.cpu, &self.cores);
        now
    }

    /// The CPU waits until the bus has carried every read so far, prefetches too, and `more` on top.
    pub fn await_reads(&mut self, more: Picoseconds) {
        self.fence();
        self.cores[self.cpu].skip_to(self.requests.reads_end + more);
    }

    /// Serves the writes that wait, and has [`Self::await_reads`] wait for them too.
    pub fn hasten_writes(&mut self) {
        let end = self.requests.controller.drain_all(self.now());
        self.requests.reads_end = self.requests.reads_end.max(end);
    }

    pub fn now(&self) -> Picoseconds {
        self.cores[self.cpu].now
    }

    /// A read that bypasses the caches and the queues, and takes no time.
    pub fn read_uncached(&mut self, paddr: PhysAddr, origin: u64) {
        self.requests.add(
            paddr.0 >> LINE_SHIFT,
            RequestKind::Direct(Op::Read),
            origin,
            [self.now(); 2],
        );
    }

    /// A device goes straight to memory, so the caches give up the line first. One that it overwrites
    /// need not be saved.
    pub fn transfer(&mut self, line: Line, op: Op, origin: u64) {
        let (now, kind) = (self.now(), RequestKind::Direct(op));
        self.caches.remove(line, op == Op::Read, now, &mut self.requests);
        let (time, _) = match op {
            Op::Read => self.requests.read(line, kind, origin, now),
            Op::Write => self.requests.write(line, kind, origin, now),
        };
        // The CPU's time stands for the device's, which lets it have some requests under way.
        self.cores[self.cpu].skip_to(time.saturating_sub(HELD / 8));
    }

    /// The CPU waits until DRAM has served all that any has asked for.
    pub fn drain(&mut self) {
        self.fence();
        let end = self.requests.controller.drain_all(turns::latest(&self.cores));
        self.cores[self.cpu].skip_to(end + 1000);
    }

    pub fn cpus(&self) -> usize {
        self.cores.len()
    }

    /// Of all CPUs together.
    pub fn instructions(&self) -> u64 {
        self.cores.iter().map(|core| core.issued).sum()
    }

    /// As if every dirty line had been written back.
    pub fn clean(&mut self) {
        self.caches.clean();
    }

    /// The caches lose the line, and it is not written back.
    pub fn discard(&mut self, line: Line) {
        self.caches.remove(line, false, self.now(), &mut self.requests);
    }

    /// The caches and TLBs lose all that they hold, and nothing is written back.
    pub fn empty(&mut self) {
        self.caches.empty(self.now(), &mut self.requests);
        self.helpers.iter_mut().for_each(|helpers| helpers.tlbs.flush());
    }

    pub fn refresh_interval(&self) -> Picoseconds {
        self.requests.controller.refresh_interval()
    }

    #[inline(always)]
    pub fn has_new_requests(&self) -> bool {
        self.requests.has_unseen()
    }

    /// Those since the last call, for the caller to label.
    #[inline]
    pub fn new_requests(&mut self) -> impl Iterator<Item = &mut Request> {
        self.requests.unseen()
    }

    /// How many requests a call of [`Self::release`] would look at.
    #[inline(always)]
    pub fn waiting_requests(&self) -> usize {
        self.requests.waiting() + self.requests.controller.served_writes.len()
    }

    /// Hands out, in the order of the bus, the requests whose figures are final. After a
    /// [`Self::drain`] that nothing follows, `all` may be set.
    pub fn release(&mut self, all: bool, take: impl FnMut(&Request)) {
        let earliest = self.turns.earliest(&self.cores);
        self.requests.controller.drain_old(earliest);
        self.requests
            .release(if all { Picoseconds::MAX } else { earliest.saturating_sub(HELD) }, take);
    }

    /// The ticket of each read of data whose line has left the caches since the last call, and how many
    /// of its bytes were used.
    pub fn uses(&mut self) -> impl Iterator<Item = (u64, u8)> {
        self.caches.uses.drain(..)
    }

    /// The same for the lines that are still there.
    pub fn uses_so_far(&mut self) -> impl Iterator<Item = (u64, u8)> {
        self.caches.uses_so_far()
    }
}
