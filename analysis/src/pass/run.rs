//! What an analysis starts from, and what it needs to put its counts into words.

use hmtt_annotate::{Catalogue, Group, Keys, ThreadId, Trace, Trust};

use super::columns::Row;
use super::numbering::{Grouping, Numbering};
use super::process::Process;
use crate::findings::row;
use crate::{Cell, CountedTime, Error};

#[derive(Clone)]
pub(crate) struct Setting<'a> {
    pub trace: &'a Trace,
    pub grouping: Grouping,
    pub counted: CountedTime,
}

impl<'a> Setting<'a> {
    pub fn new(trace: &'a Trace, grouping: Grouping) -> Result<Self, Error> {
        Ok(Self { trace, grouping, counted: CountedTime::of(trace)? })
    }
}

/// A pass that is over.
pub(crate) struct Run<'a> {
    pub trace: &'a Trace,
    pub grouping: Grouping,
    pub counted: CountedTime,
    pub trust: Trust,
    numbering: Numbering,
}

impl<'a> Run<'a> {
    pub(super) fn new(setting: &Setting<'a>, trust: Trust, numbering: Numbering) -> Self {
        let Setting { trace, grouping, counted } = setting.clone();
        Self { trace, grouping, counted, trust, numbering }
    }

    pub fn key(&self) -> Keys {
        self.grouping.key()
    }

    pub fn catalogue(&self) -> &'a Catalogue {
        self.trace.catalogue()
    }

    pub fn group(&self, row: Row) -> Group {
        self.numbering.groups()[row.index()]
    }

    /// For the row in `Labels::object`.
    pub fn object_group(&self, row: Row) -> Group {
        self.numbering.object_groups()[row.index()]
    }

    /// The columns `process` and `pid`.
    pub fn process_cells(&self, process: Process) -> Vec<Cell> {
        match (process.id().map(|id| self.catalogue().process(id)), process) {
            (Some(known), _) => row![known.name.as_str(), Cell::id(known.pid)],
            (None, Process::KERNEL) => row!["[kernel]", Cell::None],
            (None, Process::AMBIGUOUS) => row!["[ambiguous]", Cell::None],
            (None, _) => row!["[unknown]", Cell::None],
        }
    }

    /// The group's name, and then the columns `process` and `pid`.
    pub fn group_cells(&self, group: Group) -> Vec<Cell> {
        let process = match group {
            Group::Cgroup(_) => row![Cell::None, Cell::None],
            _ => self.process_cells(Process::of_group(group, self.catalogue())),
        };
        [row![self.catalogue().label(group).name], process].concat()
    }

    /// Whether the row is a traced program's own, and so may get advice.
    pub fn is_programs(&self, row: Row) -> bool {
        let (group, catalogue) = (self.group(row), self.catalogue());
        let is_others = |part: &Group| {
            use Group::*;
            part.is_unsure()
                || matches!(part, Kernel(_) | KernelVariable(_) | Preparation(_) | Tracer)
        };
        !catalogue.parts(group).iter().any(is_others)
    }

    /// The row in one cell.
    pub fn label(&self, row: Row) -> String {
        let label = self.catalogue().label(self.group(row));
        match label.pid {
            Some(pid) => format!("{} (pid {pid})", label.name),
            None => label.name,
        }
    }

    pub fn thread_label(&self, thread: ThreadId) -> String {
        let thread = self.catalogue().thread(thread);
        format!("{} ({})", thread.name, thread.tid)
    }

    pub fn lacks(&self, what: &'static str, remedy: &'static str) -> Error {
        Error::lacks(self.trace, what, remedy)
    }

    pub fn require_accesses(&self, count: u64) -> Result<u64, Error> {
        let remedy = match self.trust.left_out {
            Some(left_out) if left_out.reads + left_out.writes > 0 => {
                "--region keeps only the reads of a thread that is known to be in the region; \
                 --during keeps every access of its time"
            }
            _ if self.trace.capture().bus_blocks().is_empty() => {
                "`hmtt run` records them, and so does `hmtt receive` with a card"
            }
            _ => "`hmtt report` shows whose accesses `hmtt run` or the card recorded",
        };
        (count > 0).then_some(count).ok_or_else(|| self.lacks("no bus accesses", remedy))
    }

    /// For a model that every access must pass through.
    pub fn require_every_access(&self, count: u64) -> Result<u64, Error> {
        if self.trust.sampled {
            let remedy = "this model needs every access, as `hmtt run` or a card records them";
            return Err(self.lacks("only samples", remedy));
        }
        self.require_accesses(count)
    }
}
