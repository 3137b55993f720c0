//! Finds out what the plugin must know of this kernel and of the daemon.

use std::ops::Range;

use hmtt_sync_user::{KernelTypes, Loaded};
use hmtt_vm_abi::{GuestFacts, KernelLayout, Landmark, Milestone, WINDOW};

const MARKER_READER: &str = "copy_from_kernel_nofault";
/// The vDSO is smaller. What follows it is as well off with all callbacks.
const VDSO_SIZE: u64 = 64 << 10;

/// Names that no kernel has all of.
fn landmark(function: &str, is_bpf: bool) -> Option<Landmark> {
    const RUN_HOOKS: [&str; 3] = ["bpf_trace_run", "__bpf_prog_enter", "__bpf_prog_exit"];
    match function {
        _ if is_bpf => function.starts_with("bpf_prog_").then_some(Landmark::Hook),
        _ if RUN_HOOKS.iter().any(|start| function.starts_with(start)) => Some(Landmark::Hook),
        "uprobe_notify_resume" => Some(Landmark::Hook),
        "__switch_to" => Some(Landmark::Switch),
        "do_exit" | "begin_new_exec" => Some(Landmark::End),
        // Filling the page cache, and waiting for that.
        "page_cache_ra_unbounded" | "page_cache_ra_order" | "filemap_read_folio" | "folio_wait_bit_common"
        // Asking the host, and its answers.
        | "fuse_lookup" | "fuse_simple_request" | "__fuse_simple_request" | "fuse_simple_background"
        | "virtio_fs_requests_done_work" | "virtio_fs_complete_req_work" | "virtio_fs_hiprio_done_work"
        | "virtio_fs_request_dispatch_work" | "vring_interrupt"
        | "v9fs_vfs_lookup" | "p9_client_rpc" | "p9_client_zc_rpc" => Some(Landmark::HostFiles),
        _ => None,
    }
}

fn milestone(function: &str) -> Option<Milestone> {
    match function {
        "page_add_new_anon_rmap"
        | "hugepage_add_new_anon_rmap"
        | "folio_add_new_anon_rmap"
        | "hugetlb_add_new_anon_rmap" => Some(Milestone::GivesPage),
        "wake_up_new_task" => Some(Milestone::StartsTask),
        "exit_mmap" => Some(Milestone::EndsSpace),
        _ => None,
    }
}

struct Symbol<'a> {
    address: u64,
    /// Without what the compiler adds to the name of a specialised copy.
    name: &'a str,
    is_code: bool,
    is_bpf: bool,
}

fn parse(line: &str) -> Option<Symbol<'_>> {
    let mut fields = line.split_ascii_whitespace();
    let (address, kind, name) = (fields.next()?, fields.next()?, fields.next()?);
    let whole = [".isra.", ".constprop.", ".llvm."].iter().find_map(|it| name.split_once(it));
    Some(Symbol {
        address: u64::from_str_radix(address, 16).ok()?,
        name: whole.filter(|_| !name.ends_with(".cold")).map_or(name, |(name, _)| name),
        is_code: kind.eq_ignore_ascii_case("t"),
        is_bpf: fields.next() == Some("[bpf]"),
    })
}

/// `symbols` is `/proc/kallsyms`, once the hooks are loaded.
pub fn gather(loaded: &Loaded, types: &KernelTypes, symbols: &str) -> Option<GuestFacts> {
    let symbols = Vec::from_iter(symbols.lines().filter_map(parse));
    let functions = symbols.iter().filter(|symbol| symbol.is_code);
    let milestones = functions.clone().filter_map(|it| Some((it.address, milestone(it.name)?)));
    let mut landmarks = Vec::from_iter(
        functions.filter_map(|it| Some((it.address, landmark(it.name, it.is_bpf)?))),
    );
    landmarks.sort_unstable_by_key(|(address, _)| *address);
    landmarks.iter().find(|(_, landmark)| *landmark == Landmark::Switch)?;
    // SAFETY: the call takes only a number.
    let vdso = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) };
    Some(GuestFacts {
        tracer_pid: std::process::id(),
        tracer_page_table: loaded.page_table().0,
        vdso: vdso..vdso + VDSO_SIZE,
        task_tgid: types.offset("task_struct.tgid")?.into(),
        task_mm: types.offset("task_struct.mm")?.into(),
        marker_reader: extent(&symbols, MARKER_READER)?,
        marker_addresses: loaded.window_address()..loaded.window_address() + WINDOW.size,
        hook_code: loaded.code(),
        landmarks,
        milestones: milestones.collect(),
        layout: kernel_layout(types, &symbols),
    })
}

fn address(symbols: &[Symbol], name: &str) -> Option<u64> {
    Some(symbols.iter().find(|symbol| symbol.name == name)?.address)
}

fn extent(symbols: &[Symbol], name: &str) -> Option<Range<u64>> {
    let start = address(symbols, name)?;
    Some(start..symbols.iter().map(|symbol| symbol.address).filter(|it| *it > start).min()?)
}

fn kernel_layout(types: &KernelTypes, symbols: &[Symbol]) -> Option<KernelLayout> {
    let symbol = |name| address(symbols, name);
    let offset = |path| types.offset(path).map(u64::from);
    let answer = |query| types.answer(query).ok().map(u64::from);
    Some(KernelLayout {
        kernel_table: symbol("init_top_pgt")?,
        per_cpu_offsets: symbol("__per_cpu_offset")?,
        // From 6.2 to 6.14 it is a field of a structure.
        current_task: symbol("current_task")
            .or_else(|| Some(symbol("pcpu_hot")? + offset("pcpu_hot.current_task")?))?,
        chosen_task: symbol("runqueues")? + offset("rq.curr")?,
        task_mm: offset("task_struct.mm")?,
        task_pid: offset("task_struct.pid")?,
        task_flags: offset("task_struct.flags")?,
        task_tgid: offset("task_struct.tgid")?,
        mm_owner: offset("mm_struct.owner")?,
        mm_pgd: offset("mm_struct.pgd")?,
        mm_id: offset("mm_struct.context.ctx_id")?,
        area_mm: offset("vm_area_struct.vm_mm")?,
        page_mappings: offset("page._mapcount")?,
        page_size: answer("sizeof page")?,
        head_flag: 1 << answer("enum pageflags.PG_head")?,
        up_to_date_flag: 1 << answer("enum pageflags.PG_uptodate")?,
    })
}
