//! System calls made directly, so that they leave `errno` alone, cannot be cancelled and pass by
//! the shim's own hooks. Any may fail, since the shim refuses those that a seccomp filter forbids.

use core::arch::asm;
use core::ffi::c_long;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use core::{hint, mem, ptr};

pub type Arguments = [usize; 6];

/// About how often a processor can pause in a microsecond.
const PAUSES_PER_US: u32 = 30;

static NEXT_ADDRESS: AtomicUsize = AtomicUsize::new(0);

/// Far from where Linux puts heaps, libraries and stacks, so the program's own addresses stay as
/// they would be without us. The shim and `hmtt-api` each have a copy of this code, and differ here.
fn first_address() -> usize {
    0x2b00_0000_0000 + ((((&raw const NEXT_ADDRESS).addr() >> 12) % 1021) << 34)
}

/// # Safety
/// The arguments must be right for the call.
#[inline(always)]
pub unsafe fn call<const N: usize>(number: c_long, given: [usize; N]) -> Result<usize, i32> {
    let mut arguments = [0; _];
    arguments[..N].copy_from_slice(&given);
    // SAFETY: the caller vouches for it.
    match unsafe { call_through_shim(number, &arguments) } {
        error @ -4095..0 => Err(-error as i32),
        result => Ok(result as usize),
    }
}

/// The shim knows the process's filters, also for the copy of this code that is in `hmtt-api`.
#[inline(never)]
unsafe fn call_through_shim(number: c_long, arguments: &Arguments) -> isize {
    type Call = unsafe extern "C" fn(c_long, &Arguments) -> isize;
    let shim = crate::weak!("hmtt_shim_call");
    // SAFETY: the shim's function has this type and the same contract.
    unsafe {
        mem::transmute::<usize, Option<Call>>(shim).unwrap_or(call_unchecked)(number, arguments)
    }
}

/// Returns an error as its negative number.
///
/// # Safety
/// As for [`call`].
pub unsafe extern "C" fn call_unchecked(number: c_long, arguments: &Arguments) -> isize {
    let result: isize;
    // SAFETY: this is the kernel's calling convention, and the caller vouches for the rest.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

fn ask(number: c_long) -> Option<u32> {
    // SAFETY: this is used for calls that take nothing and only return a number.
    u32::try_from(unsafe { call_through_shim(number, &[0; _]) }).ok()
}

/// 0 if it is not known.
pub fn pid() -> u32 {
    ask(libc::SYS_getpid).unwrap_or(0)
}

/// 0 if it is not known.
pub fn tid() -> u32 {
    ask(libc::SYS_gettid).unwrap_or(0)
}

pub fn user() -> Option<u32> {
    ask(libc::SYS_geteuid)
}

#[inline(never)]
pub fn has_ended(pid: u32, tid: u32) -> bool {
    // SAFETY: signal 0 is never delivered.
    unsafe { call(libc::SYS_tgkill, [pid as usize, tid as usize, 0]) == Err(libc::ESRCH) }
}

#[inline(never)]
pub fn is_readable(address: usize) -> bool {
    // SAFETY: the kernel reads the eight bytes of the set, and only then rejects the action.
    unsafe { call(libc::SYS_rt_sigprocmask, [usize::MAX, address, 0, 8]) == Err(libc::EINVAL) }
}

/// Blocks just the signals of `set`, and returns those that were blocked.
#[inline(never)]
pub fn block_signals(set: u64) -> Option<u64> {
    let mut before = 0u64;
    let arguments =
        [libc::SIG_SETMASK as usize, &raw const set as usize, &raw mut before as usize, 8];
    // SAFETY: both sets outlive the call, and are as long as it is told.
    unsafe { call(libc::SYS_rt_sigprocmask, arguments) }.ok()?;
    Some(before)
}

/// # Safety
/// The advice must not change what the program finds in the range.
#[inline(never)]
pub unsafe fn advise(start: usize, size: usize, advice: i32) -> Option<()> {
    // SAFETY: the caller vouches for it.
    unsafe { call(libc::SYS_madvise, [start, size, advice as usize]) }.ok().map(drop)
}

/// Spins if the thread may not sleep.
pub fn nap(microseconds: u32) {
    if wait(None, microseconds) != Err(libc::ETIMEDOUT) {
        (0..microseconds * PAUSES_PER_US).for_each(|_| hint::spin_loop());
    }
}

/// Waits until `file` is readable, or for the whole time despite any signals.
#[inline(never)]
pub fn wait(file: Option<&Descriptor>, microseconds: u32) -> Result<(), i32> {
    let microseconds = i64::from(microseconds);
    let mut left = libc::timespec {
        tv_sec: microseconds / 1_000_000,
        tv_nsec: microseconds % 1_000_000 * 1000,
    };
    let mut poll = libc::pollfd {
        fd: file.map_or(-1, |file| file.0 as i32),
        events: libc::POLLIN,
        revents: 0,
    };
    loop {
        // SAFETY: both structures outlive the call, which counts `left` down.
        match unsafe { call(libc::SYS_ppoll, [&raw mut poll as usize, 1, &raw mut left as usize]) }
        {
            Err(libc::EINTR) => {}
            Ok(0) => return Err(libc::ETIMEDOUT),
            outcome => return outcome.map(drop),
        }
    }
}

pub struct Descriptor(pub usize);

impl Descriptor {
    /// Maps part of the file for good. Children, which may become another user's, do not get it.
    #[inline(never)]
    pub fn map(&self, offset: u64, size: usize, protection: i32) -> Option<*mut u8> {
        let _ = NEXT_ADDRESS.compare_exchange(0, first_address(), Relaxed, Relaxed);
        let hint = NEXT_ADDRESS.fetch_add(size.next_multiple_of(1 << 16), Relaxed);
        let (protection, flags) = (protection as usize, libc::MAP_SHARED as usize);
        // SAFETY: without MAP_FIXED nothing is replaced, and the advice concerns the new range alone.
        unsafe {
            let start =
                call(libc::SYS_mmap, [hint, size, protection, flags, self.0, offset as usize])
                    .ok()?;
            advise(start, size, libc::MADV_DONTFORK)?;
            advise(start, size, libc::MADV_DONTDUMP);
            Some(ptr::with_exposed_provenance_mut(start))
        }
    }
}

impl Drop for Descriptor {
    #[inline(never)]
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { call(libc::SYS_close, [self.0]) }.ok();
    }
}
