//! What consumers may ask of the state.

use std::ops::Range;

use hmtt_protocol::{Cycles, Frame, PhysAddr, VirtAddr};

use super::devices::Buffer;
use super::objects::{ObjectPart, Objects};
use super::pieces::ObjectAnswer;
use super::state::State;
use crate::compile::{Area, MappedPage, Runner};
use crate::lines::{Line, offsets_in, page_start};
use crate::names::{Catalogue, MappingId, ProcessId};

/// A page that has a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding {
    pub process: ProcessId,
    pub page: VirtAddr,
    pub mapping: MappingId,
    /// False while the page is being mapped or unmapped, and while its process's events are missing.
    pub is_sure: bool,
}

impl Holding {
    pub(crate) fn of(page: MappedPage, is_sure: bool) -> Self {
        Self { process: page.process, page: page.vaddr(), mapping: page.mapping, is_sure }
    }
}

/// How hard the frame makes attribution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameUse {
    /// No process maps it, and none did lately.
    Unowned,
    Private,
    /// Mapped more than once.
    Shared,
    /// Another owner gave it up in the last 100 ms.
    Reused,
}

/// Who owns what at one moment.
///
/// Within the interval of a change it shows both states: what begins is possible, and what ends has
/// not gone yet. The questions about objects, and `frames_of`, need [`Needs::objects`](crate::Needs).
#[derive(Clone, Copy)]
pub struct View<'a>(pub(crate) &'a State);

impl<'a> View<'a> {
    /// The pages that have the frame, or may have.
    pub fn holders(&self, frame: Frame) -> impl Iterator<Item = Holding> + use<'a> {
        let State { frames, activity, .. } = self.0;
        frames.holders(frame, None).map(|holder| {
            let is_sure = holder.is_sure() && !activity.has_missing_events(holder.page.process);
            Holding::of(holder.page, is_sure)
        })
    }

    /// The pages that have given up the frame, and may have left the address's line dirty.
    pub fn former_owners(&self, address: PhysAddr) -> impl Iterator<Item = Holding> + use<'a> {
        let all = self.0.frames.former_owners(address.frame()).into_iter().flat_map(|it| &it.known);
        let dirty = all.filter(move |owner| owner.dirty.contains(Line::at(address.0)));
        dirty.map(|owner| Holding::of(owner.page, false))
    }

    pub fn frame_use(&self, frame: Frame, now: Cycles) -> FrameUse {
        match self.0.frames.holders(frame, None).take(2).count() {
            2 => FrameUse::Shared,
            _ if self.0.frames.is_reused(frame, self.0.milliseconds(now)) => FrameUse::Reused,
            1 => FrameUse::Private,
            _ => FrameUse::Unowned,
        }
    }

    /// The mapped pages that `range` touches, in order, and their frames.
    pub fn frames_of(&self, process: ProcessId, range: Range<VirtAddr>) -> Vec<(VirtAddr, Frame)> {
        let frames =
            |objects: &Objects| objects.live.frames_of(process, &(range.start.0..range.end.0));
        self.0.objects.as_ref().map(frames).unwrap_or_default()
    }

    /// The innermost object that has this very byte.
    pub fn object_at(&self, process: ProcessId, address: VirtAddr) -> ObjectAnswer {
        let offset = PhysAddr(address.0).page_offset() as u16;
        let objects = self.0.objects.as_ref();
        objects.map(|it| it.live.at(process, address, offset..offset + 1)).unwrap_or_default()
    }

    /// What an access to the address's line would be given.
    pub fn object_of_line(&self, process: ProcessId, address: VirtAddr) -> ObjectAnswer {
        let (objects, offsets) = (self.0.objects.as_ref(), Line::at(address.0).offsets());
        objects.map(|it| it.live.at(process, address, offsets)).unwrap_or_default()
    }

    /// Every object, inner or outer, that has any of `bytes`, which lie in one mapped page.
    pub fn objects_in(
        &self,
        process: ProcessId,
        bytes: Range<VirtAddr>,
    ) -> impl Iterator<Item = ObjectPart> + use<'a> {
        let start = page_start(bytes.start.0);
        let page = self.0.objects.as_ref().and_then(|it| it.live.on_page(process, VirtAddr(start)));
        let offsets = offsets_in(start, &(bytes.start.0..bytes.end.0));
        page.map(|page| page.parts(offsets)).into_iter().flatten()
    }

    /// Whether an object in the address's line may have begun or ended unseen.
    pub fn has_lost_objects(&self, process: ProcessId, address: VirtAddr) -> bool {
        self.0.objects.as_ref().is_some_and(|it| it.live.has_lost_events(process, address))
    }

    /// The object that has gone from the frame, and may have left the address's line dirty.
    pub fn former_object(&self, address: PhysAddr) -> ObjectAnswer {
        let (objects, line) = (self.0.objects.as_ref(), Line::at(address.0));
        objects.map(|it| it.former.answer(address.frame(), line)).unwrap_or_default()
    }

    /// What was last mapped there.
    pub fn mapping_at(&self, process: ProcessId, address: VirtAddr) -> Option<Area> {
        self.0.areas.at(process, address)
    }

    /// What each CPU may be running. One that runs only the kernel has no entry, and one in the
    /// middle of a switch has two.
    pub fn running(&self) -> impl Iterator<Item = (u16, Runner)> + use<'a> {
        self.0.activity.runners()
    }

    /// Whether any thread is in the region of this name, or in one nested in it.
    pub fn has_thread_in(&self, region: &str, catalogue: &Catalogue) -> bool {
        self.0.activity.open_nests().any(|nest| catalogue.is_within(nest, region))
    }

    /// The mapped DMA buffers that hold any of the address's line, the newest first.
    pub fn buffers_at(&self, address: PhysAddr) -> impl Iterator<Item = Buffer> + use<'a> {
        self.0.devices.buffers_at(address)
    }

    /// Goes through every device's buffers, so it is not for each access.
    pub fn buffers_of(&self, device: u32) -> Vec<Buffer> {
        self.0.devices.buffers_of(device)
    }

    /// The last buffer that a device gave back there, unless the address has been mapped again.
    pub fn returned_buffer(&self, address: PhysAddr) -> Option<Buffer> {
        self.0.devices.returned_buffer(address)
    }

    /// Whether the process may have pages that are not known, or no longer have those that are.
    pub fn has_lost_events(&self, process: ProcessId) -> bool {
        self.0.activity.has_missing_events(process)
    }

    /// Whether no process has.
    pub fn is_complete(&self) -> bool {
        self.0.activity.is_complete()
    }
}
