//! How much to learn about the inside of a program, and the parts of the daemon that this takes.

use std::path::Path;

use hmtt_protocol::event::EventSink;
use hmtt_ring_abi::counter::CounterSet;
use serde::{Deserialize, Serialize};

use crate::error::cannot;
use crate::program::{self, Coverage, Programs, Settings, Symbolizer};
use crate::{Error, Options};

/// Travels to the guest of the virtual card, whose daemon it sets up.
#[derive(Clone, Serialize, Deserialize)]
pub struct Detail {
    pub heap: Heap,
    /// Functions whose callers are the sites, as with `xmalloc`.
    pub allocators: Vec<String>,
    /// The kinds of event that get a marker each.
    pub exact: Vec<ExactKind>,
    pub counters: Option<CounterSet>,
    pub kernel_names: bool,
}

/// How heap objects are followed.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Heap {
    Shim,
    Uprobes,
    Off,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExactKind {
    Heap,
    Locks,
    Futex,
    Functions,
}

impl Detail {
    /// On their way to `sink`, the events gain names, and word of the processes that the shim misses.
    pub fn completing(&self, sink: Box<dyn EventSink>) -> Symbolizer {
        let sink = Coverage::around(sink, self.heap == Heap::Shim);
        let names =
            Symbolizer::new(sink).with_allocators(&self.allocators, self.heap == Heap::Uprobes);
        if self.heap == Heap::Shim { names.expecting_libc() } else { names }
    }

    /// Adds the programs' own events to `options`. The shim and the socket go below `folder`, and
    /// `settings` gives what `self` does not.
    pub fn apply(
        &self,
        options: &mut Options,
        folder: &Path,
        settings: Settings,
    ) -> Result<(), Error> {
        let exact = |kind| self.exact.contains(&kind);
        options.heap_uprobes = self.heap == Heap::Uprobes;
        options.allocators.clone_from(&self.allocators);
        options.kernel_names = self.kernel_names;
        options.exact_heap = exact(ExactKind::Heap);
        options.exact_futexes = exact(ExactKind::Futex);
        let shim = (self.heap == Heap::Shim).then(|| program::install_shim(folder));
        let programs = Programs::listen(Settings {
            shim: shim.transpose().map_err(cannot("install the shim; try --heap off"))?,
            exact: program::Exact {
                heap: exact(ExactKind::Heap),
                locks: exact(ExactKind::Locks),
                functions: exact(ExactKind::Functions),
            },
            counters: self.counters.unwrap_or(settings.counters),
            socket_folder: Some(folder.into()),
            ..settings
        });
        options.sources.push(Box::new(programs.map_err(cannot("listen for programs"))?));
        Ok(())
    }
}
