//! What the guest tells the plugin of its kernel and its tracer, before the card is armed.

use std::ops::Range;

use serde::{Deserialize, Serialize};

const MAGIC: &[u8] = b"hmtt facts";

/// They lie at [`FACTS`](crate::FACTS).
#[derive(Serialize, Deserialize)]
pub struct GuestFacts {
    pub tracer_pid: u32,
    /// Physical.
    pub tracer_page_table: u64,
    /// In the tracer's address space.
    pub vdso: Range<u64>,
    /// Where in a task its process id lies, and its address space.
    pub task_tgid: u64,
    pub task_mm: u64,
    /// The kernel's function through which the hooks read their markers.
    pub marker_reader: Range<u64>,
    /// The addresses by which it reaches the window.
    pub marker_addresses: Range<u64>,
    pub hook_code: Vec<Range<u64>>,
    /// The addresses of functions, in order.
    pub landmarks: Vec<(u64, Landmark)>,
    pub milestones: Vec<(u64, Milestone)>,
    /// `None` if the kernel does not show it.
    pub layout: Option<KernelLayout>,
}

/// What it means that the kernel enters a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Landmark {
    /// Its arguments are the task that has run, and the one that will.
    Switch,
    /// The task ends, or runs another program.
    End,
    /// All until it returns is the tracer's work.
    Hook,
    /// All until it returns serves to reach the host's files.
    HostFiles,
}

/// The same for functions that only the truth needs. The comments name their first arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Milestone {
    /// A new anonymous page, and the area and the address that get it.
    GivesPage,
    /// A new task.
    StartsTask,
    /// An address space.
    EndsSpace,
}

/// What the truth reads of the kernel.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct KernelLayout {
    /// Addresses.
    pub kernel_table: u64,
    pub per_cpu_offsets: u64,
    /// Within a CPU's data: the task that it runs, and the one that the scheduler has chosen.
    pub current_task: u64,
    pub chosen_task: u64,
    /// The offsets of fields.
    pub task_mm: u64,
    pub task_pid: u64,
    pub task_tgid: u64,
    pub task_flags: u64,
    pub mm_owner: u64,
    pub mm_pgd: u64,
    pub mm_id: u64,
    pub area_mm: u64,
    pub page_mappings: u64,
    /// Of a `struct page`.
    pub page_size: u64,
    pub head_flag: u64,
    pub up_to_date_flag: u64,
}

impl GuestFacts {
    /// No encoding is longer.
    pub const ROOM: usize = 1 << 20;

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, MAGIC.to_vec()).expect("a vector takes anything")
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes.strip_prefix(MAGIC)?).ok()
    }
}
