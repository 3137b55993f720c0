//! What the plugin must know to read the guest kernel's structures.

/// Where the guest kernel notes what each CPU runs: two addresses, then offsets of fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelLayout {
    pub per_cpu_offsets: u64,
    pub current_task: u64,
    pub task_mm: u64,
    pub task_tgid: u64,
    pub mm_owner: u64,
    pub mm_pgd: u64,
    pub mm_id: u64,
}

impl KernelLayout {
    pub const fn to_words(self) -> [u64; 7] {
        let Self { per_cpu_offsets, current_task, task_mm, task_tgid, mm_owner, mm_pgd, mm_id } =
            self;
        [per_cpu_offsets, current_task, task_mm, task_tgid, mm_owner, mm_pgd, mm_id]
    }

    pub const fn from_words(words: [u64; 7]) -> Self {
        let [per_cpu_offsets, current_task, task_mm, task_tgid, mm_owner, mm_pgd, mm_id] = words;
        Self { per_cpu_offsets, current_task, task_mm, task_tgid, mm_owner, mm_pgd, mm_id }
    }
}
