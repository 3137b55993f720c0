//! Accesses in the compact form that goes from the annotating thread to the analyses.

use hmtt_annotate::ThreadId;
use hmtt_protocol::{Frame, LINE_SHIFT, LINE_SIZE, Op, PAGE_SIZE, PhysAddr, VirtAddr};

use super::{Origin, Owner, Process};

/// One access of a burst, spelled out.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    /// Nanoseconds since the start of the trace.
    pub time: u64,
    pub paddr: PhysAddr,
    pub owner: Owner,
    pub process: Process,
    pub op: Op,
    pub origin: Origin,
    pub selected: bool,
}

/// What one access of a burst has for itself: its time, its line of the frame, and its operation.
#[derive(Clone, Copy)]
pub(crate) struct Touch(u64);

impl Touch {
    const TIME_SHIFT: u32 = 7;

    /// Time stands still after four years.
    #[inline]
    pub(super) fn new(time: u64, address: PhysAddr, op: Op) -> Self {
        let (line, write) = (address.page_offset() >> LINE_SHIFT, u64::from(op == Op::Write));
        Self(time.min(u64::MAX >> Self::TIME_SHIFT) << Self::TIME_SHIFT | line << 1 | write)
    }

    /// Nanoseconds since the start of the trace.
    #[inline]
    pub fn time(self) -> u64 {
        self.0 >> Self::TIME_SHIFT
    }

    #[inline]
    pub fn line(self) -> u64 {
        (self.0 >> 1) % (PAGE_SIZE / LINE_SIZE)
    }

    #[inline]
    pub fn is_write(self) -> bool {
        self.0 & 1 == 1
    }
}

/// What the accesses of a burst have in common.
#[derive(Clone, Copy)]
pub(crate) struct Common {
    pub frame: Frame,
    pub page: Option<VirtAddr>,
    pub owner: Owner,
    /// The one that made them, which may have inherited the owner.
    pub process: Process,
    /// The thread that made the reads.
    pub reader: Option<ThreadId>,
    pub origin: Origin,
    /// Whether they pass the filters. The others still change the state of the memory system.
    pub selected: bool,
    pub writes: u64,
    pub(super) count: u8,
}

/// Consecutive accesses of one owner to one frame. The tracer's own are left out.
#[derive(Clone, Copy)]
pub(crate) struct Burst<'a> {
    pub common: Common,
    /// Never empty.
    pub touches: &'a [Touch],
}

impl Burst<'_> {
    #[inline]
    pub fn paddr(&self, touch: Touch) -> PhysAddr {
        PhysAddr(self.common.frame.start().0 | touch.line() << LINE_SHIFT)
    }

    /// Reads and writes.
    #[inline]
    pub fn counts(&self) -> [u64; 2] {
        let writes = self.common.writes as usize;
        [(self.touches.len() - writes) as u64, writes as u64]
    }

    #[inline]
    pub fn reads(&self) -> impl Iterator<Item = Touch> {
        self.touches.iter().copied().filter(|touch| !touch.is_write())
    }

    #[inline]
    pub fn accesses(&self) -> impl Iterator<Item = Access> {
        let Common { owner, process, origin, selected, .. } = self.common;
        self.touches.iter().map(move |&touch| Access {
            time: touch.time(),
            paddr: self.paddr(touch),
            owner,
            process,
            op: if touch.is_write() { Op::Write } else { Op::Read },
            origin,
            selected,
        })
    }
}

/// Yields some consecutive bursts.
#[derive(Clone)]
pub(crate) struct Bursts<'a> {
    pub(super) commons: &'a [Common],
    pub(super) touches: &'a [Touch],
}

impl Bursts<'_> {
    #[inline]
    pub fn frames(&self) -> impl Iterator<Item = Frame> {
        self.commons.iter().map(|common| common.frame)
    }

    /// Takes off the first `count`.
    pub(super) fn split_off(&mut self, count: usize) -> Self {
        let (commons, touches);
        (commons, self.commons) = self.commons.split_at(count);
        let length = commons.iter().map(|common| usize::from(common.count)).sum();
        (touches, self.touches) = self.touches.split_at(length);
        Self { commons, touches }
    }
}

impl<'a> Iterator for Bursts<'a> {
    type Item = Burst<'a>;

    #[inline]
    fn next(&mut self) -> Option<Burst<'a>> {
        let common = *self.commons.split_off_first()?;
        Some(Burst { common, touches: self.touches.split_off(..usize::from(common.count))? })
    }
}
