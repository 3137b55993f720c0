//! Where the running kernel keeps the fields that the hooks read.

#[cfg(feature = "daemon")]
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

macro_rules! layout {
    ($($field:ident: $query:literal,)*) => {
        /// Rust has no CO-RE relocations, so the daemon answers each query from the kernel's BTF.
        ///
        /// `a.b.c` asks for a member's offset, `sizeof a` for a size and `enum a.b` for a value.
        /// `|` separates alternatives, and a final `?` gives [`Self::MISSING`] if none exists.
        #[derive(Clone, Copy, Debug)]
        #[cfg_attr(feature = "daemon", derive(FromBytes, IntoBytes, Immutable, KnownLayout))]
        #[repr(C)]
        pub struct Layout {
            $(pub $field: u32,)*
        }

        impl Layout {
            pub const MISSING: u32 = u32::MAX;
            pub const UNSET: Self = Self { $($field: Self::MISSING,)* };

            pub fn resolve<E>(
                mut answer: impl FnMut(&'static str) -> Result<u32, E>,
            ) -> Result<Self, E> {
                Ok(Self { $($field: answer($query)?,)* })
            }
        }
    };
}

layout! {
    task_mm: "task_struct.mm",
    task_pid: "task_struct.pid",
    task_tgid: "task_struct.tgid",
    task_comm: "task_struct.comm",
    task_thread_pid: "task_struct.thread_pid",
    task_group_leader: "task_struct.group_leader",
    task_real_parent: "task_struct.real_parent",
    task_flags: "task_struct.flags",
    task_thread_pointer: "task_struct.thread.fsbase",
    task_tasks: "task_struct.tasks",
    task_signal: "task_struct.signal",
    task_thread_node: "task_struct.thread_node",
    task_files: "task_struct.files",
    files_table: "files_struct.fdt",
    table_files: "fdtable.fd",
    signal_threads: "signal_struct.thread_head",
    pid_level: "pid.level",
    pid_numbers: "pid.numbers",
    upid_size: "sizeof upid",
    upid_number: "upid.nr",
    upid_namespace: "upid.ns",

    task_cgroups: "task_struct.cgroups?",
    set_cgroup: "css_set.dfl_cgrp?",
    cgroup_node: "cgroup.kn?",
    node_id: "kernfs_node.id",
    node_name: "kernfs_node.name",
    node_parent: "kernfs_node.parent|kernfs_node.__parent",

    maple_node_size: "sizeof maple_node",
    maple_leaf: "enum maple_type.maple_leaf_64",
    maple_pivots: "maple_range_64.pivot",
    maple_slots: "maple_range_64.slot",
    maple_with_gaps: "enum maple_type.maple_arange_64",
    maple_gap_pivots: "maple_arange_64.pivot",
    maple_gap_slots: "maple_arange_64.slot",

    mm_pgd: "mm_struct.pgd",
    mm_users: "mm_struct.mm_users",
    mm_tree_root: "mm_struct.mm_mt.ma_root",
    mm_start_brk: "mm_struct.start_brk",
    mm_brk: "mm_struct.brk",
    vma_start: "vm_area_struct.vm_start",
    vma_end: "vm_area_struct.vm_end",
    vma_mm: "vm_area_struct.vm_mm",
    vma_flags: "vm_area_struct.vm_flags|vm_area_struct.flags",
    vma_pgoff: "vm_area_struct.vm_pgoff",
    vma_file: "vm_area_struct.vm_file",
    vma_ops: "vm_area_struct.vm_ops",
    vma_private: "vm_area_struct.vm_private_data",
    special_name: "vm_special_mapping.name",
    gather_mm: "mmu_gather.mm",
    move_vma: "pagetable_move_control.old?",
    move_length: "pagetable_move_control.len_in?",
    move_source_end: "pagetable_move_control.old_end?",
    move_source: "pagetable_move_control.old_addr?",
    move_target: "pagetable_move_control.new_addr?",
    userfault_mm: "userfaultfd_ctx.mm?",
    page_size: "sizeof page",
    page_index: "page.index|page.__folio_index",
    folio_order: "folio._folio_order|folio._flags_1",
    page_head_bit: "enum pageflags.PG_head",
    page_contents_bit: "enum pageflags.PG_uptodate",
    page_mapping: "page.mapping",
    page_private: "page.private",
    page_type: "page.page_type",
    free_type: "enum pagetype.PGTY_buddy?",
    slab_type: "enum pagetype.PGTY_slab?",
    slab_bit: "enum pageflags.PG_slab?",
    slab_cache: "slab.slab_cache?",
    cache_name: "kmem_cache.name?",
    task_stack: "task_struct.stack_vm_area?",
    vmalloc_pages: "vm_struct.pages",
    vmalloc_count: "vm_struct.nr_pages",
    mapping_inode: "address_space.host",
    inode_names: "inode.i_dentry",
    inode_device: "inode.i_rdev",
    inode_system: "inode.i_sb",
    system_device: "super_block.s_dev",
    dentry_alias: "dentry.d_u.d_alias|dentry.d_alias",

    file_mount: "file.f_path.mnt",
    file_dentry: "file.f_path.dentry",
    file_inode: "file.f_inode",
    file_private: "file.private_data",
    inode_number: "inode.i_ino",
    inode_size: "inode.i_size",
    inode_seconds: "inode.i_mtime_sec|inode.__i_mtime.tv_sec|inode.i_mtime.tv_sec",
    inode_nanos: "inode.i_mtime_nsec|inode.__i_mtime.tv_nsec|inode.i_mtime.tv_nsec",
    dentry_parent: "dentry.d_parent",
    dentry_name: "dentry.d_name.name",
    dentry_hash: "dentry.d_name.hash_len",
    vfsmount_root: "vfsmount.mnt_root",
    mount_vfsmount: "mount.mnt",
    mount_parent: "mount.mnt_parent",
    mount_point: "mount.mnt_mountpoint",

    task_active_mm: "task_struct.active_mm",
    device_name: "device.kobj.name",
    reserved_bus_address: "dma_iova_state.addr?",
    list_entry_size: "sizeof scatterlist",
    list_link: "scatterlist.page_link",
    list_offset: "scatterlist.offset",
    list_length: "scatterlist.length",
    list_bus_address: "scatterlist.dma_address",
}
