//! One entry of a rule's `read` or `write` list.

use std::fmt;

use hmtt_annotate::{Actor, Catalogue, Party};

/// The kernel keeps this many bytes of a process's or thread's name.
const NAME_BYTES: usize = 15;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Who {
    Anyone,
    /// The process in which the rule found the memory, and not its children.
    Owner,
    Kernel,
    Device,
    Process(String),
    Pid(u32),
    Thread(String),
    Region(String),
    Function(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Answer {
    No,
    Maybe,
    Yes,
}

impl Answer {
    /// `known` is the answer, where the actor has the field that is asked about.
    fn of(known: Option<bool>, is_unsure: bool) -> Self {
        match known {
            Some(true) => Self::Yes,
            None if is_unsure => Self::Maybe,
            _ => Self::No,
        }
    }
}

impl Who {
    pub fn process(name: &str) -> Self {
        Self::Process(task_name(name))
    }

    /// Words of ours are read in any letter case; names are the program's, and kept as they are.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let pid = |number: &str| number.parse().map(Self::Pid);
        let Some((kind, name)) = text.split_once(':') else {
            return match text.to_lowercase().as_str() {
                "" => Err("a name is empty".into()),
                "anyone" => Ok(Self::Anyone),
                "owner" => Ok(Self::Owner),
                "kernel" => Ok(Self::Kernel),
                "device" => Ok(Self::Device),
                _ if text.contains([',', ';']) => Err(format!(
                    "{text:?} looks like several names: write a list, as in [\"one\", \"other\"], \
                     or put \"process:\" before a single name"
                )),
                _ => Ok(pid(text).unwrap_or_else(|_| Self::process(text))),
            };
        };
        let name = name.trim();
        match kind.trim().to_lowercase().as_str() {
            _ if name.is_empty() => Err(format!("{text:?} lacks a name after the colon")),
            "process" => Ok(Self::process(name)),
            "pid" => pid(name).map_err(|_| format!("{name:?} is not a process id")),
            "thread" => Ok(Self::Thread(task_name(name))),
            "region" => Ok(Self::Region(name.into())),
            "function" => Ok(Self::Function(name.into())),
            _ => Err(format!(
                "{text:?} starts with none of process:, pid:, thread:, region: and function:"
            )),
        }
    }

    /// Whether this depends on the moment of an access, which a write does not show.
    pub fn is_momentary(&self) -> bool {
        matches!(self, Self::Thread(_) | Self::Region(_) | Self::Function(_))
    }

    /// `is_owner` says whether the actor's process is one in which the rule found the memory.
    pub fn includes(&self, actor: &Actor, is_owner: bool, names: &Catalogue) -> Answer {
        let Actor { party, pid, process, thread, region, function, unsure, .. } = *actor;
        // The kernel was at work, and it is not known for whom.
        let is_pid_unsure = pid.is_none() && unsure.thread();
        let (known, is_unsure) = match self {
            Self::Anyone => (Some(true), false),
            _ if party == Party::Unknown => (None, true),
            Self::Owner => (pid.and(Some(is_owner)), is_pid_unsure),
            Self::Kernel => (Some(party == Party::Kernel), false),
            Self::Device => (Some(party == Party::Device), false),
            Self::Pid(wanted) => (pid.map(|pid| pid == *wanted), is_pid_unsure),
            Self::Process(name) => {
                (process.map(|id| names.process(id).name == *name), pid.is_some() || is_pid_unsure)
            }
            Self::Thread(name) => {
                (thread.map(|id| names.thread(id).name == *name), unsure.thread())
            }
            Self::Region(name) => (region.map(|id| names.region(id) == name), unsure.region()),
            Self::Function(name) => {
                (function.map(|id| names.function(id) == name), unsure.function())
            }
        };
        Answer::of(known, is_unsure)
    }

    pub fn is_process(&self, pid: u32, name: &str) -> bool {
        match self {
            Self::Process(wanted) => wanted == name,
            Self::Pid(wanted) => *wanted == pid,
            _ => false,
        }
    }
}

fn task_name(name: &str) -> String {
    name[..name.floor_char_boundary(NAME_BYTES)].into()
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anyone => f.write_str("anyone"),
            Self::Owner => f.write_str("owner"),
            Self::Kernel => f.write_str("kernel"),
            Self::Device => f.write_str("device"),
            Self::Process(name) => write!(f, "process:{name}"),
            Self::Pid(pid) => write!(f, "pid:{pid}"),
            Self::Thread(name) => write!(f, "thread:{name}"),
            Self::Region(name) => write!(f, "region:{name}"),
            Self::Function(name) => write!(f, "function:{name}"),
        }
    }
}
