//! Finds what the kernel uses its memory for already: slabs, the page cache and stacks.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use hmtt_hook_abi::{Frames, Layout, TakenFrames, kind};

use crate::kernel::{self, field, read};
use crate::kernel_pages::hmtt_stack;
use crate::page_cache::hmtt_cached;
use crate::shared::{layout, machine, outbox};
use crate::{record, task};

const MAX_TASKS: u32 = 1 << 22;
/// The type of a free block in kernels whose BTF does not have it.
const OLD_FREE_TYPE: u32 = 0xffff_ff7f;
const LARGEST_FREE_ORDER: u64 = 10;
/// Of a page's second word, if it is not the first of a larger one.
const TAIL: u64 = 1;
/// Of a page's mapping, if that is no file's.
const NO_FILE: u64 = 3;

/// The daemon runs it. Given a first frame, an end and a number of steps, it answers with how far it got.
/// Given no steps, it reports every stack.
#[raw_tracepoint]
pub fn census(context: RawTracePointContext) -> u32 {
    let answer = match context.arg::<u64>(2) as u32 {
        0 => hmtt_all_stacks(),
        steps => hmtt_count_frames(context.arg(0), context.arg(1), steps),
    };
    // SAFETY: the field belongs to a static, and only the daemon's thread makes requests.
    unsafe { outbox!(answer).write_volatile(answer) };
    0
}

struct Count {
    frame: u64,
    end: u64,
    /// The frames from here to `frame` are of one file, and are yet to be reported.
    first: u64,
    mapping: u64,
}

impl Count {
    #[inline(always)]
    fn report_file(&self) {
        if self.mapping != 0 {
            hmtt_cached(self.first << 12, self.frame - self.first, self.mapping, 0);
        }
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_count_frames(frame: u64, end: u64, steps: u32) -> u64 {
    extern "C" fn step(_: u32, count: &mut Count) -> u64 {
        let page = machine!(page_array) + count.frame * layout!(page_size);
        let [flags, second] = read::<[u64; 2]>(page);
        let mapping = if kernel::has_contents(flags) { field!(page, page_mapping) } else { 0 };
        let mapping = if (mapping & NO_FILE) | (second & TAIL) == 0 { mapping } else { 0 };
        if mapping != count.mapping {
            count.report_file();
            (count.first, count.mapping) = (count.frame, mapping);
        }
        count.frame += match () {
            _ if second & TAIL != 0 => 1,
            _ if kernel::has_contents(flags) => kernel::pages_by_flags(page, flags),
            _ => hmtt_count_other(page, flags),
        };
        kernel::done_if(count.frame >= count.end)
    }
    let mut count = Count { frame, end, first: frame, mapping: kernel::unknown(0) };
    kernel::repeat(steps, &mut count, step);
    count.report_file();
    count.frame
}

/// Reports the page if it is a slab. Returns how many frames it stands for.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_count_other(page: u64, flags: u64) -> u64 {
    let page_type = field!(page, page_type as u32);
    let is_type = |number: u64| u64::from(page_type >> 24) == number;
    if page_type == OLD_FREE_TYPE || is_type(layout!(free_type)) {
        let order = field!(page, page_private);
        return if order <= LARGEST_FREE_ORDER { 1 << order } else { 1 };
    }
    let count = kernel::pages_by_flags(page, flags);
    let has_flag =
        layout!(slab_bit) != Layout::MISSING.into() && flags >> (layout!(slab_bit) % 64) & 1 != 0;
    if has_flag || is_type(layout!(slab_type)) {
        record::send(kind::TAKEN, 0, 0, false, |body: &mut TakenFrames| {
            kernel::clear(body);
            body.frames = Frames { paddr: kernel::page_address(page), count };
            kernel::copy_text(&mut body.cache, field!(field!(page, slab_cache), cache_name));
        });
    }
    count
}

/// A list of the kernel's, which RCU keeps whole while a request runs.
struct Round {
    first: u64,
    link: u64,
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_all_stacks() -> u64 {
    extern "C" fn visit(_: u32, round: &mut Round) -> u64 {
        hmtt_stacks_of(round.link - layout!(task_tasks));
        round.link = read(round.link);
        kernel::done_if(round.link == round.first || round.link == 0)
    }
    let first = field!(task::current(), task_group_leader) + layout!(task_tasks);
    kernel::repeat(MAX_TASKS, &mut Round { first, link: first }, visit);
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_stacks_of(leader: u64) -> u64 {
    extern "C" fn visit(_: u32, round: &mut Round) -> u64 {
        round.link = read(round.link);
        let is_done = round.link == round.first || round.link == 0;
        if !is_done {
            hmtt_stack(round.link - layout!(task_thread_node));
        }
        kernel::done_if(is_done)
    }
    let first = field!(leader, task_signal) + layout!(signal_threads);
    kernel::repeat(MAX_TASKS, &mut Round { first, link: first }, visit);
    0
}
