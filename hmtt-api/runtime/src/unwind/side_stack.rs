//! A stack of our own, for work that a coroutine's stack may be too small for.

use core::arch::asm;

use crate::system;

/// Enough for a build without optimisation. Only the pages that are used take memory.
const SIZE: usize = 128 << 10;

#[repr(C, align(16))]
pub struct SideStack([u8; SIZE]);

struct Job<F, T> {
    work: Option<F>,
    result: Option<T>,
}

impl<F: FnOnce() -> T, T> Job<F, T> {
    extern "C" fn run(&mut self) {
        self.result = self.work.take().map(|work| work());
    }
}

impl SideStack {
    /// Signals wait meanwhile: a collector's handler would scan from here to the thread's own stack.
    /// `None` if they cannot be blocked.
    pub fn run<F: FnOnce() -> T, T>(&mut self, work: F) -> Option<T> {
        let mut job = Job { work: Some(work), result: None };
        let blocked = system::block_signals(u64::MAX)?;
        // SAFETY: the new stack is aligned and used by nothing else. The callee preserves `r12`,
        // from which the old stack is restored.
        unsafe {
            asm!(
                "mov r12, rsp",
                "mov rsp, rsi",
                "call {run}",
                "mov rsp, r12",
                run = sym Job::<F, T>::run,
                in("rdi") &raw mut job,
                in("rsi") self.0.as_mut_ptr_range().end,
                out("r12") _,
                clobber_abi("C"),
            );
        }
        system::block_signals(blocked);
        job.result
    }
}
