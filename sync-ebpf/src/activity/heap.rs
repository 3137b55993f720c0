//! Uprobes on the `malloc` family. Only a thread's outermost call is reported.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{map, uprobe, uretprobe};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use hmtt_protocol::PAGE_SIZE;
use hmtt_protocol::activity::{HeapRecord, heap_call as call, heap_step as step, kind};
use hmtt_protocol::hook::Config;

use super::{followed_space, read_user, register, word};
use crate::{record, shared, task};

/// How much stack an allocator, or an `operator new`, may use before it calls another function.
const ALLOCATOR_STACK: u64 = 16 << 10;
const NEW_STACK: u64 = 256;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Thread {
    space: u32,
    tid: u32,
    /// The stack pointer on entry to the call that is under way, or 0.
    stack: u64,
    call: u64,
    size: u64,
    site: u64,
    /// Where `posix_memalign` puts its result.
    out: u64,
    /// The stack pointer and call site of an `operator new` that has yet to call `malloc`.
    new_stack: u64,
    new_site: u64,
}

/// By the kernel's process and thread id. Those of ended threads age out.
#[map]
static HEAP_THREADS: LruHashMap<u64, Thread> = LruHashMap::with_max_entries(16384, 0);

#[inline(always)]
fn key() -> u64 {
    // SAFETY: the helper takes nothing and cannot fail.
    unsafe { helper::bpf_get_current_pid_tgid() }
}

#[inline(always)]
fn known_thread() -> Option<&'static mut Thread> {
    // SAFETY: only this thread uses the entry, and the map is preallocated.
    HEAP_THREADS.get_ptr_mut(key()).map(|thread| unsafe { &mut *thread })
}

#[inline(always)]
fn followed_thread() -> Option<&'static mut Thread> {
    let current = task::current();
    let space = followed_space(current);
    if space == 0 {
        return None;
    }
    if let Some(thread) = known_thread().filter(|thread| thread.space == space) {
        return Some(thread);
    }
    let thread = Thread { space, tid: task::tid(current), ..Thread::default() };
    if HEAP_THREADS.insert(key(), thread, 0).is_err() {
        shared::count_loss();
        return None;
    }
    known_thread()
}

#[uprobe]
pub fn heap_enter(context: ProbeContext) -> u32 {
    let Some(thread) = followed_thread() else { return 0 };
    let stack = word(&context, register::SP);
    if thread.stack.wrapping_sub(stack) < ALLOCATOR_STACK {
        return 0;
    }
    // SAFETY: the helper takes the program's context and cannot fail.
    let call = unsafe { helper::bpf_get_attach_cookie(context.as_ptr()) };
    let first = word(&context, register::DI);
    let second = word(&context, register::SI);
    let third = word(&context, register::DX);
    if call == call::FREE {
        if first != 0 {
            send(thread, HeapRecord { step: step::FREEING, address: first, size: 0, site: 0 });
        }
        return 0;
    }

    let inside_new = thread.new_stack.wrapping_sub(stack) < NEW_STACK
        && read_user(thread.new_stack) == thread.new_site;
    if call == call::NEW {
        if !inside_new {
            (thread.new_stack, thread.new_site) = (stack, read_user(stack));
        }
        return 0;
    }
    thread.site = if inside_new { thread.new_site } else { read_user(stack) };
    (thread.stack, thread.new_stack, thread.call, thread.out) = (stack, 0, call, first);
    thread.size = match call {
        call::CALLOC => first.wrapping_mul(second),
        call::REALLOC | call::MEMALIGN => second,
        call::POSIX_MEMALIGN => third,
        call::PVALLOC => first.wrapping_add(PAGE_SIZE - 1) & !(PAGE_SIZE - 1),
        _ => first,
    };
    if call == call::REALLOC {
        if first == 0 {
            thread.call = call::MALLOC;
        } else {
            send(thread, HeapRecord { step: step::RESIZING, address: first, size: 0, site: 0 });
        }
    }
    0
}

#[uretprobe]
pub fn heap_return(context: RetProbeContext) -> u32 {
    let Some(thread) = known_thread() else { return 0 };
    // The return has taken its address off the stack.
    if word(&context, register::SP) != thread.stack + 8 {
        return 0;
    }
    thread.stack = 0;
    let result = word(&context, register::AX);
    let address = match thread.call {
        call::POSIX_MEMALIGN if result as u32 == 0 => read_user(thread.out),
        call::POSIX_MEMALIGN => 0,
        _ => result,
    };
    let step = if thread.call == call::REALLOC { step::RESIZED } else { step::ALLOCATED };
    if address != 0 || step == step::RESIZED {
        send(thread, HeapRecord { step, address, size: thread.size, site: thread.site });
    }
    0
}

#[inline(always)]
fn send(thread: &Thread, heap: HeapRecord) {
    // The start of a `realloc` becomes no event, so it gets no marker.
    let marked = heap.step != step::RESIZING && shared::enabled(Config::EXACT_HEAP);
    record::send(kind::HEAP, thread.space, thread.tid, marked, |body| *body = heap);
}
