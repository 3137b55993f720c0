//! Names for the ids in accesses and events.

use std::fmt::{self, Write};
use std::ops::Range;
use std::sync::OnceLock;

use hmtt_protocol::event::{Member, NameId, Session, Shape, StackFrame, StackId, TypeIndex};
use hmtt_protocol::{Cycles, SpaceId, VirtAddr};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::files::{File, Files};
use super::group::Term;
use super::ids::{
    BuildId, CgroupId, FileId, FunctionId, MappingId, NestId, ObjectId, ProcessId, ProgramId,
    RegionId, SiteId, ThreadId,
};
use super::kernel_variables::KernelVariables;
use super::object_table::{Object, ObjectTable};
use super::terms::Terms;
use super::types::Types;
use super::unfollowed::{UnfollowedGroup, UnfollowedGroups};

const NO_STACK: &str = "[no stack]";

/// Complete once a [`Trace`](crate::Trace) is open. Under [`Live`](crate::Live) it
/// grows, and always covers what has been handed out.
#[derive(Default, Serialize, Deserialize)]
pub struct Catalogue {
    pub(crate) session: Option<Session>,
    pub(crate) notices: Vec<String>,
    pub(crate) unfollowed: UnfollowedGroups,
    pub(crate) processes: Vec<Process>,
    pub(crate) programs: Vec<String>,
    pub(crate) kernel_variables: KernelVariables,
    pub(crate) cgroups: Vec<String>,
    pub(crate) threads: Vec<Thread>,
    pub(crate) mappings: Vec<MappingInfo>,
    pub(crate) build_ids: Vec<Vec<u8>>,
    pub(crate) sites: Vec<StackFrame>,
    pub(crate) regions: Vec<String>,
    pub(crate) nests: Vec<(RegionId, Option<NestId>)>,
    pub(crate) functions: Vec<String>,
    pub(crate) stacks: FxHashMap<StackId, Stack>,
    pub(crate) names: FxHashMap<NameId, String>,
    pub(crate) devices: FxHashMap<u32, String>,
    pub(crate) files: Files,
    pub(crate) types: Types,
    /// By CPU, which process it ran from when on. Only where write-backs tell when they were stored.
    pub(crate) switches: Option<Vec<Vec<Switch>>>,
    /// When some of those were lost.
    pub(crate) lost_switches: Vec<Cycles>,
    /// By address space and thread id, in order.
    pub(crate) sampled: FxHashMap<(u32, u32), Vec<Sampled>>,
    /// The stacks that have outgrown their entries among the objects.
    pub(crate) grown: FxHashMap<ObjectId, Range<u64>>,
    #[serde(skip)]
    pub(crate) objects: ObjectTable,
    #[serde(skip)]
    pub(crate) terms: Terms<Term>,
    /// By name, the first mapping of a process, and the program. Only the compiler needs them.
    #[serde(skip)]
    first_mappings: FxHashMap<String, MappingId>,
    #[serde(skip)]
    program_ids: FxHashMap<String, ProgramId>,
    /// By site and instruction, the size of an element that has no type. A pass finds them.
    #[serde(skip)]
    pub(crate) strides: OnceLock<FxHashMap<(SiteId, u64), u64>>,
}

type Switch = (Cycles, Option<ProcessId>);

/// Who took the samples that name one thread id, from the record `since` on.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sampled {
    pub since: u64,
    pub process: ProcessId,
    pub thread: ThreadId,
    /// For addresses outside any known mapping.
    pub anonymous: MappingId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub space: SpaceId,
    pub pid: u32,
    pub parent: u32,
    pub name: String,
    pub program: ProgramId,
    pub tracer: bool,
    /// Some or all of its objects or locks are missing.
    pub is_unfollowed: bool,
    /// Each cgroup that it has been in, with the time at which it came there.
    pub(crate) cgroups: Vec<(Cycles, Option<CgroupId>)>,
}

impl Process {
    pub fn last_cgroup(&self) -> Option<CgroupId> {
        self.cgroups.last()?.1
    }

