//! The way of one access through the TLBs, the caches and the prefetchers.

use std::hint::select_unpredictable;

use hmtt_protocol::{LINE_SHIFT, LINE_SIZE, PAGE_SHIFT, VirtAddr};

use super::caches::{Fetch, Fetched};
use super::combining::Gathered;
use super::core::Completion;
use super::prefetch::Run;
use super::requests::RequestKind;
use super::translation::{Found, PageTables};
use crate::code::{Hint, Step, Store};
use crate::{Line, Picoseconds};

use super::machine::{Helpers, System};

/// What a load or a store does to one line.
#[derive(Clone, Copy)]
pub struct Access {
    pub vaddr: VirtAddr,
    pub line: Line,
    pub is_write: bool,
    /// A bit for each byte.
    pub bytes: u64,
    /// Tells its instruction from others.
    pub instruction: u64,
    /// The caller's word for it, which its requests will carry.
    pub origin: u64,
}

impl System {
    #[inline(always)]
    pub fn has_code(&mut self, line: Line) -> bool {
        *self.caches.private[self.cpu].code_entry(line) == line
    }

    /// For a line that [`Self::has_code`] denies.
    pub fn fetch_code(&mut self, line: Line, origin: u64) {
        *self.caches.private[self.cpu].code_entry(line) = line;
        let time = self.cores[self.cpu].now;
        let mut done = self
            .bring(Fetch {
                line,
                kind: Some(RequestKind::Code),
                origin,
                issued: self.cores[self.cpu].now,
                time,
            })
            .done;
        // The front end runs ahead by about as much.
        done.time -= self.caches.second_latency;
        self.cores[self.cpu].wait_for(done, &mut self.requests);
    }

