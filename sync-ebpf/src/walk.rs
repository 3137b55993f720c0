//! Reports what a range of an address space's page tables holds.

use core::mem::MaybeUninit;

use hmtt_hook_abi::failure::UNREADABLE_TABLE;
use hmtt_hook_abi::{Cause, Observation, entry, kind};
use hmtt_protocol::PAGE_SIZE;

use crate::kernel::{self, AGAIN, DONE, field, read};
use crate::shared::{layout, machine};
use crate::{area, failure, last_fault, record, task};

/// What one leaf table translates.
pub const BLOCK: u64 = entry::PER_TABLE * PAGE_SIZE;
/// The most turns that the kernel allows a loop.
const MAX_STEPS: u32 = 1 << 23;

/// A walk in progress.
#[repr(C)]
pub struct Walk {
    mm: u64,
    /// The first address that has not been reported.
    pub next: u64,
    pub end: u64,
    /// The kernel's address of the lowest table on the way to `next`.
    pub table: u64,
    /// Where the entry that points to that table is, and what it held.
    link: u64,
    link_value: u64,
    pub space: u32,
    pub tid: u32,
    pub seen: Observation,
}

impl Walk {
    /// Lends a new walk to `body`, unless the address space is not followed. It is made in place,
    /// as a move would cost a copy by bytes.
    #[inline(always)]
    pub fn with(mm: u64, start: u64, end: u64, cause: u16, body: impl FnOnce(&mut Self)) {
        let Some(space) = task::space(mm) else { return };
        let mut walk = MaybeUninit::<Self>::uninit();
        kernel::clear(walk.as_mut_ptr());
        // SAFETY: its fields are integers, and all have just been written.
        let walk = unsafe { walk.assume_init_mut() };
        (walk.mm, walk.space, walk.seen.cause) = (mm, space.id, cause);
        walk.next = start & !(PAGE_SIZE - 1);
        walk.end = end.min(1 << ((entry::shift(machine!(levels)) + 8) % 64));
        walk.tid = hmtt_tid_in(mm);
        body(walk);
    }

    /// Takes at most `steps` steps, and returns the first address not reported, if there is one.
    #[inline(always)]
    pub fn take(&mut self, steps: u32) -> Option<u64> {
        kernel::repeat(steps, self, step_with_area);
        (self.next < self.end).then_some(self.next)
    }

    #[inline(always)]
    fn shift(&self) -> u64 {
        entry::shift(self.seen.level.into()) % 64
    }

    #[inline(always)]
    fn slot(&self) -> u64 {
        self.table + 8 * ((self.seen.vaddr >> self.shift()) % entry::PER_TABLE)
    }

    /// Covers the entries of the table from `next` up to `end`.
    #[inline(always)]
    pub fn cover(&mut self, end: u64) {
        self.seen.vaddr = self.next >> self.shift() << self.shift();
        let table_end = (self.next | ((entry::PER_TABLE << self.shift()) - 1)) + 1;
        self.seen.count = (((end.min(table_end) - 1 - self.seen.vaddr) >> self.shift()) + 1) as u32;
    }

    #[inline(always)]
    fn pass(&mut self, entries: u64) {
        self.next = self.seen.vaddr + (entries << self.shift());
    }

    #[inline(always)]
    fn down<const LEVEL: usize>(&mut self) -> bool {
        let link = self.table + 8 * entry::index(self.next, LEVEL as u64);
        let value = read(link);
        if !entry::is_table(value) {
            return false;
        }
        self.seen.tables[LEVEL - 2] = value & machine!(addresses);
        self.table = machine!(direct_map) + self.seen.tables[LEVEL - 2];
        (self.seen.level, self.link, self.link_value) = (LEVEL as u16 - 1, link, value);
        true
    }

    /// Nothing locks the table. If it has been freed meanwhile, what was read from it is void.
    #[inline(always)]
    fn still_holds(&self) -> bool {
        still_holds(self.link, self.link_value)
    }
}

/// Whether the entry at `link` points to the same table as `value`.
#[inline(always)]
pub fn still_holds(link: u64, value: u64) -> bool {
    (read::<u64>(link) ^ value) & (entry::ADDRESS | entry::PRESENT | entry::HUGE) == 0
}

/// The current thread's id, or 0 if it works on another's address space.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_tid_in(mm: u64) -> u32 {
    let task = task::current();
    if field!(task, task_mm) == mm { task::tid(task) } else { 0 }
}

/// Reports a range in which mappings may be new too.
#[inline(always)]
pub fn areas(mm: u64, start: u64, end: u64, cause: u16) {
    Walk::with(mm, start, end, cause, |walk| {
        last_fault::outdate(walk.space);
        walk.take(MAX_STEPS);
    });
}

/// [`areas`] for a program that needs it in several places.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_look(mm: u64, start: u64, length: u64, cause: u16) -> u64 {
    areas(mm, start, start.saturating_add(length), cause);
    0
}

/// Reports a range without its mappings, which spares the verifier most of its work.
#[inline(always)]
pub fn pages(mm: u64, start: u64, end: u64, cause: Cause) {
    Walk::with(mm, start, end, cause as u16, |walk| {
        last_fault::outdate(walk.space);
        kernel::repeat(MAX_STEPS, walk, step);
    });
}

