//! Who holds each frame, who held it and may have left dirty lines, and what devices do with it.

use std::collections::BTreeMap;

use hmtt_protocol::event::{DmaAction, DmaDirection};
use hmtt_protocol::{Op, PAGE_SHIFT, PAGE_SIZE};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::lines;
use super::table::{Slot, Table};
use crate::catalogue::kernel;
use crate::change::{KernelUse, Owner, Step};
use crate::range_map::RangeMap;
use crate::{MappingId, ProcessId, Source};

/// Beyond this many former owners of one frame, the lines of the oldest become unknown.
const MAX_GHOSTS: usize = 8;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub owner: Owner,
    possible: i32,
    certain: i32,
    /// It got the frame from `fork` while another had it, so it cannot write without a copy.
    is_heir: bool,
}

impl Holder {
    fn lone(owner: Owner) -> Self {
        Self { owner, possible: 1, certain: 1, is_heir: false }
    }

    /// Two possible holds are an unmap and a map of the same page, and either way it is held.
    pub fn is_sure(&self) -> bool {
        self.certain > 0 || self.possible > 1
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Buffer {
    lines: u64,
    /// The streaming buffer's lines that the device owns now.
    lent: u64,
    device: u32,
    direction: DmaDirection,
    is_coherent: bool,
}

/// What few frames need.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Detail {
    /// How many entries the frame has in `Frames::crowd`.
    holders: u32,
    /// Former owners, with the lines that have not crossed the bus since they left.
    pub ghosts: SmallVec<[(Owner, u64); 1]>,
    pub forgotten: u64,
    /// Owners to come, each with the cycle of its mapping.
    next: SmallVec<[(u64, Owner); 1]>,
    buffers: Vec<Buffer>,
}

impl Detail {
    pub fn next_owner(&self) -> Option<Owner> {
        self.next.iter().min_by_key(|(cycle, _)| cycle).map(|&(_, owner)| owner)
    }

    pub fn haunted_lines(&self) -> u64 {
        self.ghosts.iter().fold(self.forgotten, |all, (_, lines)| all | lines)
    }

    /// The lines that every device treats as it does `line`.
    pub fn lines_like(&self, line: u64) -> u64 {
        let side = |lines: u64| if lines & line != 0 { lines } else { !lines };
        self.buffers
            .iter()
            .fold(u64::MAX, |all, buffer| all & side(buffer.lines) & side(buffer.lent))
    }

    pub fn source(&self, line: u64, op: Op) -> Source {
        let against =
            if op == Op::Read { DmaDirection::FromDevice } else { DmaDirection::ToDevice };
        let mut source = Source::Cpu;
        for buffer in self.buffers.iter().filter(|buffer| buffer.lines & line != 0) {
            if buffer.is_coherent {
                source = Source::CpuOrDevice;
            } else if buffer.lent & line != 0 && buffer.direction != against {
                return Source::Dma;
            }
        }
        source
    }

    fn haunt(&mut self, owner: Owner) {
        self.ghosts.retain(|(ghost, _)| !ghost.is_same_page(owner));
        if self.ghosts.len() == MAX_GHOSTS {
            self.forgotten |= self.ghosts.remove(0).1;
        }
        self.ghosts.push((owner, u64::MAX));
    }

    fn clean(&mut self, lines: u64) {
        self.forgotten &= !lines;
        self.ghosts.retain(|(_, dirty)| {
            *dirty &= !lines;
            *dirty != 0
        });
    }

    fn is_empty(&self) -> bool {
        self.holders == 0
            && self.haunted_lines() == 0
            && self.next.is_empty()
            && self.buffers.is_empty()
    }
}

/// What a step did to the page.
pub(super) enum Outcome {
    Nothing,
    Began,
    Ended { may_have_written: bool },
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Frames {
    pub table: Table,
    details: FxHashMap<u64, Detail>,
    /// The holders of frames without a lone owner, by frame, process and page.
    crowd: BTreeMap<(u64, ProcessId, u64), Holder>,
    pub writable: FxHashSet<MappingId>,
    pub purposes: RangeMap<KernelUse>,
    /// Whether writes are evictions, which outlive their owner.
    pub evicts: bool,
    /// The time of the last change.
    pub tick: u32,
}

impl Frames {
    /// A frame counts as reused for this many ticks.
    pub const REUSE_TICKS: u32 = 100;

    pub fn len(&self) -> usize {
        self.table.len() + self.details.len() + self.crowd.len() + self.purposes.len()
    }

    pub fn detail(&self, frame: u64, slot: &Slot) -> Option<&Detail> {
        slot.has_detail.then(|| self.details.get(&frame))?
    }

    /// All of the frame's holders, or those of one process.
    pub fn holders(
        &self,
        frame: u64,
        slot: &Slot,
        process: Option<ProcessId>,
    ) -> impl Iterator<Item = Holder> {
        let first = process.unwrap_or(ProcessId::from_index(0));
        let is_wanted = move |id| process.is_none_or(|process| process == id);
        let crowd =
            (slot.has_detail && slot.lone.is_none()).then(|| self.crowd.range((frame, first, 0)..));
        let crowd = (crowd.into_iter().flatten())
            .take_while(move |(key, _)| key.0 == frame && is_wanted(key.1))
            .map(|(_, &holder)| holder)
            .filter(|holder| holder.possible > 0);
        slot.lone
            .filter(|owner| is_wanted(owner.process))
            .map(Holder::lone)
            .into_iter()
            .chain(crowd)
    }

    pub fn may_write(&self, holder: &Holder) -> bool {
        match holder.owner.is_file() {
            true => self.writable.contains(&holder.owner.mapping),
            false => !holder.is_heir,
        }
    }

