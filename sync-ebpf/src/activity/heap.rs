//! Uprobes on the `malloc` family. Only a thread's outermost call is reported.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::{map, raw_tracepoint, uprobe, uretprobe};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::{ProbeContext, RawTracePointContext, RetProbeContext};
use hmtt_hook_abi::activity::{HeapCall, HeapRecord, heap_role as role, heap_step as step, kind};
use hmtt_hook_abi::failure::HEAP_THREADS_FULL;
use hmtt_hook_abi::{Config, LostObject, concern};
use hmtt_protocol::PAGE_SIZE;

use super::caller::{SYS_EXIT, followed_space, register, word};
use crate::failure;
use crate::kernel::read_user;
use crate::kernel::{self, field};
use crate::shared::{self, layout};
use crate::{loss, record, task};

const SYS_EXECVE: u64 = 59;
const SYS_EXECVEAT: u64 = 322;

/// How much stack an allocator, or a wrapper, may use before it calls another function.
const ALLOCATOR_STACK: u64 = 16 << 10;
const WRAPPER_STACK: u64 = 256;

/// A call, by the stack pointer on its entry and the return address that lay there.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Entry {
    stack: u64,
    site: u64,
}

impl Entry {
    /// Whether it is still under way, just outside a call that is entered with `stack`.
    #[inline(always)]
    fn encloses(self, stack: u64) -> bool {
        self.stack.wrapping_sub(stack) < WRAPPER_STACK && read_user(self.stack) == self.site
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Thread {
    space: u32,
    tid: u32,
    /// The stack pointer on entry to the call whose return probe is due, or 0.
    stack: u64,
    role: u64,
    size: u64,
    site: u64,
    /// The object that the call resizes, or where it stores its result.
    object: u64,
    /// The outermost wrapper that has yet to allocate.
    wrapper: Entry,
    /// An `operator new` that is under way, and what a call inside it has returned.
    new: Entry,
    new_size: u64,
    new_site: u64,
    inner_object: u64,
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
        failure::note(HEAP_THREADS_FULL);
        loss::count(concern::OBJECTS);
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
    let call = HeapCall::from_cookie(unsafe { helper::bpf_get_attach_cookie(context.as_ptr()) });
    let arguments = [
        word(&context, register::DI),
        word(&context, register::SI),
        word(&context, register::DX),
        word(&context, register::CX),
    ];
    let argument = |position: u8, otherwise: u64| match position {
        1 => arguments[0],
        2 => arguments[1],
        3 => arguments[2],
        4 => arguments[3],
        _ => otherwise,
    };
    let object = argument(call.object, 0);
    if call.role == role::FREE {
        if object != 0 {
            send(thread, HeapRecord { step: step::FREEING, address: object, size: 0, site: 0 });
        }
        return 0;
    }
    let entry = Entry { stack, site: read_user(stack) };
    if call.role == role::EXIT {
        end_new(thread, entry, word(&context, register::AX));
        return 0;
    }

    if !thread.wrapper.encloses(stack) {
        thread.wrapper = entry;
    }
    if call.role == role::WRAP {
        return 0;
    }
    let size = argument(call.size, 0).wrapping_mul(argument(call.count, 1));
    // With another size, it is the exception that `operator new` throws.
    let is_for_new = size == thread.new_size && thread.new.encloses(stack);
    let site = if is_for_new { thread.new_site } else { thread.wrapper.site };
    thread.wrapper.stack = 0;
    if call.role == role::NEW {
        (thread.new, thread.new_size, thread.new_site) = (entry, size, site);
        thread.inner_object = 0;
        return 0;
    }
    if thread.new.stack == stack {
        // It has jumped here, so the return probe takes over.
        thread.new.stack = 0;
    }
    (thread.stack, thread.site) = (stack, site);
    (thread.role, thread.size, thread.object) = (call.role.into(), size, object);
    match call.role {
        role::ALLOCATE_PAGES => thread.size = size.wrapping_add(PAGE_SIZE - 1) & !(PAGE_SIZE - 1),
        role::STORE => thread.object = arguments[0],
        _ if object != 0 => {
            send(thread, HeapRecord { step: step::RESIZING, address: object, size: 0, site: 0 });
        }
        _ => {}
    }
    0
}

/// Other functions may end at the same instruction.
#[inline(always)]
fn end_new(thread: &mut Thread, exit: Entry, address: u64) {
    if exit.stack != thread.new.stack || exit.site != thread.new.site {
        return;
    }
    thread.new.stack = 0;
    if address != 0 && address != thread.inner_object {
        let (size, site) = (thread.new_size, thread.new_site);
        send(thread, HeapRecord { step: step::ALLOCATED, address, size, site });
    }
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
    let (step, address) = match thread.role as u8 {
        role::STORE if result as u32 == 0 => (step::ALLOCATED, read_user(thread.object)),
        role::STORE => return 0,
        role::STRETCH if result >= thread.size => (step::RESIZED, thread.object),
        role::STRETCH => (step::RESIZED, 0),
        role::DUPLICATE => {
            thread.size = text_size(result);
            (step::ALLOCATED, result)
        }
        _ if thread.object != 0 => (step::RESIZED, result),
        _ => (step::ALLOCATED, result),
    };
    thread.inner_object = address;
    if address != 0 || step == step::RESIZED {
        send(thread, HeapRecord { step, address, size: thread.size, site: thread.site });
    }
    0
}

/// With its NUL. The text has just been written, so its pages are there.
#[inline(always)]
fn text_size(start: u64) -> u64 {
    const PIECE: u64 = 64;
    const MOST_PIECES: u32 = 1 << 23;
    extern "C" fn advance(_turn: u32, end: &mut u64) -> u64 {
        let mut piece = [0u8; PIECE as usize];
        // SAFETY: the destination is as long as the helper is told, and it survives any source.
        let size = unsafe {
            helper::bpf_probe_read_user_str(piece.as_mut_ptr().cast(), PIECE as u32, *end as _)
        };
        let size = size.max(1) as u64;
        *end += size - 1;
        kernel::done_if(size < PIECE)
    }
    let mut end = start;
    kernel::repeat(MOST_PIECES, &mut end, advance);
    end - start + 1
}

/// On `sys_enter`. A process's probes end with the thread that they are tied to.
#[raw_tracepoint]
pub fn heap_leaving(context: RawTracePointContext) -> u32 {
    let number = word(&context, 1);
    if !matches!(number, SYS_EXIT | SYS_EXECVE | SYS_EXECVEAT) {
        return 0;
    }
    let current = task::current();
    // An only thread has the list's head on both sides.
    let [next, previous] = kernel::read::<[u64; 2]>(current + layout!(task_thread_node));
    // An `exec` by any other thread ends the first.
    let first = field!(current, task_group_leader);
    let space = followed_space(current);
    if space != 0 && next != previous && (number == SYS_EXIT || first != current) {
        let tid = task::tid(if number == SYS_EXIT { current } else { first });
        let leaving = HeapRecord { step: step::LEAVING, ..HeapRecord::default() };
        record::send(kind::HEAP, space, tid, false, |body| *body = leaving);
    }
    0
}

#[inline(always)]
fn send(thread: &Thread, heap: HeapRecord) {
    // The start of a `realloc` becomes no event, so it gets no marker.
    let marked = heap.step != step::RESIZING && shared::enabled(Config::EXACT_HEAP);
    if !record::try_send(kind::HEAP, thread.space, thread.tid, marked, |body| *body = heap) {
        // A `realloc` that has failed names no object.
        hmtt_lose_object(thread.space, heap.address, if heap.address == 0 { 0 } else { heap.size });
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_lose_object(space: u32, address: u64, size: u64) -> u64 {
    loss::count_object(&LostObject::around(space, address, size));
    0
}
