//! The names of rows.

use super::catalogue::Catalogue;
use super::files::Place;
use super::group::{Group, Term};
use super::ids::{ProcessId, TermId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub name: String,
    pub pid: Option<u32>,
}

impl Label {
    pub const JOINT: &str = " | ";
    /// A saved report has only names, so this is how its readers know the tracer's rows.
    pub const TRACER: &str = "[tracer]";

    /// The name of a row by several keys.
    pub fn join(names: impl Iterator<Item = String>) -> String {
        Vec::from_iter(names).join(Self::JOINT)
    }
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
            Group::Source(process, _) | Group::Term { process, .. } => process,
            Group::Thread(thread) => Some(self.thread(thread).process),
            Group::Mapping(mapping) => self.mapping(mapping).process,
            Group::Object(object) => Some(self.object(object).process),
            Group::Cgroup(_)
            | Group::Program(_)
            | Group::SharedMapping(_)
            | Group::SharedSite(_)
            | Group::SomeSharedObject(_)
            | Group::Kernel(_)
            | Group::KernelVariable(_)
            | Group::Ambiguous
            | Group::Tracer
            | Group::Unknown => None,
        }
    }

    /// Of a row by several keys, one for each. Any other is its only part.
    pub fn parts(&self, group: Group) -> Vec<Group> {
        match group {
            Group::Term { term, .. } if let Term::Joined(parts) = &*self.terms.get(term) => {
                parts.clone()
            }
            _ => vec![group],
        }
    }

    /// Of a row by line or by symbol, if it stands for code in a file.
    pub fn place(&self, group: Group) -> Option<Place> {
        match group {
            Group::Term { term, .. } if let Term::Place(place) = &*self.terms.get(term) => {
                Some(place.clone())
            }
            _ => None,
        }
    }

    pub fn term_name(&self, term: TermId) -> String {
        match &*self.terms.get(term) {
            Term::Text(name) | Term::Place(Place { name, .. }) => name.clone(),
            Term::Joined(parts) => Label::join(parts.iter().map(|&part| self.label(part).name)),
        }
    }

    /// The row of several keys.
    pub(crate) fn join(&self, parts: Vec<Group>) -> Group {
        // After a fork, an object's process is not the one that uses it.
        let is_object = |part: &&Group| matches!(part, Group::Object(_));
        let mut telling =
            parts.iter().filter(|it| !is_object(it)).chain(parts.iter().filter(is_object));
        let process = telling.find_map(|&part| self.group_process(part));
        let is_unsure = parts.iter().any(|part| part.is_unsure());
        Group::Term { process, is_unsure, term: self.terms.id(Term::Joined(parts)) }
    }

    pub fn label(&self, group: Group) -> Label {
        let name = match group {
            Group::Process(process) => self.process(process).name.clone(),
            Group::Thread(thread) => {
                let thread = self.thread(thread);
                format!("{} (thread {})", thread.name, thread.tid)
            }
            Group::Program(program) => self.programs[program.index()].clone(),
            Group::KernelVariable(variable) => self.kernel_variables.name(variable),
            Group::Mapping(mapping) | Group::SharedMapping(mapping) | Group::Kernel(mapping) => {
                self.mapping(mapping).name.clone()
            }
            Group::Object(object) => self.object_name(object),
            Group::SomeSharedObject(site) if Self::is_title(self.site(site)) => {
                self.site_name(site)
            }
            Group::SomeObject(_, site) | Group::SomeSharedObject(site) => {
                format!("[objects from {}]", self.site_name(site))
            }
            Group::Site(_, site) | Group::SharedSite(site) => self.site_name(site),
            Group::Region(_, region) => self.region(region).into(),
            Group::Function(_, function) => self.function(function).into(),
            Group::Page(_, vaddr) => vaddr.to_string(),
            Group::Source(_, source) => source.name().into(),
            Group::Cgroup(cgroup) => self.cgroup(cgroup).into(),
            Group::Term { term, .. } => self.term_name(term),
            Group::Preparation(_) => "[preparation]".into(),
            Group::Evictions(_) => "[evictions]".into(),
            Group::Unsure(_) => "[one of several]".into(),
            Group::Outside(_) => "[none]".into(),
            Group::Ambiguous => "[ambiguous]".into(),
            Group::Tracer => Label::TRACER.into(),
            Group::Unknown => "[unknown]".into(),
        };
        Label { name, pid: self.group_process(group).map(|process| self.process(process).pid) }
    }
}
