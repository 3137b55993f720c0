//! How often the kernel has not run a hook, because it was running on that CPU already.

use std::os::fd::{AsFd, AsRawFd, RawFd};

use aya::Ebpf;
use libbpf_rs::libbpf_sys;

use super::group::SPARE;
use super::points::FUTEXES;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Skipped {
    /// Of the hooks that may have seen any change.
    pub vital: u64,
    pub futexes: u64,
}

/// The programs' descriptors, which the [`Ebpf`] keeps open.
#[derive(Default)]
pub struct Skips {
    alone: Vec<RawFd>,
    futexes: Vec<RawFd>,
    with_spare: Vec<RawFd>,
    spares: Vec<RawFd>,
    /// A spare that is attached before its hook runs without any skip.
    made_up_before: u64,
    reported: Skipped,
}

impl Skips {
    /// Once all hooks are attached. `made_up` is that of the outbox.
    pub fn new(ebpf: &Ebpf, made_up: u64) -> Self {
        let descriptor = |name: &str| Some(ebpf.program(name)?.fd().ok()?.as_fd().as_raw_fd());
        let mut skips = Self { made_up_before: made_up, ..Self::default() };
        for (name, _) in ebpf.programs() {
            let kind = if name.ends_with(SPARE) {
                &mut skips.spares
            } else if descriptor(&format!("{name}{SPARE}")).is_some() {
                &mut skips.with_spare
            } else if FUTEXES.hooks.iter().any(|hook| hook.points[0].program == name) {
                &mut skips.futexes
            } else {
                &mut skips.alone
            };
            kind.extend(descriptor(name));
        }
        skips
    }

    /// The skips since the last call that no spare has made up for.
    pub fn take(&mut self, made_up: impl FnOnce() -> u64) -> Skipped {
        let mut vital = misses(&self.alone);
        let covered = misses(&self.with_spare);
        if covered != 0 {
            // A spare may be about to run, so nothing is missed unless one was skipped too.
            let left = covered.saturating_sub(made_up().saturating_sub(self.made_up_before));
            vital += if left == 0 { 0 } else { left.min(misses(&self.spares)) };
        }
        let (before, futexes) = (self.reported, misses(&self.futexes));
        self.reported =
            Skipped { vital: vital.max(before.vital), futexes: futexes.max(before.futexes) };
        Skipped {
            vital: self.reported.vital - before.vital,
            futexes: self.reported.futexes - before.futexes,
        }
    }
}

fn misses(programs: &[RawFd]) -> u64 {
    let misses = programs.iter().map(|&program| {
        let mut info = libbpf_sys::bpf_prog_info::default();
        let mut size = size_of_val(&info) as u32;
        // SAFETY: the kernel writes at most `size` bytes, and `info` points to no arrays.
        unsafe { libbpf_sys::bpf_prog_get_info_by_fd(program, &raw mut info, &raw mut size) };
        info.recursion_misses
    });
    misses.sum()
}
