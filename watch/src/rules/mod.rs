//! What to watch for: the rules, and the detectors' limits.

mod file;
mod symbol;
mod who;

use std::path::Path;
use std::time::Duration;

use hmtt_annotate::Catalogue;
use hmtt_protocol::event::StackFrame;
use hmtt_protocol::{Op, PhysAddr, VirtAddr};

pub(crate) use symbol::Symbol;
pub(crate) use who::Who;

use crate::Error;

const LARGEST_FILE: u64 = 1 << 20;

/// The contents of a rules file. The default is that of an empty one: the API's sensitive ranges
/// are their owners' alone, and every detector is on.
#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    pub(crate) rules: Vec<Rule>,
    /// For how long, in the trace's time, an alert silences its repeats.
    pub(crate) repeat_after: Duration,
    pub(crate) reload: Option<Limit>,
    /// Activations of a row in a refresh window.
    pub(crate) hammer: Option<u32>,
    /// For how long after its unmap a DMA buffer is watched.
    pub(crate) late_dma: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limit {
    pub count: u32,
    pub window: Duration,
}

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

impl Rules {
    const RELOAD: Limit = Limit { count: 1000, window: Duration::from_millis(10) };
    const HAMMER: u32 = 20_000;
    const LATE_DMA: Duration = Duration::from_millis(100);

    /// A symbol's `file` is found from the folder of `path`.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let text = hmtt_files::read_text(path, LARGEST_FILE)
            .map_err(|cause| Error::File { path: path.into(), cause })?;
        file::parse(&text, path.parent().unwrap_or(Path::new(""))).map_err(|problem| {
            let before = text.get(..problem.at).unwrap_or(&text);
            let line = 1 + before.matches('\n').count();
            Error::Rules { path: path.into(), line, cause: problem.cause }
        })
    }

    /// The executables and libraries that the rules name.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.rules.iter().filter_map(|rule| match &rule.memory {
            Memory::Symbol(symbol) => Some(symbol.path.as_path()),
            _ => None,
        })
    }

    /// One line for each rule and detector, saying how it was understood.
    pub fn describe(&self) -> Vec<String> {
        let detectors = [
            self.reload.map(|Limit { count, window }| {
                format!("reload: {count} reads of one line in {window:?}")
            }),
            self.hammer
                .map(|count| format!("hammer: {count} activations of one row in a refresh window")),
            self.late_dma.map(|window| {
                format!("late_dma: unexplained writes within {window:?} of a buffer's unmap")
            }),
            Some(format!("an alert is repeated after {:?}", self.repeat_after)),
        ];
        self.rules.iter().map(Rule::describe).chain(detectors.into_iter().flatten()).collect()
    }
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            rules: Vec::new(),
            repeat_after: Duration::from_secs(1),
            reload: Some(Self::RELOAD),
            hammer: Some(Self::HAMMER),
            late_dma: Some(Self::LATE_DMA),
        }
    }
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

    pub fn allowed(&self, op: Op) -> &[Who] {
        match op {
            Op::Read => &self.read,
            Op::Write => &self.write,
        }
    }

    fn describe(&self) -> String {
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
