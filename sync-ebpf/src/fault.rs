//! Reports the pages that a fault may have mapped.

use hmtt_hook_abi::{Area, Cause, Fault, entry, kind};
use hmtt_protocol::PAGE_SIZE;

use crate::kernel::{self, read};
use crate::shared::machine;
use crate::walk::{self, BLOCK, Walk, hmtt_descend, hmtt_report};
use crate::{area, last_fault, record};

/// How many pages the kernel maps around a file fault, unless told otherwise through debugfs.
const FAULT_AROUND: u64 = 16;
const NO_PAGE: u64 = u64::MAX;

/// For a fault of the current thread near its last one: three reads, where [`report`] takes thirty.
/// Returns 0 if that is needed after all.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_report_nearby(address: u64) -> u64 {
    let Some(last) = last_fault::of_this_cpu() else { return 0 };
    if !(last.start..last.end).contains(&address) || last.version != last_fault::version(last.space)
    {
        return 0;
    }
    record::send_if(kind::FAULT, last.space, last.tid, |fault: &mut Fault| {
        let link = last.directory + 8 * entry::index(address, 2);
        let link_value = read(link);
        if !entry::is_table(link_value) {
            return false;
        }
        let (vaddr, table) = (address & !(PAGE_SIZE - 1), link_value & machine!(addresses));
        let index = entry::index(address, 1);
        let [even, odd] = read::<[u64; 2]>(machine!(direct_map) + table + 8 * (index & !1));
        *fault = Fault { vaddr, table, entry: if index & 1 == 0 { even } else { odd } };
        // A large folio would have filled both entries of the pair at once.
        let is_small =
            (even ^ odd) & entry::ADDRESS != PAGE_SIZE || last.small_page == vaddr ^ PAGE_SIZE;
        last.small_page = if fault.entry & entry::PRESENT != 0 { vaddr } else { NO_PAGE };
        is_small && walk::still_holds(link, link_value)
    })
    .into()
}

/// Only one program may remember on a CPU, or it could overwrite what a preempted one is using.
#[inline(always)]
pub fn report(mm: u64, address: u64, remembers: bool) {
    Walk::with(mm, address, address + 1, Cause::Fault as u16, |walk| {
        if remembers {
            hmtt_begin_fault(walk.space);
        }
        if walk.next < walk.end && hmtt_descend(walk) != 0 {
            area::hmtt_describe(mm, address, &mut walk.seen.area);
            hmtt_widen(walk);
            if hmtt_report(walk) != 0 && remembers {
                hmtt_remember(walk);
            }
        }
    });
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_begin_fault(space: u32) -> u64 {
    let Some(last) = last_fault::of_this_cpu() else { return 0 };
    (last.end, last.space, last.version) = (0, space, last_fault::version(space));
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_remember(walk: *mut Walk) -> u64 {
    let (Some(walk), Some(last)) = (kernel::lent(walk), last_fault::of_this_cpu()) else {
        return 0;
    };
    let seen = &walk.seen;
    let (is_own, has_passed) = (walk.tid != 0, walk.next >= walk.end);
    if is_own && has_passed && seen.level == 1 && seen.area.name & Area::NAMED == 0 {
        let start = seen.vaddr & !(entry::GIGABYTE - 1);
        last.directory = machine!(direct_map) + seen.tables[1];
        last.small_page = NO_PAGE;
        last.tid = walk.tid;
        last.start = seen.area.start.max(start);
        last.end = seen.area.end.min(start + entry::GIGABYTE);
    }
    0
}

/// Extends the observation of a fault's entry to the neighbours that the same fault may have set.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_widen(walk: *mut Walk) -> u64 {
    let Some(walk) = kernel::lent(walk) else { return 0 };
    let area = &walk.seen.area;
    if walk.seen.level != 1 || area.end == 0 {
        return 0;
    }
    let index = entry::index(walk.next, 1);
    let (mut first, mut count) = (index & !(FAULT_AROUND - 1), 2 * FAULT_AROUND);
    if area.name & Area::NAMED == 0 {
        count = hmtt_folio_entries(walk.table, index);
        first = index & !(count - 1);
    } else if hmtt_is_joined(walk.table, first) | hmtt_is_joined(walk.table, first + count) != 0 {
        (first, count) = (0, entry::PER_TABLE);
    }
    let start = (walk.next & !(BLOCK - 1)) + first * PAGE_SIZE;
    let end = area.end.min(start + count * PAGE_SIZE);
    walk.next = area.start.max(start);
    walk.cover(end);
    0
}

/// The size of the largest anonymous folio that the entry may be part of. Such a folio is aligned
/// in both addresses.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_folio_entries(table: u64, index: u64) -> u64 {
    let page = read::<u64>(table + 8 * index) & entry::ADDRESS;
    let mut size = 1;
    while size < entry::PER_TABLE
        && read::<u64>(table + 8 * (index ^ size)) & entry::ADDRESS == page ^ (size * PAGE_SIZE)
    {
        size *= 2;
    }
    size
}

/// Whether a large folio of a file may reach across the border before the entry.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_is_joined(table: u64, index: u64) -> u64 {
    if !(1..entry::PER_TABLE).contains(&index) {
        return 0;
    }
    let [before, after] = read::<[u64; 2]>(table + 8 * (index - 1));
    ((before & entry::ADDRESS) + PAGE_SIZE == after & entry::ADDRESS).into()
}