    /// The common case of [`Self::access`]: a hit. Only for plain stores and for what is no fence. If it
    /// returns false, the access is still to be made.
    #[inline(always)]
    pub fn hits<'a>(&mut self, access: Access, step: impl FnOnce() -> &'a Step) -> bool {
        let (core, first) = (&self.cores[self.cpu], &mut self.caches.private[self.cpu].first);
        let found = first.guess(access.vaddr, access.line, core.issued);
        let Some((index, entry)) = found.filter(|(_, entry)| entry.allows(access.is_write)) else {
            return false;
        };
        entry.used |= access.bytes;
        entry.last_store = select_unpredictable(access.is_write, access.origin, entry.last_store);
        if core.is_careful | (entry.ready > core.now) {
            let step = step();
            let done = self.finish_hit(index, core.ready_at(step.address));
            self.cores[self.cpu].finish(step, (access.vaddr.0, access.is_write), done);
        }
        true
    }

    /// Of an access to that entry of the first level, whose address is known at `time`.
    #[inline(always)]
    fn finish_hit(&self, index: usize, time: Picoseconds) -> Completion {
        let (core, first) = (&self.cores[self.cpu], &self.caches.private[self.cpu].first);
        let hit = select_unpredictable(time > core.now, time + self.first_latency, 0);
        let ready = first.entries[index].ready;
        let is_awaited = ready > core.clock().max(hit);
        let ticket = if is_awaited { self.caches.ticket_of(first.shared_slots[index]) } else { 0 };
        Completion { time: hit.max(ready), ticket }
    }

    /// `fills_line` says that a string instruction is about to store all of the line.
    #[inline(always)]
    pub fn access(
        &mut self,
        step: &Step,
        access: Access,
        fills_line: bool,
        tables: &impl PageTables,
    ) {
        if step.store == Store::NonTemporal && access.is_write {
            return self.store_past_caches(access);
        }
        let (cpu, time) = (self.cpu, self.cores[self.cpu].ready_at(step.address));
        let (index, mut done) = match self.caches.private[cpu].first.find(access.line) {
            Some(index) => (index, self.finish_hit(index, time)),
            None => self.miss(access, time, fills_line, tables),
        };
        let (core, first) = (&mut self.cores[cpu], &mut self.caches.private[cpu].first);
        first.note_use(index, access.vaddr, core.issued);
        let entry = &mut first.entries[index];
        entry.used |= access.bytes;
        if access.is_write {
            entry.last_store = access.origin;
            if !entry.is_owned() && self.caches.own(cpu, index) {
                done.time = done.time.max(time) + self.caches.shared_latency;
            }
        }
        core.finish(step, (access.vaddr.0, access.is_write), done);
    }

    /// Brings the line into the first level, and returns its entry there.
    #[inline(always)]
    fn miss(
        &mut self,
        access: Access,
        time: Picoseconds,
        fills_line: bool,
        tables: &impl PageTables,
    ) -> (usize, Completion) {
        let (cpu, Access { line, origin, .. }) = (self.cpu, access);
        if let Some(gathered) = self.helpers[cpu].combining.take(line) {
            self.write_gathered(gathered);
        }
        let (translated, page_shift) = self.translate(access, time, tables);
        let prefetchers = &mut self.helpers[cpu].prefetchers;
        let run = (!fills_line)
            .then(|| prefetchers.after_miss(access.instruction, access.vaddr.0, 1 << page_shift))
            .flatten();
        // What the prefetchers have foreseen, they have also brought on from the second level.
        let lead = if run.is_some() { self.caches.second_latency - self.first_latency } else { 0 };
        let found = self.caches.find_in_second(cpu, line, translated.time.saturating_sub(lead));
        let is_far =
            found.is_none_or(|it| it.done.time > translated.time + self.caches.second_latency);
        if is_far {
            self.cores[cpu].await_buffer(&mut self.requests);
        }
        let time = translated.time.max(self.cores[cpu].now);
        let kind = (!fills_line).then_some(RequestKind::Demand);
        let mut fetched = found.unwrap_or_else(|| {
            self.caches.fetch(
                cpu,
                Fetch { line, kind, origin, issued: self.cores[self.cpu].now, time },
                &mut self.requests,
            )
        });
        if found.is_some() {
            let ticket = self.caches.ticket_of(fetched.shared_slot);
            self.requests.note_first_byte(ticket, (access.vaddr.0 % LINE_SIZE) as u8);
        }
        if fetched.done.ticket == 0 {
            fetched.done.ticket = translated.ticket;
        }
        if is_far {
            self.cores[cpu].misses.replace_first(fetched.done);
        }
        if let Some(run) = run.filter(|run| run.count > 0) {
            self.prefetch(run, access, time);
            // In a tiny cache, that may have pushed the line out again.
            if !self.caches.private[cpu].has_in_second(line) {
                let fetch = Fetch { line, kind, origin, issued: self.cores[cpu].now, time };
                fetched = self.caches.fetch(cpu, fetch, &mut self.requests);
            }
        }
        (self.caches.fill_first(cpu, line, fetched), fetched.done)
    }

    #[inline(always)]
    fn bring(&mut self, fetch: Fetch) -> Fetched {
        let found = self.caches.find_in_second(self.cpu, fetch.line, fetch.time);
        found.unwrap_or_else(|| self.caches.fetch(self.cpu, fetch, &mut self.requests))
    }

    /// Returns when the physical address is known, and the shift of the page's size.
    #[inline(always)]
    fn translate(
        &mut self,
        access: Access,
        time: Picoseconds,
        tables: &impl PageTables,
    ) -> (Completion, u32) {
        let at = |time| Completion { time, ticket: 0 };
        if (access.vaddr.0 as i64) < 0 {
            return (at(time), PAGE_SHIFT);
        }
        match self.helpers[self.cpu].tlbs.find(access.vaddr) {
            Some((Found::First, shift)) => (at(time), shift),
            Some((Found::Second, shift)) => (at(time + self.tlb_latency), shift),
            None => self.walk(access, time + self.tlb_latency, tables),
        }
    }

    #[inline(never)]
    fn walk(
        &mut self,
        access: Access,
        time: Picoseconds,
        tables: &impl PageTables,
    ) -> (Completion, u32) {
        let (Some(walk), origin) = (tables.walk(access.vaddr), access.origin) else {
            return (Completion { time, ticket: 0 }, PAGE_SHIFT);
        };
        let Helpers { tlbs, walkers, .. } = &mut self.helpers[self.cpu];
        // A walk for an address that is known only later does not hold a walker until then.
        let is_prompt = time <= self.cores[self.cpu].now + self.tlb_latency;
        let start = if is_prompt { time.max(walkers.first().time) } else { time };
        let mut done = Completion { time: start + self.walk_latency, ticket: 0 };
        let entries = tlbs.insert(access.vaddr, &walk);
        for (left, entry) in (0..entries.len()).rev().zip(entries) {
            let (line, time, next_ticket) =
                (entry.0 >> LINE_SHIFT, done.time, self.requests.next_ticket());
            let read = if left == 0 && self.has_uncached_walks {
                let (time, ticket) = self.requests.read(line, RequestKind::Walk, origin, time);
                Completion { time, ticket }
            } else {
                self.bring(Fetch {
                    line,
                    kind: Some(RequestKind::Walk),
                    origin,
                    issued: self.cores[self.cpu].now,
                    time,
                })
                .done
            };
            if left == 0 && self.requests.next_ticket() == next_ticket {
                self.cached_walks.push(line);
            }
            done = Completion { ticket: read.ticket.max(done.ticket), ..read };
        }
        if is_prompt {
            self.helpers[self.cpu].walkers.replace_first(done);
        }
        (done, walk.page_shift())
    }

    #[inline(always)]
    fn prefetch(&mut self, run: Run, access: Access, time: Picoseconds) {
        let Helpers { prefetches, combining, .. } = &mut self.helpers[self.cpu];
        let to_physical = access.line.wrapping_sub(access.vaddr.0 >> LINE_SHIFT);
        for step in 0..run.count as i64 {
            let line = (run.first.wrapping_add_signed(step * run.step) >> LINE_SHIFT)
                .wrapping_add(to_physical);
            if !self.caches.private[self.cpu].has_in_second(line) && !combining.has(line) {
                let (kind, time) = (Some(RequestKind::Prefetch), time.max(prefetches.first().time));
                let fetch = Fetch {
                    line,
                    kind,
                    origin: access.origin,
                    issued: self.cores[self.cpu].now,
                    time,
                };
                let done = self.caches.fetch(self.cpu, fetch, &mut self.requests).done;
                prefetches.replace_first(done);
                self.cores[self.cpu].finish_other(done);
            }
        }
    }

    fn store_past_caches(&mut self, access: Access) {
        let cpu = self.cpu;
        if !self.helpers[cpu].combining.has(access.line) {
            self.caches.remove(access.line, true, self.cores[cpu].now, &mut self.requests);
        }
        if let Some(gathered) =
            self.helpers[cpu].combining.store(access.line, access.bytes, access.origin)
        {
            self.write_gathered(gathered);
        }
    }

    fn write_gathered(&mut self, Gathered { line, last_store, .. }: Gathered) {
        self.cores[self.cpu].await_buffer(&mut self.requests);
        let now = self.cores[self.cpu].now;
        let (time, ticket) = self.requests.write(line, RequestKind::WriteBack, last_store, now);
        self.occupy_buffer(Completion { time: time + self.caches.shared_latency, ticket });
    }

    fn occupy_buffer(&mut self, done: Completion) {
        self.cores[self.cpu].misses.replace_first(done);
        self.cores[self.cpu].finish_other(done);
    }

    pub fn hint(&mut self, hint: Hint, step: &Step, access: Access, tables: &impl PageTables) {
        let (Access { line, origin, .. }, cpu) = (access, self.cpu);
        if hint == Hint::Prefetch && self.caches.private[cpu].has_in_second(line) {
            return;
        }
        if let Some(gathered) = self.helpers[cpu].combining.take(line) {
            self.write_gathered(gathered);
        }
        self.cores[cpu].await_buffer(&mut self.requests);
        let time = self.cores[cpu].ready_at(step.address);
        let written = match hint {
            Hint::Prefetch => {
                let time = self.translate(access, time, tables).0.time;
                let fetched = self.bring(Fetch {
                    line,
                    kind: Some(RequestKind::Prefetch),
                    origin,
                    issued: self.cores[self.cpu].now,
                    time,
                });
                return self.occupy_buffer(fetched.done);
            }
            Hint::Flush => {
                self.caches.remove(line, true, self.cores[cpu].clock(), &mut self.requests)
            }
            Hint::WriteBack => {
                self.caches.write_back(line, self.cores[cpu].clock(), &mut self.requests)
            }
        };
        let written = written.unwrap_or(Completion { time, ticket: 0 });
        self.occupy_buffer(Completion {
            time: written.time + 2 * self.caches.shared_latency,
            ..written
        });
    }

    /// The CPU waits for all that it has begun.
    pub fn fence(&mut self) {
        while let Some(gathered) = self.helpers[self.cpu].combining.take_any() {
            self.write_gathered(gathered);
        }
        self.cores[self.cpu].fence(&mut self.requests);
    }
}