    pub(crate) fn cgroup_at(&self, cycle: Cycles) -> Option<CgroupId> {
        self.cgroups[..self.cgroups.partition_point(|(since, _)| *since <= cycle)].last()?.1
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    pub process: ProcessId,
    pub tid: u32,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappingInfo {
    /// `None` for the kernel's memory.
    pub process: Option<ProcessId>,
    pub name: String,
    /// The first of this name, in whichever process.
    pub first: MappingId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<StackFrame>,
    /// How many of the frames are the allocator's own.
    pub skip: usize,
    pub site: Option<SiteId>,
}

/// The kinds of kernel memory that every catalogue starts with.
pub(crate) mod kernel {
    use crate::names::ids::MappingId;

    pub const NAMES: [&str; 5] =
        ["[kernel other]", "[kernel text]", "[page tables]", "[page cache]", "[kernel data]"];
    pub const OTHER: MappingId = MappingId::from_index(0);
    pub const TEXT: MappingId = MappingId::from_index(1);
    pub const TABLES: MappingId = MappingId::from_index(2);
    pub const PAGE_CACHE: MappingId = MappingId::from_index(3);
    /// A sample has gone to an address of the kernel's.
    pub const DATA: MappingId = MappingId::from_index(4);
}

impl Catalogue {
    pub(crate) fn new(objects: ObjectTable) -> Self {
        let mut catalogue = Self { objects, ..Self::default() };
        kernel::NAMES.iter().for_each(|name| _ = catalogue.add_mapping(None, name));
        catalogue
    }

    /// The kernel has each name once.
    pub(crate) fn add_mapping(&mut self, process: Option<ProcessId>, name: &str) -> MappingId {
        let id = MappingId::from_index(self.mappings.len());
        let first = process.map_or(id, |_| *self.first_mappings.entry(name.into()).or_insert(id));
        self.mappings.push(MappingInfo { process, name: name.into(), first });
        id
    }

    pub(crate) fn program_named(&mut self, name: &str) -> ProgramId {
        *self.program_ids.entry(name.into()).or_insert_with(|| {
            self.programs.push(name.into());
            ProgramId::from_index(self.programs.len() - 1)
        })
    }

    pub(crate) fn notice(&mut self, text: &str) {
        const MAX_NOTICES: usize = 1000;
        if self.notices.len() < MAX_NOTICES && !self.notices.iter().any(|known| known == text) {
            self.notices.push(text.into());
        }
    }

    /// `None` for a classic trace.
    pub fn session(&self) -> Option<&Session> {
        self.session.as_ref()
    }

    /// What the daemon and the annotator want the reader to know.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    pub fn unfollowed(&self) -> &[UnfollowedGroup] {
        self.unfollowed.groups()
    }

    /// In the order of their ids.
    pub fn processes(&self) -> &[Process] {
        &self.processes
    }

    pub fn threads(&self) -> &[Thread] {
        &self.threads
    }

    #[inline]
    pub fn process(&self, id: ProcessId) -> &Process {
        &self.processes[id.index()]
    }

    #[inline]
    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.index()]
    }

    #[inline]
    pub fn mapping(&self, id: MappingId) -> &MappingInfo {
        &self.mappings[id.index()]
    }

    /// The path, as `/proc/PID/cgroup` spells it.
    pub fn cgroup(&self, id: CgroupId) -> &str {
        &self.cgroups[id.index()]
    }

    /// The path of the cgroup that the process was in last.
    pub fn last_cgroup(&self, process: ProcessId) -> Option<&str> {
        self.process(process).last_cgroup().map(|id| self.cgroup(id))
    }

    pub fn file(&self, id: FileId) -> &File {
        &self.files.list[id.index()]
    }

    /// Whether any object has a type.
    pub fn has_types(&self) -> bool {
        !self.types.elements.is_empty()
    }

    /// The name, size and members of the structure that a field lies in.
    pub fn structure(&self, index: TypeIndex) -> (&str, u64, &[Member]) {
        let own = &self.types.list[index as usize];
        match &own.shape {
            Shape::Members { name, members, .. } => (name, own.size, members),
            _ => ("", own.size, &[]),
        }
    }

    /// Why some lines or types are missing, a sentence each. They are among the notices too.
    pub fn flaws_of_files(&self) -> &[String] {
        &self.files.flaws
    }

    pub(crate) fn sampled(&self, who: (u32, u32), index: u64) -> Option<Sampled> {
        let all = self.sampled.get(&who)?;
        all[..all.partition_point(|it| it.since <= index)].last().copied()
    }

    /// `None` for the kernel alone, and where it is not known.
    pub(crate) fn note_switch(&mut self, cpu: u16, at: Cycles, process: Option<ProcessId>) {
        let Some(all) = &mut self.switches else { return };
        all.resize(all.len().max(usize::from(cpu) + 1), Vec::new());
        let own = &mut all[usize::from(cpu)];
        while own.pop_if(|last| last.0 >= at).is_some() {}
        own.extend(own.last().is_none_or(|last| last.1 != process).then_some((at, process)));
    }

    pub(crate) fn process_on(&self, cpu: u16, at: Cycles) -> Option<ProcessId> {
        let own = self.switches.as_ref()?.get(usize::from(cpu))?;
        own[..own.partition_point(|(since, _)| *since <= at)].last()?.1
    }

    /// The stretches, in order, in which no CPU ran a followed process. Only details tell of any.
    pub fn idle_stretches(&self) -> Vec<Range<Cycles>> {
        let mut changes = Vec::new();
        for own in self.switches.iter().flatten() {
            let is_busy = own.iter().map(|(_, process)| i32::from(process.is_some()));
            let was_busy = std::iter::once(0).chain(is_busy.clone());
            changes.extend(
                own.iter().zip(is_busy.zip(was_busy)).map(|(it, (is, was))| (it.0, is - was)),
            );
        }
        changes.sort_unstable();
        let mut busy = 0;
        let idle = changes.windows(2).filter(|pair| {
            busy += pair[0].1;
            busy == 0
        });
        // After a loss, any process may have run.
        let mut losses = self.lost_switches.clone();
        losses.sort_unstable();
        let losses_before = |time| losses.partition_point(|lost| *lost < time);
        let stretches = idle.map(|pair| pair[0].0..pair[1].0);
        stretches.filter(|it| losses_before(it.start) == losses_before(it.end)).collect()
    }

    /// Whether the object is a stack or a thread-local block.
    pub fn is_a_threads_own(&self, id: ObjectId) -> bool {
        self.object(id)
            .stack
            .and_then(|it| self.stack(it)?.site)
            .is_some_and(|it| self.is_of_a_thread(it))
    }

    /// Whether the site is `[stack]` or `[thread-local]`.
    pub(crate) fn is_of_a_thread(&self, site: SiteId) -> bool {
        let frame = self.site(site);
        Self::is_title(frame) && frame.function.as_ref().is_some_and(|name| name.starts_with('['))
    }

    /// Whether the frame is no call, but stands for a variable, a stack or a thread-local block.
    pub fn is_title(frame: &StackFrame) -> bool {
        frame.function.is_some()
            && frame.module.is_empty()
            && frame.address.0 == 0
            && frame.source.is_none()
    }

    pub fn build_id(&self, id: BuildId) -> &[u8] {
        &self.build_ids[id.index()]
    }

    /// Whether the nest is the region of this name, or lies within it.
    pub(crate) fn is_within(&self, nest: NestId, region: &str) -> bool {
        let outer = |id: &NestId| self.nests[id.index()].1;
        std::iter::successors(Some(nest), outer)
            .any(|id| self.region(self.nests[id.index()].0) == region)
    }

    /// # Panics
    /// For one that [`Live`](crate::Live) has been allowed to forget.
    pub fn object(&self, id: ObjectId) -> Object {
        let object =
            self.objects.get(id).expect("only objects that nobody refers to are forgotten");
        match object.name.and_then(|_| self.grown.get(&id)) {
            Some(range) => {
                Object { vaddr: VirtAddr(range.start), size: range.end - range.start, ..object }
            }
            None => object,
        }
    }

    pub fn object_count(&self) -> u64 {
        self.objects.len() as u64
    }

    /// The name that the program gave it, or else its type if that is known, its site, size and address.
    pub fn object_name(&self, id: ObjectId) -> String {
        let object = self.object(id);
        if let Some(name) = object.name {
            return self.name(name).into();
        }
        // Reports name millions, so each takes one allocation.
        let mut name = String::with_capacity(80);
        let stack = object.stack.map(|id| self.stack(id));
        if let Some(of) = stack.flatten().and_then(Stack::type_name) {
            name.extend([of, " from "]);
        }
        let _ = match stack.map(|stack| stack?.site) {
            Some(Some(site)) => write_frame(&mut name, self.site(site)),
            Some(None) => name.write_str(NO_STACK),
            None => name.write_str("object"),
        };
        let _ = write!(name, ", {} bytes at {}", object.size, object.vaddr);
        name
    }

    pub fn sites(&self) -> &[StackFrame] {
        &self.sites
    }

    pub fn site(&self, id: SiteId) -> &StackFrame {
        &self.sites[id.index()]
    }

    /// The same in every run of one binary.
    pub fn site_name(&self, id: SiteId) -> String {
        Self::frame_name(self.site(id))
    }

    pub fn region(&self, id: RegionId) -> &str {
        &self.regions[id.index()]
    }

    pub fn regions(&self) -> &[String] {
        &self.regions
    }

    pub fn function(&self, id: FunctionId) -> &str {
        &self.functions[id.index()]
    }

    pub fn stacks(&self) -> impl Iterator<Item = &Stack> {
        self.stacks.values()
    }

    pub fn stack(&self, id: StackId) -> Option<&Stack> {
        self.stacks.get(&id)
    }

    /// The name of the stack's site.
    pub fn stack_name(&self, id: StackId) -> String {
        let site = self.stack(id).and_then(|stack| stack.site);
        site.map_or_else(|| NO_STACK.into(), |site| self.site_name(site))
    }

    pub fn name(&self, id: NameId) -> &str {
        self.names.get(&id).map_or("[lost name]", String::as_str)
    }

    pub fn device(&self, device: u32) -> Option<&str> {
        self.devices.get(&device).map(String::as_str)
    }

    /// `main (walk.c:31)`, or as much of it as is known: `main (walk+0x11a9)`, `walk+0x11a9`.
    pub fn frame_name(frame: &StackFrame) -> String {
        fmt::from_fn(|out| write_frame(out, frame)).to_string()
    }
}

