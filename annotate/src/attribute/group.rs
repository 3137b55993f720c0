//! The rows that accesses fall into.

use std::fmt;
use std::str::FromStr;

use hmtt_protocol::{Op, VirtAddr};

use super::access::Access;
use super::owner::{Class, Source};
use crate::lines::page_start;
use crate::names::{
    Catalogue, CgroupId, FunctionId, MappingId, ObjectId, ProcessId, RegionId, SiteId, ThreadId,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Process,
    Thread,
    Mapping,
    Object,
    Site,
    Region,
    Function,
    Page,
    Source,
    Cgroup,
}

impl Key {
    pub const ALL: [Self; 10] = [
        Self::Process,
        Self::Thread,
        Self::Mapping,
        Self::Object,
        Self::Site,
        Self::Region,
        Self::Function,
        Self::Page,
        Self::Source,
        Self::Cgroup,
    ];

    pub fn needs_objects(self) -> bool {
        matches!(self, Self::Object | Self::Site)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Thread => "thread",
            Self::Mapping => "mapping",
            Self::Object => "object",
            Self::Site => "site",
            Self::Region => "region",
            Self::Function => "function",
            Self::Page => "page",
            Self::Source => "source",
            Self::Cgroup => "cgroup",
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let key = Self::ALL.into_iter().find(|key| key.name().eq_ignore_ascii_case(text.trim()));
        key.ok_or_else(|| format!("the keys are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// One row of a report. Every access has exactly one for each [`Key`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    Process(ProcessId),
    Thread(ThreadId),
    /// By object or site, what lies in no object is grouped by its mapping.
    Mapping(MappingId),
    Object(ObjectId),
    /// By object: one of several objects from this site.
    SomeObject(ProcessId, SiteId),
    Site(ProcessId, SiteId),
    Region(ProcessId, RegionId),
    Function(ProcessId, FunctionId),
    Page(ProcessId, VirtAddr),
    Source(Option<ProcessId>, Source),
    Cgroup(CgroupId),
    Preparation(ProcessId),
    /// Writes, which belong to no thread, region or function.
    Evictions(ProcessId),
    /// The process is known, and there are several answers for the key.
    Unsure(ProcessId),
    /// The process is known, and was in no region or function, or on no CPU.
    Outside(ProcessId),
    Kernel(MappingId),
    Ambiguous,
    Tracer,
    Unknown,
}

impl Group {
    /// Whether the row stands for several possible answers, or for none.
    pub fn is_unsure(self) -> bool {
        matches!(self, Self::SomeObject(..) | Self::Unsure(_) | Self::Ambiguous | Self::Unknown)
    }
}

impl Access {
    #[inline(always)]
    pub fn group(&self, key: Key) -> Group {
        match (self.class, self.process, self.mapping) {
            (Class::Attributed, Some(process), _) => self.within(process, key),
            (Class::Tracer, ..) => Group::Tracer,
            _ if key == Key::Source && self.source != Source::Cpu => {
                Group::Source(None, self.source)
            }
            (Class::Kernel, _, Some(kind)) => Group::Kernel(kind),
            (Class::Ambiguous, ..) if key == Key::Cgroup => {
                self.cgroup.map_or(Group::Ambiguous, Group::Cgroup)
            }
            (Class::Ambiguous, ..) => Group::Ambiguous,
            _ => Group::Unknown,
        }
    }

    #[inline(always)]
    fn within(&self, process: ProcessId, key: Key) -> Group {
        let unsure = Group::Unsure(process);
        let mapping = self.mapping.map_or(unsure, Group::Mapping);
        let of_the_moment = |known: Option<Group>, is_unsure: bool| match known {
            Some(group) => group,
            None if self.op() == Op::Write => Group::Evictions(process),
            None if is_unsure => unsure,
            None => Group::Outside(process),
        };
        match key {
            Key::Process => Group::Process(process),
            Key::Cgroup => self.cgroup.map_or(Group::Unknown, Group::Cgroup),
            Key::Mapping => mapping,
            Key::Page => {
                self.vaddr.map_or(unsure, |at| Group::Page(process, VirtAddr(page_start(at.0))))
            }
            Key::Source => Group::Source(Some(process), self.source),
            _ if self.source == Source::Preparation => Group::Preparation(process),
            Key::Object | Key::Site => match (self.object, self.site) {
                (Some(object), _) if key == Key::Object => Group::Object(object),
                (_, Some(site)) if key == Key::Object => Group::SomeObject(process, site),
                (_, Some(site)) => Group::Site(process, site),
                _ if self.unsure.object() => unsure,
                _ => mapping,
            },
            Key::Thread => of_the_moment(self.thread.map(Group::Thread), self.unsure.thread()),
            Key::Region => of_the_moment(
                self.region.map(|id| Group::Region(process, id)),
                self.unsure.region(),
            ),
            Key::Function => of_the_moment(
                self.function.map(|id| Group::Function(process, id)),
                self.unsure.function(),
            ),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub name: String,
    pub pid: Option<u32>,
}

impl Catalogue {
    pub fn group_process(&self, group: Group) -> Option<ProcessId> {
        match group {
            Group::Process(process)
            | Group::SomeObject(process, _)
            | Group::Site(process, _)
            | Group::Region(process, _)
            | Group::Function(process, _)
            | Group::Page(process, _)
            | Group::Preparation(process)
            | Group::Evictions(process)
            | Group::Unsure(process)
            | Group::Outside(process) => Some(process),
            Group::Source(process, _) => process,
            Group::Thread(thread) => Some(self.thread(thread).process),
            Group::Mapping(mapping) => self.mapping(mapping).process,
            Group::Object(object) => Some(self.object(object).process),
            Group::Cgroup(_)
            | Group::Kernel(_)
            | Group::Ambiguous
            | Group::Tracer
            | Group::Unknown => None,
        }
    }

    pub fn label(&self, group: Group) -> Label {
        let name = match group {
            Group::Process(process) => self.process(process).name.clone(),
            Group::Thread(thread) => {
                let thread = self.thread(thread);
                format!("{} (thread {})", thread.name, thread.tid)
            }
            Group::Mapping(mapping) | Group::Kernel(mapping) => self.mapping(mapping).name.clone(),
            Group::Object(object) => self.object_name(object),
            Group::SomeObject(_, site) => format!("[objects from {}]", self.site_name(site)),
            Group::Site(_, site) => self.site_name(site),
            Group::Region(_, region) => self.region(region).into(),
            Group::Function(_, function) => self.function(function).into(),
            Group::Page(_, vaddr) => vaddr.to_string(),
            Group::Source(_, source) => source.name().into(),
            Group::Cgroup(cgroup) => self.cgroup(cgroup).into(),
            Group::Preparation(_) => "[preparation]".into(),
            Group::Evictions(_) => "[evictions]".into(),
            Group::Unsure(_) => "[one of several]".into(),
            Group::Outside(_) => "[none]".into(),
            Group::Ambiguous => "[ambiguous]".into(),
            Group::Tracer => "[tracer]".into(),
            Group::Unknown => "[unknown]".into(),
        };
        Label { name, pid: self.group_process(group).map(|process| self.process(process).pid) }
    }
}
