//! The flags that `run` and `record` share: how much to learn about the inside of a program.

use clap::builder::BoolishValueParser;
use hmtt_sync_user::program::CounterSet;
use hmtt_sync_user::{Detail, ExactKind, Heap};

#[derive(clap::Args, Clone)]
pub struct DetailOptions {
    /// How to follow heap objects
    #[arg(long, value_enum, ignore_case = true, default_value_t = HeapName::Shim)]
    heap: HeapName,
    /// Take the callers of this function as the sites, as with xmalloc; may be repeated
    #[arg(long = "allocator", value_name = "NAME", value_delimiter = ',')]
    allocators: Vec<String>,
    /// Give these kinds of event a marker each, instead of placing them by the clock
    #[arg(long, value_name = "KINDS", value_enum, ignore_case = true, value_delimiter = ',')]
    exact: Vec<KindName>,
    /// Read these counters around each region, such as page-faults,task-clock
    #[arg(long, value_name = "LIST")]
    counters: Option<CounterSet>,
    /// Name the kernel's memory: files, slab caches, buffers and variables [default: on for a run that is not blind]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "on", hide_possible_values = true)]
    kernel_names: Option<bool>,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
enum HeapName {
    /// Preload a library, which also sees locks
    Shim,
    /// Probe the allocator from the kernel; for static and running programs
    Uprobes,
    Off,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
enum KindName {
    Heap,
    #[value(alias = "lock")]
    Locks,
    #[value(alias = "futexes")]
    Futex,
    #[value(alias = "function")]
    Functions,
    All,
}

impl DetailOptions {
    pub fn detail(&self) -> Detail {
        use ExactKind::{Functions, Futex, Locks};

        let kinds = |name: &KindName| match name {
            KindName::Heap => vec![ExactKind::Heap],
            KindName::Locks => vec![Locks],
            KindName::Futex => vec![Futex],
            KindName::Functions => vec![Functions],
            KindName::All => vec![ExactKind::Heap, Locks, Futex, Functions],
        };
        Detail {
            heap: match self.heap {
                HeapName::Shim => Heap::Shim,
                HeapName::Uprobes => Heap::Uprobes,
                HeapName::Off => Heap::Off,
            },
            allocators: self.allocators.clone(),
            exact: self.exact.iter().flat_map(kinds).collect(),
            counters: self.counters,
            kernel_names: self.kernel_names.unwrap_or(false),
        }
    }

    /// For a tracer whose work the trace does not show.
    pub fn hidden_detail(&self) -> Detail {
        Detail { kernel_names: self.kernel_names.unwrap_or(true), ..self.detail() }
    }
}
