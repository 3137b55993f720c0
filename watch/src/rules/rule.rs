//! One rule: some memory, and who may read and write it.

use std::path::Path;

use hmtt_annotate::{Catalogue, Process};
use hmtt_protocol::event::StackFrame;
use hmtt_protocol::{Op, PhysAddr, VirtAddr};

use super::symbol::Symbol;
use super::who::Who;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rule {
    pub name: String,
    pub memory: Memory,
    /// The process in which to look for `memory`; with `None`, every one.
    pub process: Option<Who>,
    pub read: Vec<Who>,
    pub write: Vec<Who>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Memory {
    Physical(PhysAddr, u64),
    Virtual(VirtAddr, u64),
    Symbol(Symbol),
    /// A range that the program has named.
    Object(String),
    /// Objects by where they are allocated: a function, or `file:line`.
    Site(String),
    Sensitive(String),
}

impl Memory {
    pub fn can_be_freed(&self) -> bool {
        matches!(self, Self::Object(_) | Self::Site(_) | Self::Sensitive(_))
    }

    pub fn is_site(&self, frame: &StackFrame) -> bool {
        let Self::Site(site) = self else { return false };
        let is_line =
            |((file, line), (wanted_file, wanted_line)): (&(String, u32), (&str, &str))| {
                Path::new(file).ends_with(wanted_file) && wanted_line.trim().parse() == Ok(*line)
            };
        frame.function.as_ref() == Some(site)
            || frame.source.as_ref().zip(site.rsplit_once(':')).is_some_and(is_line)
            || Catalogue::frame_name(frame) == *site
    }
}

impl Rule {
    /// The rule for a sensitive range that the file does not mention.
    pub fn for_sensitive(name: &str) -> Self {
        Self {
            name: name.into(),
            memory: Memory::Sensitive(name.into()),
            process: None,
            read: vec![Who::Owner],
            write: vec![Who::Owner],
        }
    }

    pub fn applies_in(&self, process: &Process) -> bool {
        self.process.as_ref().is_none_or(|who| who.is_process(process.pid, &process.name))
    }

    pub fn allowed(&self, op: Op) -> &[Who] {
        match op {
            Op::Read => &self.read,
            Op::Write => &self.write,
        }
    }

    pub fn describe(&self) -> String {
        let memory = match &self.memory {
            Memory::Physical(start, size) => format!("{size} bytes at physical {start}"),
            Memory::Virtual(start, size) => format!("{size} bytes at virtual {start}"),
            Memory::Symbol(symbol) => symbol.to_string(),
            Memory::Object(name) => format!("the object {name:?}"),
            Memory::Site(site) => format!("objects allocated at {site:?}"),
            Memory::Sensitive(name) => format!("the sensitive range {name:?}"),
        };
        let place = self.process.as_ref().map_or(String::new(), |who| format!(" in {who}"));
        let [read, write] = [&self.read, &self.write].map(|allowed| match allowed.as_slice() {
            [] => "nobody".into(),
            some => some.iter().map(Who::to_string).collect::<Vec<_>>().join(", "),
        });
        format!("rule {:?}: {memory}{place}; read by {read}; written by {write}", self.name)
    }
}
