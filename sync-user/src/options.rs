//! What to record, and how.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use hmtt_protocol::MarkerWindow;

use crate::Source;
use crate::program::Clients;

/// How often a cgroup's members are listed.
pub(crate) const CGROUP_PERIOD: Duration = Duration::from_millis(100);

/// Whom to follow. Children are always followed too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The commands given to [`crate::Recorder::spawn`].
    Spawned,
    Process(u32),
    /// A folder of the version 2 hierarchy, with the cgroups below it.
    Cgroup(PathBuf),
    System,
}

impl Target {
    /// Whom the daemon is to give rings.
    pub fn clients(&self) -> Clients {
        match self {
            Self::Spawned | Self::Process(_) => Clients::Followed(Duration::ZERO),
            Self::Cgroup(_) => Clients::Followed(3 * CGROUP_PERIOD),
            Self::System => Clients::WholeSystem,
        }
    }
}

/// The family of kernel hooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Fentry,
    Tracepoints,
}

/// The marker window, and how the hooks reach the half of it that belongs to CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub layout: MarkerWindow,
    /// Where the module has mapped the window. With `None` the hooks read it through the direct
    /// map, which is cached: only the virtual card shows such markers.
    pub kernel_address: Option<u64>,
}

pub struct Options {
    pub target: Target,
    /// `None` takes the best tier that the kernel allows.
    pub tier: Option<Tier>,
    /// `None` writes no markers.
    pub window: Option<Window>,
    pub futexes: bool,
    pub dma: bool,
    /// Only with a window, since only a card sees the kernel's traffic. Hooks that were loaded with it may be
    /// attached without.
    pub kernel_names: bool,
    pub heap_uprobes: bool,
    /// The command that will be spawned, so that its allocator is probed before it starts.
    pub program: Option<OsString>,
    /// Its arguments, which may name the programs that it starts.
    pub arguments: Vec<OsString>,
    /// Functions whose callers the heap probes take as the sites.
    pub allocators: Vec<String>,
    pub exact_futexes: bool,
    pub exact_heap: bool,
    /// Bytes in the ring between the hooks and the daemon, rounded up to a power of two.
    pub ring_size: u64,
    /// How often the daemon writes a clock marker and delivers events.
    pub period: Duration,
    /// Events that do not come from the hooks.
    pub sources: Vec<Box<dyn Source>>,
}

impl Options {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            tier: None,
            window: None,
            futexes: true,
            dma: true,
            kernel_names: false,
            heap_uprobes: false,
            program: None,
            arguments: Vec::new(),
            allocators: Vec::new(),
            exact_futexes: false,
            exact_heap: false,
            ring_size: 16 << 20,
            period: Duration::from_millis(20),
            sources: Vec::new(),
        }
    }
}

impl Tier {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fentry => "fentry",
            Self::Tracepoints => "tracepoints",
        }
    }
}
