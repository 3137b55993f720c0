//! A stretch of annotated trace, in columns.

use std::sync::atomic::{AtomicBool, Ordering};

use hmtt_capture::RecordDetails;
use hmtt_protocol::event::{Body, ProgramEvent};
use hmtt_protocol::{BusRecord, LINE_SIZE, VirtAddr};

use super::access::{Access, Candidate};
use super::actor::{self, Actor, Party};
use super::columns::candidates_at;
use super::details::DetailSlice;
use super::keys::{Key, Keys};
use super::owner::{Class, Owner};
use crate::compile::{MappedPage, Placed};
use crate::lines::page_start;
use crate::names::{Catalogue, Group, OwnerId, ProcessId, Source, VariableId};
use crate::replay::{ObjectAnswer, View};

/// The records of the next batch, for a consumer that cares who made only a few.
///
/// Unless it is requested, that batch is not handed out. Its accesses then move the view on as any
/// others do, and count as unknown if no filter but those of time is set.
#[derive(Clone, Copy)]
pub struct Preview<'a> {
    pub records: &'a [BusRecord],
    pub(super) is_requested: &'a AtomicBool,
}

impl Preview<'_> {
    pub fn request(&self) {
        self.is_requested.store(true, Ordering::Relaxed);
    }
}

/// Either an event, a preview, or up to 1,024 consecutive accesses during which nothing changes.
/// Markers are not accesses. The columns have an item for each record, at the same position.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub records: &'a [BusRecord],
    /// How many stored bus records come before the first of these.
    pub first: u64,
    pub owners: &'a [OwnerId],
    /// Meaningful where [`Owner::has_address`].
    pub pages: &'a [VirtAddr],
    /// They name no object without [`Needs::objects`](crate::Needs).
    pub objects: &'a [ObjectAnswer],
    /// Which pass the filters. The others are there for models to see.
    pub selected: &'a [bool],
    pub events: &'a [Placed],
    pub preview: Option<Preview<'a>>,
    pub view: View<'a>,
    pub catalogue: &'a Catalogue,
    pub(super) known_owners: &'a [Owner],
    pub(super) candidates: &'a [(usize, MappedPage)],
    /// The positions of the accesses to frames that hold variables of the kernel.
    pub(super) with_variables: &'a [usize],
    pub(super) are_events_selected: bool,
    pub(super) details: DetailSlice<'a>,
}