    pub fn hold(&mut self, frame: u64, owner: Owner, step: Step, noted: u64) -> Outcome {
        let slot = self.table.entry(frame, self.tick);
        match (step, slot.lone) {
            (Step::Map, None) if !slot.has_detail => {
                slot.lone = Some(owner);
                return Outcome::Began;
            }
            (Step::Unmap, Some(lone))
                if !self.evicts && !slot.has_detail && lone.is_same_page(owner) =>
            {
                self.table.remove(frame);
                return Outcome::Ended { may_have_written: false };
            }
            _ => {}
        }
        let outcome = self.hold_in_crowd(frame, owner, step, noted);
        self.tidy(frame);
        outcome
    }

    fn detail_mut(&mut self, frame: u64) -> &mut Detail {
        self.table.entry(frame, self.tick).has_detail = true;
        self.details.entry(frame).or_default()
    }

    fn hold_in_crowd(&mut self, frame: u64, owner: Owner, step: Step, noted: u64) -> Outcome {
        let key = |owner: Owner| (frame, owner.process, owner.page());
        let detail = self.detail_mut(frame);
        if step == Step::Prepare {
            detail.next.push((noted, owner));
            return Outcome::Nothing;
        } else if step == Step::Fresh {
            detail.next.retain(|next| *next != (noted, owner));
            detail.clean(u64::MAX);
        }
        let (possible, certain) = step.counts();
        let is_heir = possible > 0
            && step != Step::Fresh
            && self.holders(frame, &self.table.get(frame), None).next().is_some();
        let mut joined = 0;
        if let Some(lone) = self.table.entry(frame, self.tick).lone.take() {
            self.crowd.insert(key(lone), Holder::lone(lone));
            joined += 1;
        }
        let holder = self.crowd.entry(key(owner)).or_insert_with(|| {
            joined += 1;
            Holder { owner, possible: 0, certain: 0, is_heir }
        });
        let was_held = holder.possible > 0;
        if possible > 0 {
            (holder.owner, holder.is_heir) =
                (owner, if was_held { holder.is_heir } else { is_heir });
        }
        holder.possible = holder.possible.saturating_add(possible);
        holder.certain = holder.certain.saturating_add(certain);
        let holder = *holder;
        self.detail_mut(frame).holders += joined;
        if possible >= 0 || holder.possible > 0 {
            return if possible > 0 { Outcome::Began } else { Outcome::Nothing };
        }

        self.crowd.remove(&key(owner));
        let may_have_written = was_held && self.evicts && self.may_write(&holder);
        if self.evicts {
            self.table.entry(frame, self.tick).reused_until =
                self.tick.saturating_add(Self::REUSE_TICKS);
        }
        let detail = self.detail_mut(frame);
        detail.holders -= 1;
        if may_have_written {
            detail.haunt(holder.owner);
        }
        Outcome::Ended { may_have_written }
    }

    /// Puts the frame back into its simplest form.
    fn tidy(&mut self, frame: u64) {
        let Some(detail) = self.details.get_mut(&frame) else { return };
        let slot = self.table.entry(frame, self.tick);
        if detail.holders == 1
            && let Some((&key, holder)) =
                self.crowd.range_mut((frame, ProcessId::from_index(0), 0)..).next()
        {
            holder.is_heir = false;
            if (holder.possible, holder.certain) == (1, 1) {
                (slot.lone, detail.holders) = (Some(holder.owner), 0);
                self.crowd.remove(&key);
            }
        }
        if detail.is_empty() {
            slot.has_detail = false;
            self.details.remove(&frame);
        }
    }

    /// These lines have crossed the bus or been overwritten, so no former owner has them dirty.
    pub fn clean(&mut self, frame: u64, lines: u64) {
        if let Some(detail) = self.details.get_mut(&frame) {
            detail.clean(lines);
            if detail.is_empty() {
                self.tidy(frame);
            }
        }
    }

    pub fn free_table(&mut self, frame: u64) {
        if self.purposes.get(frame).is_some_and(|(used, _)| used == KernelUse::Kind(kernel::TABLES))
        {
            self.purposes.remove(frame..frame + 1, |_, _| {});
        }
    }

    pub fn dma(
        &mut self,
        action: DmaAction,
        device: u32,
        direction: DmaDirection,
        start: u64,
        end: u64,
    ) {
        let is_coherent = matches!(action, DmaAction::AllocCoherent | DmaAction::FreeCoherent);
        for frame in start >> PAGE_SHIFT..end.div_ceil(PAGE_SIZE) {
            let lines = lines::of_range(frame, start, end);
            let buffers = &mut self.detail_mut(frame).buffers;
            let is_it = |buffer: &Buffer| {
                (buffer.device, buffer.is_coherent) == (device, is_coherent)
                    && buffer.lines & lines != 0
            };
            match action {
                DmaAction::Map | DmaAction::AllocCoherent => {
                    // A buffer whose end was lost must not pile up.
                    buffers.truncate(u64::BITS as usize);
                    buffers
                        .insert(0, Buffer { lines, lent: lines, device, direction, is_coherent });
                }
                DmaAction::Unmap | DmaAction::FreeCoherent => {
                    let exact =
                        buffers.iter().position(|buffer| is_it(buffer) && buffer.lines == lines);
                    exact
                        .or_else(|| buffers.iter().position(is_it))
                        .map(|index| buffers.remove(index));
                }
                DmaAction::SyncForCpu | DmaAction::SyncForDevice => {
                    let lent = if action == DmaAction::SyncForDevice { lines } else { 0 };
                    for buffer in buffers.iter_mut().filter(|buffer| is_it(buffer)) {
                        buffer.lent = buffer.lent & !lines | lent;
                    }
                }
            }
            self.tidy(frame);
        }
    }
}
