//! Futex waits and wakes, seen at the system call, which every kernel lets us hook.

use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::RawTracePointContext;
use hmtt_hook_abi::activity::{FutexRecord, kind};
use hmtt_hook_abi::failure::WAITS_FULL;
use hmtt_hook_abi::{Config, concern};

use super::caller::{SYS_EXIT, followed_space, own_register, register, word};
use crate::kernel::read_user;
use crate::{failure, kernel, loss, record, shared, task};

const SYS_FUTEX: u64 = 202;
const SYS_FUTEX_WAITV: u64 = 449;
const SYS_FUTEX_WAKE: u64 = 454;
const SYS_FUTEX_WAIT: u64 = 455;

/// 32-bit code numbers its system calls differently.
const CODE_SEGMENT_64: u16 = 0x33;

const COMMAND: u64 = 0x7f;
/// `WAIT`, `LOCK_PI`, `WAIT_BITSET`, `WAIT_REQUEUE_PI` and `LOCK_PI2`, a bit each.
const WAITS: u64 = 1 << 0 | 1 << 6 | 1 << 9 | 1 << 11 | 1 << 13;
const REQUEUE: u64 = 3;
const CMP_REQUEUE: u64 = 4;
const UNLOCK_PI: u64 = 7;
const CMP_REQUEUE_PI: u64 = 12;

const EINTR: i64 = 4;
const ETIMEDOUT: i64 = 110;
const ERESTARTSYS: i64 = 512;
const ERESTART_RESTARTBLOCK: i64 = 516;

/// Of `struct futex_waitv`, whose second word is the address.
const WAITV_SIZE: u64 = 24;

#[derive(Clone, Copy)]
#[repr(C)]
struct Wait {
    since: u64,
    space: u32,
    waker: u32,
}

/// By the address of the waiting task.
#[map]
static WAITING: HashMap<u64, Wait> = HashMap::with_max_entries(16384, 0);

#[inline(always)]
fn saved(registers: u64, position: usize) -> u64 {
    kernel::read(registers + 8 * position as u64)
}

#[inline(always)]
fn is_futex_call(number: u64) -> bool {
    matches!(number, SYS_FUTEX | SYS_FUTEX_WAITV | SYS_FUTEX_WAKE | SYS_FUTEX_WAIT)
}

#[inline(always)]
fn is_64_bit(registers: u64) -> bool {
    saved(registers, register::CS) as u16 == CODE_SEGMENT_64
}

#[inline(always)]
fn waits(number: u64, registers: u64) -> bool {
    if number != SYS_FUTEX {
        return number != SYS_FUTEX_WAKE;
    }
    let command = saved(registers, register::SI) & COMMAND;
    command < 64 && WAITS >> command & 1 != 0
}

#[raw_tracepoint]
pub fn futex_enter(context: RawTracePointContext) -> u32 {
    let (registers, number) = (word(&context, 0), word(&context, 1));
    if !is_futex_call(number) {
        return 0;
    }
    let current = task::current();
    let space = followed_space(current);
    if space != 0 && is_64_bit(registers) && waits(number, registers) {
        let wait = Wait { since: kernel::now(), space, waker: 0 };
        if WAITING.insert(current, wait, 0).is_err() {
            failure::note(WAITS_FULL);
            loss::count(concern::NOTHING);
        }
    }
    0
}

/// On `sched_waking`, which runs in the waker, or in whichever task an interrupt has come upon.
#[raw_tracepoint]
pub fn futex_waking(context: RawTracePointContext) -> u32 {
    let Some(wait) = WAITING.get_ptr_mut(word(&context, 0)) else { return 0 };
    let number = own_register(register::SYSCALL);
    // A thread that exits wakes the one that joins it.
    let wakes = number == SYS_EXIT || is_futex_call(number);
    let waker = if wakes { task::tid(task::current()) } else { 0 };
    // SAFETY: the map is preallocated, so an entry's memory outlives its removal.
    unsafe { (*wait).waker = waker };
    0
}

#[raw_tracepoint]
pub fn futex_exit(context: RawTracePointContext) -> u32 {
    let (registers, result) = (word(&context, 0), word(&context, 1) as i64);
    let number = own_register(register::SYSCALL);
    if !is_futex_call(number) {
        return 0;
    }
    if waits(number, registers) {
        end_wait(number, registers, result);
    } else {
        end_wake(number, registers, result);
    }
    0
}

#[inline(always)]
fn end_wait(number: u64, registers: u64, result: i64) {
    let current = task::current();
    let Some(wait) = WAITING.get_ptr(current) else { return };
    let wait = shared::load(wait);
    let _ = WAITING.remove(current);
    // Any other error means that the call never slept.
    if result < 0 && !matches!(-result, EINTR | ETIMEDOUT | ERESTARTSYS..=ERESTART_RESTARTBLOCK) {
        return;
    }
    let mut address = saved(registers, register::DI);
    if number == SYS_FUTEX_WAITV {
        address = read_user(address + WAITV_SIZE * result.max(0) as u64 + 8);
    }
    let waker = if result < 0 { 0 } else { wait.waker };
    let wait_ns = kernel::now() - wait.since;
    send(wait.space, FutexRecord { address, wait_ns, waker, woken: 0 });
}

#[inline(always)]
fn end_wake(number: u64, registers: u64, result: i64) {
    let command = if number == SYS_FUTEX { saved(registers, register::SI) & COMMAND } else { 1 };
    let woken = match command {
        UNLOCK_PI => (result == 0).into(),
        // These count the waiters that were only moved, too.
        REQUEUE | CMP_REQUEUE | CMP_REQUEUE_PI => {
            result.min(i64::from(saved(registers, register::DX) as i32))
        }
        _ => result,
    };
    if woken <= 0 {
        return;
    }
    let space = followed_space(task::current());
    if space != 0 && is_64_bit(registers) {
        let address = saved(registers, register::DI);
        send(space, FutexRecord { address, wait_ns: 0, waker: 0, woken: woken as u32 });
    }
}

#[inline(always)]
fn send(space: u32, futex: FutexRecord) {
    let marked = shared::enabled(Config::EXACT_FUTEXES);
    record::send(kind::FUTEX, space, task::tid(task::current()), marked, |body| *body = futex);
}
