//! Which program hooks what. All that differs between kernels, apart from offsets, is here.

use crate::Tier;

#[derive(Clone, Copy)]
pub enum Place {
    Tracepoint,
    /// The return of a function with these first parameters: see `KernelTypes::has_function`.
    Return(&'static str),
    /// The software counters of faults.
    FaultCounters,
}

pub struct Point {
    pub program: &'static str,
    pub name: &'static str,
    pub place: Place,
    /// What goes unseen if no point for it can be hooked. `None` if the tier needs this one.
    pub covers: Option<&'static str>,
}

const fn tracepoint(program: &'static str, name: &'static str) -> Point {
    Point { program, name, place: Place::Tracepoint, covers: None }
}

const fn after(program: &'static str, name: &'static str, parameters: &'static str) -> Point {
    Point { program, name, place: Place::Return(parameters), covers: None }
}

impl Point {
    const fn covers(self, what: &'static str) -> Self {
        Self { covers: Some(what), ..self }
    }
}

/// Attached last, since they start to follow address spaces.
pub const PROCESSES: &[Point] = &[
    tracepoint("torn_down", "exit_mmap"),
    tracepoint("exited", "sched_process_exit"),
    tracepoint("switched", "sched_switch"),
    tracepoint("renamed", "task_rename"),
    tracepoint("cloned", "task_newtask"),
];

pub const PAGE_CACHE: &[Point] = &[
    tracepoint("uncached", "mm_filemap_delete_from_page_cache"),
    tracepoint("cached", "mm_filemap_add_to_page_cache"),
];

#[rustfmt::skip]
const FENTRY: &[Point] = &[
    after("faulted", "handle_mm_fault", "vm_area_struct n n"),
    after("unmapped", "unmap_page_range", "mmu_gather vm_area_struct n n"),
    after("tables_freed", "free_pgd_range", "mmu_gather n n"),
    after("moved", "move_page_tables", "vm_area_struct n vm_area_struct n n"),
    after("reclaimed", "try_to_unmap_one", "folio vm_area_struct n"),
    after("protected", "vma_set_page_prot", "vm_area_struct")
        .covers("pages that a driver maps"),
    after("unmapped_huge", "__unmap_hugepage_range", "mmu_gather vm_area_struct n n")
        .covers("the unmapping of hugetlb pages"),
    after("migrated", "remove_migration_pte", "folio vm_area_struct n")
        .covers("migration and compaction"),
    after("split", "__split_huge_pmd", "vm_area_struct _ n")
        .covers("the splitting of huge pages"),
    after("flushed", "flush_tlb_mm_range", "mm_struct n n")
        .covers("page tables that a collapse frees"),
    after("collapsed", "collapse_huge_page", "mm_struct n")
        .covers("the collapse into huge pages"),
    after("collapsed_file", "collapse_pte_mapped_thp", "mm_struct n")
        .covers("the collapse of files into huge pages"),
    after("merged", "try_to_merge_one_page", "vm_area_struct page")
        .covers("the merging of equal pages"),
    after("replaced", "__replace_page", "vm_area_struct n")
        .covers("pages that a uprobe copies"),
    after("swapped_off", "unuse_pte_range", "vm_area_struct _ n n")
        .covers("swapoff"),
    after("user_filled", "mfill_atomic_install_pte", "_ vm_area_struct n")
        .covers("pages that userfaultfd fills"),
    after("user_copied", "mcopy_atomic", "mm_struct n n n")
        .covers("pages that userfaultfd fills"),
    // Kernels before 6.8 cannot do that, so nothing goes unseen.
    after("user_moved", "move_pages", "userfaultfd_ctx n n n").covers(""),
];

const TRACEPOINTS: &[Point] = &[
    Point { program: "fault_counted", name: "faults", place: Place::FaultCounters, covers: None },
    tracepoint("call_returned", "sys_exit"),
    tracepoint("size_changed", "rss_stat"),
    tracepoint("batch_migrated", "mm_migrate_pages").covers("migration and compaction"),
    tracepoint("collapse_tried", "mm_collapse_huge_page").covers("the collapse into huge pages"),
    tracepoint("merge_tried", "ksm_merge_with_ksm_page").covers("the merging of equal pages"),
    tracepoint("merged_page_gone", "ksm_remove_ksm_page").covers("the undoing of merges"),
];

impl Tier {
    pub(super) fn points(self) -> &'static [Point] {
        match self {
            Self::Fentry => FENTRY,
            Self::Tracepoints => TRACEPOINTS,
        }
    }

    pub(super) fn blind_spots(self) -> &'static [&'static str] {
        match self {
            Self::Fentry => &[],
            Self::Tracepoints => &[
                "Reclaim, migration, collapse, merging, truncation and changes by other processes \
                 are found by a sweep some milliseconds later.",
                "A page that the kernel copies on write without a fault (direct I/O, ptrace, \
                 uprobes) is not seen until the next sweep of its process.",
            ],
        }
    }
}