impl Stack {
    /// What a virtual machine has said that it allocates.
    fn type_name(&self) -> Option<&str> {
        let first = self.frames[..self.skip].first().filter(|it| Catalogue::is_title(it))?;
        first.function.as_deref()
    }
}

fn write_frame(out: &mut impl Write, frame: &StackFrame) -> fmt::Result {
    fn base(path: &str) -> &str {
        path.rsplit('/').next().unwrap_or(path)
    }
    match &frame.function {
        Some(title) if Catalogue::is_title(frame) => return out.write_str(title),
        Some(function) => write!(out, "{function} (")?,
        None => {}
    }
    match &frame.source {
        Some((file, line)) => write!(out, "{}:{line}", base(file))?,
        None if frame.module.is_empty() => write!(out, "{}", frame.address)?,
        None => write!(out, "{}+{:#x}", base(&frame.module), frame.file_offset)?,
    }
    out.write_str(if frame.function.is_some() { ")" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_after_a_lost_switch_is_no_sleep() {
        let mut catalogue = Catalogue { switches: Some(Vec::new()), ..Catalogue::default() };
        for at in (0..50).step_by(10) {
            catalogue.note_switch(0, Cycles(at), (at % 20 == 0).then(|| ProcessId::from_index(0)));
        }
        catalogue.lost_switches.push(Cycles(10));
        assert_eq!(catalogue.idle_stretches(), [Cycles(30)..Cycles(40)]);
    }
}
