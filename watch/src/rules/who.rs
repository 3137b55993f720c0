//! One entry of a rule's `read` or `write` list.

use std::fmt;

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

impl Who {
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
                _ => Ok(pid(text).unwrap_or_else(|_| Self::Process(task_name(text)))),
            };
        };
        let name = name.trim();
        match kind.trim().to_lowercase().as_str() {
            _ if name.is_empty() => Err(format!("{text:?} lacks a name after the colon")),
            "process" => Ok(Self::Process(task_name(name))),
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
