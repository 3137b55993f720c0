//! System calls made directly, so that they leave `errno` alone, cannot be cancelled and pass by
//! the shim's own hooks.

use core::arch::asm;
use core::ffi::c_long;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

static NEXT_ADDRESS: AtomicUsize = AtomicUsize::new(0);

/// Far from where Linux puts heaps, libraries and stacks, so the program's own addresses stay as
/// they would be without us. The shim and `hmtt-api` each have a copy of this code, and differ here.
fn first_address() -> usize {
    0x2b00_0000_0000 + ((((&raw const NEXT_ADDRESS).addr() >> 12) % 1021) << 34)
}

/// # Safety
/// The arguments must be right for the call.
pub unsafe fn call<const N: usize>(number: c_long, given: [usize; N]) -> Result<usize, i32> {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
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
    if (-4095..0).contains(&result) { Err(-result as i32) } else { Ok(result as usize) }
}

fn ask(number: c_long) -> u32 {
    // SAFETY: this is used for calls that take nothing and only return a number.
    unsafe { call(number, []) }.unwrap_or(0) as u32
}

pub fn pid() -> u32 {
    ask(libc::SYS_getpid)
}

pub fn tid() -> u32 {
    ask(libc::SYS_gettid)
}

pub fn user() -> u32 {
    ask(libc::SYS_geteuid)
}

pub fn has_ended(pid: u32, tid: u32) -> bool {
    // SAFETY: signal 0 is never delivered.
    unsafe { call(libc::SYS_tgkill, [pid as usize, tid as usize, 0]) == Err(libc::ESRCH) }
}

pub fn is_readable(address: usize) -> bool {
    // SAFETY: the kernel reads the eight bytes of the set, and only then rejects the action.
    unsafe { call(libc::SYS_rt_sigprocmask, [usize::MAX, address, 0, 8]) != Err(libc::EFAULT) }
}

/// Waits until `file` is readable, which it returns, or for the whole time despite any signals.
pub fn wait(file: Option<&Descriptor>, microseconds: u32) -> bool {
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
            outcome => return outcome == Ok(1),
        }
    }
}

pub struct Descriptor(pub usize);

impl Descriptor {
    /// Maps part of the file for good. Children, which may become another user's, do not get it.
    pub fn map(&self, offset: u64, size: usize, protection: i32) -> Option<*mut u8> {
        let _ = NEXT_ADDRESS.compare_exchange(0, first_address(), Relaxed, Relaxed);
        let hint = NEXT_ADDRESS.fetch_add(size.next_multiple_of(1 << 16), Relaxed);
        let (protection, flags) = (protection as usize, libc::MAP_SHARED as usize);
        // SAFETY: without MAP_FIXED nothing is replaced, and the advice concerns the new range alone.
        unsafe {
            let start =
                call(libc::SYS_mmap, [hint, size, protection, flags, self.0, offset as usize])
                    .ok()?;
            call(libc::SYS_madvise, [start, size, libc::MADV_DONTFORK as usize]).ok()?;
            call(libc::SYS_madvise, [start, size, libc::MADV_DONTDUMP as usize]).ok();
            Some(ptr::with_exposed_provenance_mut(start))
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { call(libc::SYS_close, [self.0]) }.ok();
    }
}
