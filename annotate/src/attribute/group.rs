//! The row of an access.

use hmtt_protocol::{Op, VirtAddr};

use super::access::Access;
use super::keys::Key;
use super::owner::Class;
use crate::lines::page_start;
use crate::names::{Group, ProcessId, Source};

impl Access {
    /// An access alone does not tell its line, its field or the kernel's variable: [`Rows`](crate::Rows) does.
    #[inline(always)]
    pub fn group(&self, key: Key) -> Group {
        match (self.class, self.process, self.mapping) {
            (Class::Attributed, Some(process), _) => self.within(process, key),
            (Class::Tracer, ..) => Group::Tracer,
            _ if key == Key::Source && self.source != Source::Cpu => {
                Group::Source(None, self.source)
            }
            (Class::Kernel, _, Some(kind)) => {
                Group::Kernel(self.kernel_name.filter(|_| key.needs_objects()).unwrap_or(kind))
            }
            (Class::Ambiguous, ..) => self.shared(key).unwrap_or(Group::Ambiguous),
            _ => Group::Unknown,
        }
    }

    /// The row that all candidates would have, but for their processes.
    fn shared(&self, key: Key) -> Option<Group> {
        let mapping = self.mapping.map(Group::SharedMapping);
        match key {
            Key::Cgroup => self.cgroup.map(Group::Cgroup),
            Key::Program => self.program.map(Group::Program),
            Key::Mapping => mapping,
            Key::Object | Key::Site | Key::Field => match (self.object, self.site) {
                (Some(object), _) if key == Key::Object => Some(Group::Object(object)),
                (_, Some(site)) if key == Key::Object => Some(Group::SomeSharedObject(site)),
                (_, Some(site)) => Some(Group::SharedSite(site)),
                _ => mapping.filter(|_| !self.unsure.object() && self.object.is_none()),
            },
            _ => None,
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
            Key::Program => self.program.map_or(Group::Unknown, Group::Program),
            Key::Mapping => mapping,
            Key::Page => {
                self.vaddr.map_or(unsure, |at| Group::Page(process, VirtAddr(page_start(at.0))))
            }
            Key::Line | Key::Symbol => Group::Unknown,
            Key::Source => Group::Source(Some(process), self.source),
            _ if self.source == Source::Preparation => Group::Preparation(process),
            Key::Object | Key::Site | Key::Field => match (self.object, self.site) {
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
