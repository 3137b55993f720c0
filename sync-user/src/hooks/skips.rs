//! How often the kernel has not run a hook, because it was running on that CPU already.

use std::os::fd::{AsFd, AsRawFd, RawFd};

use aya::Ebpf;
use hmtt_hook_abi::Outbox;
use libbpf_rs::libbpf_sys;

use super::group::SPARE;
use super::points::{FUTEXES, Family, KERNEL_FRAMES, SLAB_CACHES};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Skipped {
    /// Of the hooks that may have seen any change.
    pub vital: u64,
    pub futexes: u64,
    /// Of those at the page allocator.
    pub kernel: u64,
}

/// The programs' descriptors, which the [`Ebpf`] keeps open.
#[derive(Default)]
pub struct Skips {
    alone: Vec<RawFd>,
    futexes: Vec<RawFd>,
    with_spare: Vec<RawFd>,
    spares: Vec<RawFd>,
    /// The first programs at the page allocator, and their skips at the last look.
    pages: Vec<RawFd>,
    skipped_pages: u64,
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
            let is_of = |family: Family| family.hooks.iter().any(|it| it.points[0].program == name);
            let kind = if descriptor(&format!("{name}_again")).is_some() {
                &mut skips.pages
            } else if is_of(KERNEL_FRAMES) || is_of(SLAB_CACHES) {
                // Without one of these, a frame only lacks a part of its name.
                continue;
            } else if name.ends_with(SPARE) {
                &mut skips.spares
            } else if descriptor(&format!("{name}{SPARE}")).is_some() {
                &mut skips.with_spare
            } else if is_of(FUTEXES) {
                &mut skips.futexes
            } else {
                &mut skips.alone
            };
            kind.extend(descriptor(name));
        }
        skips
    }

    /// The skips since the last call that no spare has made up for.
    pub fn take(&mut self, outbox: impl Fn() -> Outbox) -> Skipped {
        let mut vital = misses(&self.alone);
        let covered = misses(&self.with_spare);
        if covered != 0 {
            // A spare may be about to run, so nothing is missed unless one was skipped too.
            let left = covered.saturating_sub(outbox().made_up.saturating_sub(self.made_up_before));
            vital += if left == 0 { 0 } else { left.min(misses(&self.spares)) };
        }
        // The second program may be about to run, so a skip counts only at the next look.
        let earlier = std::mem::replace(&mut self.skipped_pages, misses(&self.pages));
        let kernel = if earlier == 0 { 0 } else { earlier.saturating_sub(outbox().pages_made_up) };
        let more = |reported: &mut u64, all: u64| {
            all.saturating_sub(std::mem::replace(reported, all.max(*reported)))
        };
        Skipped {
            vital: more(&mut self.reported.vital, vital),
            futexes: more(&mut self.reported.futexes, misses(&self.futexes)),
            kernel: more(&mut self.reported.kernel, kernel),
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
