//! The flags that `run` and `record` share: how much to learn about the inside of a program.

use std::path::Path;

use anyhow::{Context, Result};
use hmtt_protocol::counter::CounterSet;
use hmtt_protocol::event::EventSink;
use hmtt_sync_user::Options;
use hmtt_sync_user::program::{self, Coverage, Programs, Settings, Symbolizer};
use serde::{Deserialize, Serialize};

#[derive(clap::Args, Clone, Serialize, Deserialize)]
pub struct Detail {
    /// How to follow heap objects
    #[arg(long, value_enum, ignore_case = true, default_value_t = Heap::Shim)]
    pub heap: Heap,
    /// Take the callers of this function as the sites, as with xmalloc; may be repeated
    #[arg(long = "allocator", value_name = "NAME", value_delimiter = ',')]
    allocators: Vec<String>,
    /// Give these kinds of event a marker each, instead of placing them by the clock
    #[arg(long, value_name = "KINDS", value_enum, ignore_case = true, value_delimiter = ',')]
    exact: Vec<Kind>,
    /// Read these counters around each region, such as page-faults,task-clock
    #[arg(long, value_name = "LIST")]
    counters: Option<CounterSet>,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Heap {
    /// Preload a library, which also sees locks
    Shim,
    /// Probe the allocator from the kernel; for static and running programs
    Uprobes,
    Off,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Kind {
    Heap,
    #[value(alias = "lock")]
    Locks,
    #[value(alias = "futexes")]
    Futex,
    #[value(alias = "function")]
    Functions,
    All,
}

impl Detail {
    /// On their way to `sink`, the events gain names, and word of the processes that the shim misses.
    pub fn completing(&self, sink: Box<dyn EventSink>) -> Symbolizer {
        let sink = Coverage::around(sink, self.heap == Heap::Shim);
        Symbolizer::new(sink).with_allocators(&self.allocators, self.heap == Heap::Uprobes)
    }

    /// Adds the programs' own events to `options`. The shim and the socket go below `folder`, and
    /// `settings` gives what the flags do not.
    pub fn apply(&self, options: &mut Options, folder: &Path, settings: Settings) -> Result<()> {
        let exact = |kind| self.exact.contains(&kind) || self.exact.contains(&Kind::All);
        options.heap_uprobes = self.heap == Heap::Uprobes;
        options.allocators.clone_from(&self.allocators);
        options.exact_heap = exact(Kind::Heap);
        options.exact_futexes = exact(Kind::Futex);
        let shim = (self.heap == Heap::Shim).then(|| program::install_shim(folder));
        let programs = Programs::listen(Settings {
            shim: shim.transpose().context("cannot install the shim; try --heap off")?,
            exact: program::Exact {
                heap: exact(Kind::Heap),
                locks: exact(Kind::Locks),
                functions: exact(Kind::Functions),
            },
            counters: self.counters.unwrap_or(settings.counters),
            socket_folder: Some(folder.into()),
            ..settings
        });
        options.sources.push(Box::new(programs.context("cannot listen for programs")?));
        Ok(())
    }
}