impl<'a> Batch<'a> {
    #[inline(always)]
    pub fn owner(&self, id: OwnerId) -> &'a Owner {
        &self.known_owners[id.index()]
    }

    #[inline(always)]
    pub fn access(&self, position: usize) -> Access {
        let (record, owner) = (self.records[position], self.owner(self.owners[position]));
        let line = VirtAddr(self.pages[position].0 | record.address().page_offset());
        Access {
            index: self.first + position as u64,
            selected: self.selected[position],
            vaddr: owner.has_address().then_some(line),
            ..Access::new(record, owner, self.objects[position], &self.view.0.activity)
        }
    }

    /// What the source knew of the access, as far as the pass's [`Needs`](crate::Needs) asked.
    #[inline]
    pub fn details(&self, position: usize) -> RecordDetails {
        let stored = self.details.all(position);
        let instruction = stored.instruction.or_else(|| self.instruction(position));
        RecordDetails { instruction, in_kernel: self.is_in_kernel(position), ..stored }
    }

    #[inline(always)]
    pub fn bytes_used(&self, position: usize) -> Option<u8> {
        self.details.bytes_used(position)
    }

    /// The first that was touched in the line. Known if the pass needs objects, and the capture has details.
    #[inline(always)]
    pub fn byte(&self, position: usize) -> Option<u8> {
        self.details.byte(position)
    }

    /// Those that pass the filters.
    #[inline(always)]
    pub fn accesses(&self) -> impl Iterator<Item = Access> + use<'a> {
        let this = *self;
        (0..self.records.len()).filter(move |&at| this.selected[at]).map(move |at| this.access(at))
    }

    #[inline(always)]
    pub fn every_access(&self) -> impl Iterator<Item = Access> + use<'a> {
        let this = *self;
        (0..self.records.len()).map(move |position| this.access(position))
    }

    /// None unless the access is ambiguous, or its address is unsure.
    pub fn candidates(&self, access: &Access) -> impl Iterator<Item = Candidate> + Clone + use<'a> {
        let (position, offset) = (access.index - self.first, access.paddr().page_offset());
        candidates_at(self.candidates, position as usize).map(move |page| Candidate {
            process: page.process,
            vaddr: VirtAddr(page.vaddr().0 | offset),
            mapping: page.mapping,
        })
    }

    /// For the class `Kernel`, its row by object.
    pub fn kernel_row(&self, position: usize) -> Option<Group> {
        let owner = self.owner(self.owners[position]);
        let variable = owner.has_variables.then(|| self.kernel_variable(position)).flatten();
        let name = owner.kernel_name.or(owner.mapping).filter(|_| owner.class == Class::Kernel);
        variable.map(Group::KernelVariable).or(name.map(Group::Kernel))
    }

    /// The one that has the byte, or without details the whole line.
    pub(super) fn kernel_variable(&self, position: usize) -> Option<VariableId> {
        let line = self.records[position].address().0;
        let byte = self.details.byte(position).map(|byte| line + u64::from(byte));
        self.catalogue
            .kernel_variables
            .holding(byte.map_or(line..line + LINE_SIZE, |at| at..at + 1))
    }

    /// 0 unless the pass needs stalls or measures, and the capture has them.
    #[inline(always)]
    pub fn stall_ns(&self, position: usize) -> u32 {
        self.details.stall(position).unwrap_or(0)
    }

    /// Known if the pass needs stalls or code, and the capture has details.
    #[inline(always)]
    pub fn kind(&self, position: usize) -> Option<hmtt_capture::AccessKind> {
        self.details.kind(position)
    }

    fn each_actor(&self, position: usize, found: impl FnMut(Actor)) {
        let access = self.access(position);
        let owners =
            access.process.into_iter().chain(self.candidates(&access).map(|it| it.process));
        let in_kernel = self.is_in_kernel(position) == Some(true);
        actor::each((&access, in_kernel), owners, (self.view, self.catalogue), found);
    }

    /// Who made the access: what all who could have made it have in common.
    pub fn actor(&self, position: usize) -> Actor {
        let mut common: Option<Actor> = None;
        self.each_actor(position, |actor| common = Some(common.map_or(actor, |it| it.or(actor))));
        common.unwrap_or(Actor::new(Party::Unknown))
    }

    /// Replaces `actors` with all who could have made the access, which is at least one.
    pub fn actors(&self, position: usize, actors: &mut Vec<Actor>) {
        actors.clear();
        self.each_actor(position, |actor| actors.push(actor));
        actors.dedup();
    }

    /// The processes that have a thread in the region, once for each such thread.
    pub fn processes_in(&self, region: &str) -> impl Iterator<Item = ProcessId> {
        let nests = self.view.0.activity.nests();
        nests.filter(move |(_, nest)| self.catalogue.is_within(*nest, region)).map(|it| it.0)
    }

    /// The row of the batch's event, which concerns the byte at `address`.
    pub fn group_of_event(
        &self,
        placed: &Placed,
        address: VirtAddr,
        keys: impl Into<Keys>,
    ) -> Group {
        let part = |&key: &Key| self.part_of_event(placed, address, key);
        match &*keys.into() {
            [key] => part(key),
            several => self.catalogue.join(several.iter().map(part).collect()),
        }
    }

    fn part_of_event(&self, placed: &Placed, address: VirtAddr, key: Key) -> Group {
        let Some(process) = placed.process else { return Group::Unknown };
        let (unsure, outside) = (Group::Unsure(process), Group::Outside(process));
        let mapping = || {
            let area = self.view.mapping_at(process, address);
            area.map_or(outside, |area| Group::Mapping(area.mapping))
        };
        match key {
            Key::Process => Group::Process(process),
            Key::Program => Group::Program(self.catalogue.process(process).program),
            Key::Cgroup => self.view.0.cgroups.of(process).map_or(Group::Unknown, Group::Cgroup),
            Key::Thread => placed.thread.map_or(unsure, Group::Thread),
            Key::Mapping => mapping(),
            Key::Page => Group::Page(process, VirtAddr(page_start(address.0))),
            Key::Source => Group::Source(Some(process), Source::Cpu),
            Key::Region => placed.nest.map_or(outside, |nest| {
                Group::Region(process, self.catalogue.nests[nest.index()].0)
            }),
            Key::Function => (placed.thread)
                .and_then(|thread| self.view.0.activity.function_of(process, thread))
                .map_or(outside, |function| Group::Function(process, function)),
            // All that an event knows of code is where a lock was taken.
            Key::Line | Key::Symbol => match placed.event.body {
                Body::Program(ProgramEvent::Lock { stack, .. }) => (self.catalogue.stack(stack))
                    .and_then(|stack| stack.site)
                    .map_or(outside, |site| Group::Site(process, site)),
                _ => outside,
            },
            Key::Object | Key::Site | Key::Field => {
                let answer = self.view.object_at(process, address);
                match (answer.object, answer.site) {
                    (Some(object), _) if key == Key::Object => Group::Object(object),
                    (_, Some(site)) if key == Key::Object => Group::SomeObject(process, site),
                    (_, Some(site)) => Group::Site(process, site),
                    _ if answer.is_unsure => unsure,
                    _ => mapping(),
                }
            }
        }
    }

    /// Whether the batch's event passes the filters.
    pub fn selects_event(&self, _: &Placed) -> bool {
        self.are_events_selected
    }
}