extern "C" fn step(_: u32, walk: &mut Walk) -> u64 {
    let is_done = walk.next >= walk.end || (hmtt_descend(walk) != 0 && hmtt_report(walk) == 0);
    kernel::done_if(is_done)
}

extern "C" fn step_with_area(_: u32, walk: &mut Walk) -> u64 {
    if walk.next >= walk.end {
        return DONE;
    }
    if hmtt_descend(walk) == 0 {
        return AGAIN;
    }
    let area_end = area::hmtt_describe(walk.mm, walk.next, &mut walk.seen.area);
    if walk.seen.level == 1 && area_end > walk.next {
        walk.cover(walk.end.min(area_end));
    }
    kernel::done_if(hmtt_report(walk) == 0)
}

/// Finds the entries to report next. Returns 0 if it has passed over some that need no report.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_descend(walk: *mut Walk) -> u64 {
    let Some(walk) = kernel::lent(walk) else { return 0 };
    walk.link = walk.mm + layout!(mm_pgd);
    walk.link_value = read(walk.link);
    walk.table = walk.link_value;
    let root = walk.table - machine!(direct_map);
    (walk.seen.tables[3], walk.seen.tables[4]) = (root, root);
    walk.seen.level = machine!(levels) as u16;
    let _ = (walk.seen.level == 4 || walk.down::<5>())
        && walk.down::<4>()
        && walk.down::<3>()
        && walk.down::<2>();
    hmtt_select(walk)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_select(walk: *mut Walk) -> u64 {
    let Some(walk) = kernel::lent(walk) else { return 0 };
    walk.cover(walk.end);
    let cause = walk.seen.cause as u8;
    let is_leaf = walk.seen.level == 1;
    let is_hole = !is_leaf && read::<u64>(walk.slot()) == 0;
    if is_hole && Cause::only_adds(cause) {
        walk.pass(hmtt_empty_run(walk.slot(), walk.seen.count.into()));
    } else if !is_hole && cause == Cause::Tables as u8 {
        walk.pass(if is_leaf { walk.seen.count.into() } else { 1 });
    } else {
        return 1;
    }
    0
}

struct Run {
    next: u64,
    end: u64,
}

/// How many of the entries from `slot` on are empty, up to `limit`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_empty_run(slot: u64, limit: u64) -> u64 {
    /// A read costs about the same for so many entries as for one.
    const GROUP: usize = 8;

    extern "C" fn check(_: u32, run: &mut Run) -> u64 {
        let is_group = run.next.is_multiple_of(8 * GROUP as u64)
            && read::<[u64; GROUP]>(run.next).iter().fold(0, |all, one| all | one) == 0;
        if !is_group && read::<u64>(run.next) != 0 {
            return DONE;
        }
        run.next += if is_group { 8 * GROUP as u64 } else { 8 };
        kernel::done_if(run.next >= run.end)
    }
    let mut run = Run { next: kernel::unknown(slot), end: slot + 8 * limit };
    kernel::repeat(limit as u32, &mut run, check);
    ((run.next - slot) / 8).min(limit)
}

#[repr(C)]
struct Report<const N: usize> {
    seen: Observation,
    entries: [u64; N],
}

/// Sends the selected entries and passes them. Returns 0 if the ring is full.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_report(walk: *mut Walk) -> u64 {
    let Some(walk) = kernel::lent(walk) else { return 0 };
    // A record's size must be a constant.
    match hmtt_entries_to_send(walk) {
        count @ 0..=2 => send::<2>(walk, count),
        count @ 3..=32 => send::<32>(walk, count),
        count @ 33..=128 => send::<128>(walk, count),
        count => send::<512>(walk, count),
    }
    .into()
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_entries_to_send(walk: *mut Walk) -> u64 {
    let Some(Walk { seen, .. }) = kernel::lent(walk) else { return 0 };
    if seen.is_shareable() {
        seen.vaddr &= !(entry::GIGABYTE - 1);
        seen.count = entry::PER_TABLE as u32;
    } else if seen.level > 1 {
        return 1;
    }
    seen.count.into()
}

#[inline(always)]
fn send<const N: usize>(walk: &mut Walk, count: u64) -> bool {
    record::send(kind::OBSERVATION, walk.space, walk.tid, true, |report: &mut Report<N>| {
        let bytes = 8 * kernel::opaque(count).min(N as u64);
        if !kernel::copy(&raw mut report.entries, bytes, walk.slot()) {
            failure::note(UNREADABLE_TABLE);
        }
        hmtt_conclude(walk, report.entries[0], &mut report.seen);
    })
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_conclude(walk: *mut Walk, first: u64, seen: *mut Observation) -> u64 {
    let (Some(walk), Some(seen)) = (kernel::lent(walk), kernel::lent(seen)) else { return 0 };
    let mut count = walk.seen.count.into();
    if walk.seen.level > 1 && !walk.seen.is_shareable() {
        count = match first {
            0 => hmtt_empty_run(walk.slot(), count),
            _ => (!entry::is_table(first)).into(),
        };
    }
    // With no entries, the same address is looked at again.
    if !walk.still_holds() {
        count = 0;
    }
    *seen = Observation { count: count as u32, ..walk.seen };
    if count != 0 {
        walk.pass(count);
    }
    0
}
