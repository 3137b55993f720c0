//! The kernel ties a process's uprobes to one of its threads, and they end with it. They also end
//! when the process gains rights by `exec`.

use std::fs::{self, File};
use std::num::NonZeroU32;
use std::os::fd::{AsFd, FromRawFd};

use memmap2::{MmapOptions, MmapRaw};
use nix::poll::{PollFd, PollFlags, poll};

use crate::target::proc_is_ours;

/// Of `struct perf_event_attr`.
const ATTRIBUTES_SIZE: u64 = 64;
const TYPE_SOFTWARE: u64 = 1;
const COUNT_NOTHING: u64 = 9;
const DISABLED: u64 = 1;
const CLOSE_ON_EXEC: u64 = 8;
/// A thread that left earlier than so many others is no longer listed.
const REMEMBERED_LEAVERS: usize = 256;

pub struct Anchor {
    pub tid: NonZeroU32,
    pid: u32,
    /// A perf event that counts nothing, and shares the fate of the probes.
    witness: File,
    /// Without it, the event always seems to have ended.
    _page: MmapRaw,
    /// Threads that have begun to end, oldest first.
    leavers: Vec<u32>,
}

impl Anchor {
    /// `None` if the process has ended.
    pub fn in_process(pid: u32) -> Option<Self> {
        Self::choose(pid, &[])
    }

    pub fn successor(&self) -> Option<Self> {
        Self::choose(self.pid, &self.leavers)
    }

    /// The oldest thread is the likeliest to stay.
    fn choose(pid: u32, leavers: &[u32]) -> Option<Self> {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).ok().filter(|_| proc_is_ours());
        let threads = threads.into_iter().flatten().flatten();
        let threads = threads.filter_map(|thread| thread.file_name().to_str()?.parse().ok());
        // A thread that calls `exec` takes over the id of the first.
        threads.filter(|tid| !leavers.contains(tid)).chain([pid]).find_map(|tid| {
            let witness = open_witness(tid)?;
            let page = MmapOptions::new().len(4096).map_raw(&witness).ok()?;
            let (tid, leavers) = (NonZeroU32::new(tid)?, leavers.into());
            Some(Self { tid, pid, witness, _page: page, leavers })
        })
    }

    /// Notes that a thread of the process is ending, and returns whether it is this one.
    pub fn is_left_by(&mut self, tid: u32) -> bool {
        if self.leavers.len() == REMEMBERED_LEAVERS {
            self.leavers.remove(0);
        }
        self.leavers.push(tid);
        tid == self.tid.get()
    }

    pub fn has_ended(&self) -> bool {
        poll(&mut [PollFd::new(self.witness.as_fd(), PollFlags::empty())], 0_u8) == Ok(1)
    }
}

fn open_witness(tid: u32) -> Option<File> {
    let attributes =
        [TYPE_SOFTWARE | ATTRIBUTES_SIZE << 32, COUNT_NOTHING, 0, 0, 0, DISABLED, 0, 0];
    // SAFETY: the attributes are as long as they say, and nothing else owns the new descriptor.
    unsafe {
        let (attributes, any_cpu, no_group) = (attributes.as_ptr(), -1, -1);
        let number = libc::syscall(
            libc::SYS_perf_event_open,
            attributes,
            tid,
            any_cpu,
            no_group,
            CLOSE_ON_EXEC,
        );
        (number >= 0).then(|| File::from_raw_fd(number as i32))
    }
}
