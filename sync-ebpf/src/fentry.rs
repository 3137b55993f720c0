//! The hooks of the fentry tier. Each runs as a kernel function returns, and looks at the range that
//! the function may have changed. The daemon's `hooks` module names the functions, and checks that
//! their arguments are where they are expected here.

use aya_ebpf::macros::fexit;
use aya_ebpf::programs::FExitContext;
use hmtt_hook_abi::Cause;
use hmtt_protocol::PAGE_SIZE;

use crate::kernel::{self, argument, field};
use crate::spare::with_spare;
use crate::walk::{self, BLOCK};
use crate::{fault, process, task, userfault};

const FAULT_FLAG_REMOTE: u64 = 0x80;
const VM_PFNMAP: u64 = 0x400;
const VM_MIXEDMAP: u64 = 0x1000_0000;

/// `hook!(name(a = 0, b = 2) { … })` binds the function's arguments by position.
macro_rules! hook {
    ($name:ident($($argument:ident = $position:literal),*) $body:block) => {
        with_spare! {
            #[program(fexit)]
            fn $name(context: FExitContext, _) {
                $(let $argument = argument(&context, $position);)*
                let () = $body;
            }
        }
    };
}

with_spare! {
    #[program(fexit)]
    fn faulted(context: FExitContext, is_spare) { after_fault(&context, !is_spare) }
}

#[inline(always)]
fn after_fault(context: &FExitContext, remembers: bool) {
    // The verifier takes these two for numbers, so they need no helper.
    let (address, flags): (u64, u64) = (context.arg(1), context.arg(2));
    // The fault may have let go of the VMA, so it is asked only if nothing else knows.
    let mm = match flags & FAULT_FLAG_REMOTE {
        0 if remembers && fault::hmtt_report_nearby(address) != 0 => return,
        0 => task::current_mm(),
        _ => field!(argument(context, 0), vma_mm),
    };
    fault::report(mm, address, remembers);
}

hook!(unmapped(gather = 0, start = 2, end = 3) { unmap(gather, start, end) });
hook!(unmapped_huge(gather = 0, start = 2, end = 3) { unmap(gather, start, end) });

#[inline(always)]
fn unmap(gather: u64, start: u64, end: u64) {
    let mm = field!(gather, gather_mm);
    if !process::end_if_unused(mm) {
        walk::pages(mm, start, end, Cause::Change);
    }
}

hook!(tables_freed(gather = 0, start = 1, end = 2) {
    walk::pages(field!(gather, gather_mm), start, end, Cause::Tables);
});

hook!(moved(vma = 0, from = 1, to = 3, length = 4) { move_range(vma, from, to, length) });
// By now both addresses in the struct have advanced, and equally far.
hook!(moved_by_control(control = 0) {
    let length = field!(control, move_length);
    let from = field!(control, move_source_end) - length;
    let distance = field!(control, move_target).wrapping_sub(field!(control, move_source));
    move_range(field!(control, move_vma), from, from.wrapping_add(distance), length);
});

#[inline(always)]
fn move_range(vma: u64, from: u64, to: u64, length: u64) {
    let mm = field!(vma, vma_mm);
    walk::pages(mm, from, from + length, Cause::Change);
    walk::areas(mm, to, to + length, Cause::Change as u16);
}

// After `mmap` and in `mprotect`. Only a driver fills a mapping at once.
hook!(protected(vma = 0) {
    let start = field!(vma, vma_start);
    let end = if is_filled(vma) { field!(vma, vma_end) } else { start + 1 };
    walk::areas(field!(vma, vma_mm), start, end, Cause::Arrival as u16);
});
hook!(filled_for_driver(vma = 0) {
    if is_filled(vma) {
        let (start, end) = (field!(vma, vma_start), field!(vma, vma_end));
        walk::pages(field!(vma, vma_mm), start, end, Cause::Arrival);
    }
});

#[inline(always)]
fn is_filled(vma: u64) -> bool {
    field!(vma, vma_flags) & (VM_PFNMAP | VM_MIXEDMAP) != 0
}

hook!(reclaimed(folio = 0, vma = 1, address = 2) { folio_at(folio, vma, address, Cause::Change) });
hook!(poisoned(folio = 0, vma = 1, address = 2) { folio_at(folio, vma, address, Cause::Change) });
hook!(migrated(folio = 0, vma = 1, address = 2) { folio_at(folio, vma, address, Cause::Fill) });

#[inline(always)]
fn folio_at(folio: u64, vma: u64, address: u64, cause: Cause) {
    let end = address + kernel::folio_pages(folio) * PAGE_SIZE;
    walk::pages(field!(vma, vma_mm), address, end.min(field!(vma, vma_end)), cause);
}

hook!(split(vma = 0, address = 2) { block(field!(vma, vma_mm), address, Cause::Arrival) });
// A table or huge page that is withdrawn for a collapse or a split shows only in this flush.
hook!(flushed(mm = 0, start = 1, end = 2) {
    if end - start == BLOCK {
        block(mm, start, Cause::Tables);
    }
});
hook!(collapsed(mm = 0, address = 1) { block(mm, address, Cause::Fill) });
hook!(collapsed_file(mm = 0, address = 1) { block(mm, address, Cause::Change) });
hook!(mapped_huge(vma = 0, address = 1) { block(field!(vma, vma_mm), address, Cause::Arrival) });

#[inline(always)]
fn block(mm: u64, address: u64, cause: Cause) {
    let start = address & !(BLOCK - 1);
    walk::pages(mm, start, start + BLOCK, cause);
}

hook!(merged(vma = 0, page = 1) {
    let offset = (field!(page, page_index) - field!(vma, vma_pgoff)) * PAGE_SIZE;
    one_page(vma, field!(vma, vma_start) + offset, Cause::Arrival);
});
hook!(replaced(vma = 0, address = 1) { one_page(vma, address, Cause::Fault) });
hook!(probe_written(vma = 1, address = 2) { one_page(vma, address, Cause::Fill) });

#[inline(always)]
fn one_page(vma: u64, address: u64, cause: Cause) {
    walk::pages(field!(vma, vma_mm), address, address + 1, cause);
}

hook!(swapped_off(vma = 0, start = 2, end = 3) {
    walk::pages(field!(vma, vma_mm), start, end, Cause::Fault);
});

hook!(user_served(file = 0, command = 1, argument_address = 2) {
    if userfault::changes_pages(command as u32) {
        userfault::report(userfault::mm_of(file), command as u32, argument_address);
    }
});
