//! The frames that the kernel takes for itself, and gives back.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{fentry, raw_tracepoint};
use aya_ebpf::programs::{FEntryContext, RawTracePointContext};
use hmtt_hook_abi::{Frames, TakenFrames, kind};

use crate::kernel::{self, field, read};
use crate::record;
use crate::shared::{self, machine, outbox};
use crate::thread_notes::{self, Note};

/// `__GFP_MOVABLE`, with which the pages of programs and files are allocated. Other hooks see those.
const MOVABLE: u64 = 0x8;
const HUGE_ORDER: u64 = 9;
/// The hook's own frame and the tracepoint's.
const OWN_CALLERS: u64 = 2;
const MOST_STACK_PAGES: u64 = 8;

/// Interrupts allocate and free too, and the kernel skips a program that it has interrupted. So each of
/// these hooks has a second program, which runs right after the first and stands in if that was skipped.
macro_rules! twice {
    ($($name:ident: $work:ident;)*) => {$(
        #[raw_tracepoint]
        pub fn $name(context: RawTracePointContext) -> u32 {
            $work(&context);
            thread_notes::swap(Note::PagesSeen, true);
            0
        }

        #[raw_tracepoint]
        pub fn ${concat($name, _again)}(context: RawTracePointContext) -> u32 {
            if !thread_notes::swap(Note::PagesSeen, false) {
                shared::increment(outbox!(pages_made_up));
                $work(&context);
            }
            0
        }
    )*};
}

twice! {
    pages_taken: after_allocation;
    pages_freed: before_freeing;
}

#[inline(always)]
fn frames_in(context: &RawTracePointContext) -> Frames {
    let order = context.arg::<u64>(1) % 32;
    Frames { paddr: kernel::page_address(context.arg(0)), count: 1 << order }
}

#[inline(always)]
fn after_allocation(context: &RawTracePointContext) {
    if context.arg::<u64>(0) == 0 {
        return;
    }
    if context.arg::<u64>(2) & MOVABLE != 0 {
        if context.arg::<u64>(1) == HUGE_ORDER {
            record::send(kind::HUGE_PAGE, 0, 0, true, |body| *body = frames_in(context));
        }
        return;
    }
    record::send(kind::TAKEN, 0, 0, true, |body: &mut TakenFrames| {
        kernel::clear(body);
        body.frames = frames_in(context);
        if machine!(names_kernel) == 0 {
            return;
        }
        let cache = thread_notes::take_slab_cache();
        if cache != 0 {
            kernel::copy_text(&mut body.cache, field!(cache, cache_name));
        }
        let (callers, size) = (body.callers.as_mut_ptr().cast(), size_of_val(&body.callers) as u32);
        // SAFETY: the helper writes `size` bytes, and the context is the program's.
        unsafe { helper::bpf_get_stack(context.as_ptr(), callers, size, OWN_CALLERS) };
    });
}

#[inline(always)]
fn before_freeing(context: &RawTracePointContext) {
    if !kernel::has_contents(read(context.arg(0))) {
        record::send(kind::RELEASED, 0, 0, true, |body| *body = frames_in(context));
    }
}

#[fentry]
pub fn slab_grows(context: FEntryContext) -> u32 {
    thread_notes::note_slab_cache(kernel::argument(&context, 0));
    0
}

/// Stacks are allocated in bulk, which passes no tracepoint.
#[raw_tracepoint]
pub fn stack_given(context: RawTracePointContext) -> u32 {
    hmtt_stack(context.arg(0));
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_stack(task: u64) -> u64 {
    let area = field!(task, task_stack);
    let (pages, count) = (field!(area, vmalloc_pages), field!(area, vmalloc_count as u32));
    for index in (0..MOST_STACK_PAGES).take_while(|index| *index < count.into()) {
        hmtt_stack_page(read(pages + 8 * index));
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_stack_page(page: u64) -> u64 {
    let frames = Frames { paddr: kernel::page_address(page), count: 1 };
    (page != 0 && record::send(kind::STACK, 0, 0, false, |body| *body = frames)).into()
}
