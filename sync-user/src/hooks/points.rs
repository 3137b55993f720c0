//! Which program hooks what. All that differs between kernels, apart from offsets, is here, and the
//! kernel's BTF decides: its version is never asked.

use crate::Tier;

/// A tracepoint, a function or the counters of faults, as the type of the program says.
pub struct Point {
    pub program: &'static str,
    pub name: &'static str,
    /// What it must take, in the words of `KernelTypes::has_function`. Not checked if empty.
    pub parameters: &'static str,
}

/// What follows if no point can be hooked.
#[derive(Clone, Copy)]
pub enum Need {
    /// The hook's whole family is given up.
    Vital,
    /// This goes unseen.
    Covers(&'static str),
    /// The same, unless the kernel has none of the points: then it cannot do this either.
    IfPresent(&'static str),
}

/// One thing to be seen. Of its points, the first that the kernel has is taken.
pub struct Hook {
    pub need: Need,
    pub points: &'static [Point],
}

/// Hooks that work only together, in the order of attaching.
pub struct Family {
    pub covers: &'static str,
    pub hooks: &'static [Hook],
}

/// `hooks![need: "program" at "name"("parameters") | "program" at …; …]`
macro_rules! hooks {
    ($($need:expr => $($program:literal at $name:literal($($parameters:literal)?))|+;)*) => {
        &[$(Hook {
            need: $need,
            points: &[$(Point {
                program: $program,
                name: $name,
                parameters: concat!($($parameters)?),
            }),+],
        }),*]
    };
}

use Need::{Covers, IfPresent, Vital};

/// Attached last, since they start to follow address spaces.
pub const PROCESSES: &[Hook] = hooks![
    Vital => "torn_down" at "exit_mmap"();
    Vital => "exited" at "sched_process_exit"();
    Vital => "switched" at "sched_switch"();
    IfPresent("moves between cgroups")
        => "cgroup_changed" at "cgroup_attach_task"("cgroup _ task_struct");
    Vital => "renamed" at "task_rename"();
    Vital => "cloned" at "task_newtask"();
];

pub const PAGE_CACHE: &[Hook] = hooks![
    Vital => "uncached" at "mm_filemap_delete_from_page_cache"();
    Vital => "cached" at "mm_filemap_add_to_page_cache"();
];

/// Ends come before starts, and each hook before the second program that stands in for it.
pub const KERNEL_FRAMES: Family = Family {
    covers: "the frames that the kernel takes for itself",
    hooks: hooks![
        Vital => "pages_freed" at "mm_page_free"("page n");
        Vital => "pages_freed_again" at "mm_page_free"("page n");
        Vital => "pages_taken" at "mm_page_alloc"("page n n");
        Vital => "pages_taken_again" at "mm_page_alloc"("page n n");
        Covers("the kernel's stacks") => "stack_given" at "task_newtask"();
        Covers("the page cache of shared memory")
            => "cached_in_memory" at "shmem_add_to_page_cache"("folio address_space");
    ],
};

pub const SLAB_CACHES: Family = Family {
    covers: "which cache a new slab belongs to",
    hooks: hooks![
        Vital => "slab_grows" at "allocate_slab"("kmem_cache") | "slab_grows" at "new_slab"("kmem_cache");
    ],
};

const FENTRY: &[Hook] = hooks![
    Vital => "faulted" at "handle_mm_fault"("vm_area_struct n n");
    Vital => "unmapped" at "unmap_page_range"("mmu_gather vm_area_struct n n")
        | "unmapped" at "__zap_vma_range"("mmu_gather vm_area_struct n n");
    Vital => "tables_freed" at "free_pgd_range"("mmu_gather n n");
    Vital => "moved" at "move_page_tables"("vm_area_struct n vm_area_struct n n")
        | "moved_by_control" at "move_page_tables"("pagetable_move_control");
    Vital => "reclaimed" at "try_to_unmap_one"("folio vm_area_struct n");
    IfPresent("hugetlb pages with a memory error")
        => "poisoned" at "try_to_unmap_poisoned_hugetlb_one"("folio vm_area_struct n");
    Covers("pages that a driver maps") => "protected" at "vma_set_page_prot"("vm_area_struct");
    IfPresent("pages that the kernel maps for a driver")
        => "filled_for_driver" at "mmap_action_complete"("vm_area_struct mmap_action");
    Covers("the unmapping of hugetlb pages")
        => "unmapped_huge" at "__unmap_hugepage_range"("mmu_gather vm_area_struct n n");
    Covers("migration and compaction")
        => "migrated" at "remove_migration_pte"("folio vm_area_struct n");
    Covers("the splitting of huge pages") => "split" at "__split_huge_pmd"("vm_area_struct _ n");
    Covers("page tables that a collapse frees")
        => "flushed" at "flush_tlb_mm_range"("mm_struct n n");
    Covers("the collapse into huge pages") => "collapsed" at "collapse_huge_page"("mm_struct n");
    Covers("the collapse of files into huge pages")
        => "collapsed_file" at "try_collapse_pte_mapped_thp"("mm_struct n")
        | "collapsed_file" at "collapse_pte_mapped_thp"("mm_struct n");
    IfPresent("the huge page that `MADV_COLLAPSE` makes of a file")
        => "mapped_huge" at "set_huge_pmd"("vm_area_struct n");
    Covers("the merging of equal pages")
        => "merged" at "try_to_merge_one_page"("vm_area_struct page");
    Covers("pages that a uprobe copies") => "replaced" at "__replace_page"("vm_area_struct n")
        | "probe_written" at "uprobe_write"("arch_uprobe vm_area_struct n")
        | "probe_written" at "uprobe_write_opcode"("arch_uprobe vm_area_struct n");
    Covers("swapoff") => "swapped_off" at "unuse_pte_range"("vm_area_struct _ n n");
    Covers("pages that userfaultfd fills") => "user_served" at "userfaultfd_ioctl"("file n n");
];

const TRACEPOINTS: &[Hook] = hooks![
    Vital => "fault_counted" at "the counters of faults"();
    Vital => "call_returned" at "sys_exit"();
    Vital => "size_changed" at "rss_stat"();
    Vital => "switched_out" at "sched_switch"();
    Covers("migration and compaction") => "batch_migrated" at "mm_migrate_pages"();
    Covers("the collapse into huge pages") => "collapse_tried" at "mm_collapse_huge_page"();
    Covers("the merging of equal pages") => "merge_tried" at "ksm_merge_with_ksm_page"();
    Covers("the undoing of merges") => "merged_page_gone" at "ksm_remove_ksm_page"();
];

/// A wait's end is hooked before its start, so that none is left open.
pub const FUTEXES: Family = Family {
    covers: "futexes",
    hooks: hooks![
        Vital => "futex_exit" at "sys_exit"();
        Vital => "futex_waking" at "sched_waking"();
        Vital => "futex_enter" at "sys_enter"();
    ],
};

pub const THREAD_ENDS: Family = Family {
    covers: "the ends of threads, which the heap probes may not outlast",
    hooks: hooks![Vital => "heap_leaving" at "sys_enter"();],
};

pub const DRIVER_MARKS: Family = Family {
    covers: "the marks of drivers",
    hooks: hooks![Vital => "driver_mark" at "hmtt_mark"();],
};

const BEHIND_AN_IOMMU: Need = IfPresent("the larger transfers of NVMe disks behind an IOMMU");
const UNTRACED_PAGES: Need = IfPresent("pages that are allocated for a device");

/// Here too, ends come before starts.
pub const DMA: Family = Family {
    covers: "DMA",
    hooks: hooks![
        Vital => "dma_traced_unmap" at "dma_unmap_phys"("device n n n")
            | "dma_traced_unmap" at "dma_unmap_page"("device n n n")
            | "dma_called_unmap" at "dma_unmap_page_attrs"("device n n n");
        Vital => "dma_traced_unmap_list" at "dma_unmap_sg"("device scatterlist n n")
            | "dma_called_unmap_list" at "dma_unmap_sg_attrs"("device scatterlist n n");
        BEHIND_AN_IOMMU => "dma_unlinking" at "dma_iova_unlink"("device dma_iova_state n n n");
        BEHIND_AN_IOMMU => "dma_unlinking_all" at "dma_iova_destroy"("device dma_iova_state n n");
        Vital => "dma_traced_free" at "dma_free"("device _ n n")
            | "dma_called_free" at "dma_free_attrs"("device n _ n");
        UNTRACED_PAGES => "dma_traced_free" at "dma_free_pages"("device _ n n");
        Vital => "dma_traced_for_cpu" at "dma_sync_single_for_cpu"("device n n n")
            | "dma_called_for_cpu" at "dma_sync_single_for_cpu"("device n n n")
            | "dma_called_for_cpu" at "__dma_sync_single_for_cpu"("device n n n");
        Vital => "dma_traced_list_for_cpu" at "dma_sync_sg_for_cpu"("device scatterlist n n")
            | "dma_called_list_for_cpu" at "dma_sync_sg_for_cpu"("device scatterlist n n")
            | "dma_called_list_for_cpu" at "__dma_sync_sg_for_cpu"("device scatterlist n n");
        Vital => "dma_traced_for_device" at "dma_sync_single_for_device"("device n n n")
            | "dma_called_for_device" at "dma_sync_single_for_device"("device n n n")
            | "dma_called_for_device" at "__dma_sync_single_for_device"("device n n n");
        Vital => "dma_traced_list_for_device" at "dma_sync_sg_for_device"("device scatterlist n n")
            | "dma_called_list_for_device" at "dma_sync_sg_for_device"("device scatterlist n n")
            | "dma_called_list_for_device" at "__dma_sync_sg_for_device"("device scatterlist n n");
        Vital => "dma_traced_map" at "dma_map_phys"("device n n n n")
            | "dma_traced_map" at "dma_map_page"("device n n n n")
            | "dma_called_map" at "dma_map_page_attrs"("device page n n n n .");
        Vital => "dma_traced_map_list" at "dma_map_sg"("device scatterlist n n n")
            | "dma_called_map_list" at "__dma_map_sg_attrs"("device scatterlist n n n .");
        BEHIND_AN_IOMMU => "dma_linked" at "dma_iova_link"("device dma_iova_state n n n n n .");
        Vital => "dma_traced_alloc" at "dma_alloc"("device _ n n")
            | "dma_called_alloc" at "dma_alloc_attrs"("device n _ n n .");
        UNTRACED_PAGES => "dma_traced_alloc" at "dma_alloc_pages"("device _ n n");
    ],
};

/// A kernel with this function lets NVMe's driver leave out an unmap that has nothing to do.
pub const OMITS_UNMAPS: (&str, &str) = ("dma_need_unmap", "device");

/// The end of its request then ends a buffer.
pub const DISK_REQUESTS: Family = Family {
    covers: "the end of NVMe's larger transfers",
    hooks: hooks![
        Vital => "request_ended" at "block_rq_complete"("request");
        Vital => "request_ended" at "block_rq_requeue"("request");
        Vital => "request_issued" at "block_rq_issue"("request");
    ],
};

/// A kernel with this function skips, in the driver's own code, a sync that has nothing to do.
pub const OMITS_SYNCS: (&str, &str) = ("__dma_sync_single_for_cpu", "device");

/// A kernel with this function preempts lazily by default, and so inside hooks too. They get spares.
pub const PREEMPTS: (&str, &str) = ("resched_curr_lazy", "rq");

impl Tier {
    pub(super) fn hooks(self) -> &'static [Hook] {
        match self {
            Self::Fentry => FENTRY,
            Self::Tracepoints => TRACEPOINTS,
        }
    }

    pub(super) fn blind_spots(self) -> &'static [&'static str] {
        match self {
            Self::Fentry => &[],
            Self::Tracepoints => &[
                "Reclaim, migration, collapse, merging, truncation and changes by io_uring or other \
                 processes are found by a sweep some milliseconds later.",
                "A page that the kernel copies on write without a fault (direct I/O, ptrace, \
                 uprobes) is not seen until the next sweep of its process.",
                "While a task is preempted inside a call on a BPF map, faults on its CPU are found \
                 only by a sweep.",
            ],
        }
    }
}
