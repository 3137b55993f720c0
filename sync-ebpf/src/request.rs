//! The program that the daemon runs itself, so that its snapshots take their turn in the ring.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use hmtt_hook_abi::{Cause, Request, Start, kind};

use crate::kernel::{self, field, read};
use crate::process::{self, hmtt_announce, hmtt_end, hmtt_follow};
use crate::shared::{layout, machine, outbox};
use crate::walk::Walk;
use crate::{cgroup, failure, last_fault, record, task};

const MAX_PROCESSES: u32 = 1 << 22;
const KERNEL_THREAD: u32 = 0x0020_0000;

#[raw_tracepoint]
pub fn request(context: RawTracePointContext) -> u32 {
    let argument = |position| context.arg::<u64>(position);
    let is = |request: Request| argument(0) == request as u64;
    let answer = if is(Request::Clock) {
        failure::log_new(&context);
        record::hmtt_signal(kind::CLOCK, 0, 0)
    } else if is(Request::Running) {
        process::hmtt_running(task::current(), 1)
    } else if is(Request::Adopt) {
        hmtt_adopt_all(argument(1) as u32)
    } else if is(Request::Sweep) {
        hmtt_sweep(argument(1), argument(2) as u32, argument(3), argument(4), argument(5) as u32)
    } else if is(Request::Peek) {
        read(argument(1))
    } else {
        task::current()
    };
    // SAFETY: the field belongs to a static, and only the daemon's thread makes requests.
    unsafe { outbox!(answer).write_volatile(answer) };
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_sweep(mm: u64, id: u32, start: u64, end: u64, steps: u32) -> u64 {
    let Some(space) = task::space(mm).filter(|space| space.id == id) else { return Request::GONE };
    if start == 0 {
        space.suspect = 0;
    }
    last_fault::outdate(id);
    let mut next = Request::GONE;
    Walk::with(mm, start, end, Cause::Sweep as u16, |walk| next = walk.take(steps).unwrap_or(end));
    next
}

struct Search {
    first: u64,
    process: u64,
    pid: u64,
    found: u64,
}

/// Goes round the kernel's list of processes, which RCU keeps whole while a request runs.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_adopt_all(pid: u32) -> u64 {
    extern "C" fn visit(_: u32, search: &mut Search) -> u64 {
        search.found = search.found.max(hmtt_adopt(search.process, search.pid as u32));
        search.process = field!(search.process, task_tasks) - layout!(task_tasks);
        kernel::done_if(search.process == search.first)
    }
    let first = field!(task::current(), task_group_leader);
    let mut search = Search { first, process: first, pid: pid.into(), found: kernel::unknown(0) };
    kernel::repeat(MAX_PROCESSES, &mut search, visit);
    search.found
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_adopt(leader: u64, pid: u32) -> u64 {
    if (pid != 0 && task::tid(leader) != pid)
        || field!(leader, task_flags as u32) & KERNEL_THREAD != 0
    {
        return 0;
    }
    let mut task = leader;
    if field!(task, task_mm) == 0 {
        // The first thread has exited, but a later one may live.
        let threads = field!(leader, task_signal) + layout!(signal_threads);
        task = read::<u64>(threads + 8) - layout!(task_thread_node);
    }
    let mm = field!(task, task_mm);
    let known = task::space_id(mm);
    if mm == 0 || (pid == 0 && known == 0 && !process::is_wanted(leader)) {
        return 0;
    }
    if pid != 0 && u64::from(field!(leader, task_tgid as u32)) != machine!(tracer_pid) {
        process::set_wanted(leader, true);
    }
    if known != 0 && pid != 0 {
        return known.into();
    }
    cgroup::hmtt_spell_cgroup(task);
    hmtt_take_in(task, mm, known)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_take_in(task: u64, mm: u64, known: u32) -> u64 {
    let id = if known == 0 { hmtt_follow(task, mm) } else { known };
    if id == 0 {
        return 0;
    }
    let name = field!(task, task_group_leader) + layout!(task_comm);
    hmtt_announce(task, mm, id, Start::EXISTING, name);
    // If it has exited meanwhile, the hook that ends its space may have come too early.
    if known == 0 && field!(task, task_mm) != mm {
        hmtt_end(mm);
        return 0;
    }
    id.into()
}
