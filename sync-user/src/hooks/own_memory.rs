//! Finds the frames in which the kernel keeps the hooks' maps and code, so that their traffic counts as
//! the tracer's. What this kernel does not show stays the kernel's.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use aya::Ebpf;
use aya::maps::{Map, MapData};
use hmtt_protocol::{PAGE_SIZE, PhysAddr};
use libbpf_rs::libbpf_sys;
use rangemap::RangeSet;

use super::machine::Kernel;

/// A program has fewer.
const MOST_FUNCTIONS: usize = 256;

/// The ring is not among them: the daemon maps it.
pub fn find(
    ebpf: &Ebpf,
    kernel: &Kernel,
    translate: impl Fn(u64) -> Option<u64>,
) -> Vec<Range<PhysAddr>> {
    let maps = ebpf.maps().filter_map(|(_, map)| match map {
        Map::Array(map) => array(kernel, map),
        Map::HashMap(map) | Map::LruHashMap(map) => table(kernel, map),
        _ => None,
    });
    let mut bytes_by_page = BTreeMap::<u64, u64>::new();
    for range in maps.flatten().chain(code(ebpf)) {
        for page in
            (range.start / PAGE_SIZE..range.end.div_ceil(PAGE_SIZE)).map(|it| it * PAGE_SIZE)
        {
            *bytes_by_page.entry(page).or_default() +=
                range.end.min(page + PAGE_SIZE) - range.start.max(page);
        }
    }
    // Small things share their pages with others' small things.
    let pages = bytes_by_page.into_iter().filter(|(_, bytes)| *bytes > PAGE_SIZE / 2);
    let frames = pages.filter_map(|(page, _)| translate(page));
    RangeSet::from_iter(frames.map(|start| PhysAddr(start)..PhysAddr(start + PAGE_SIZE)))
        .into_iter()
        .collect()
}

/// At the kernel's addresses.
pub fn code(ebpf: &Ebpf) -> Vec<Range<u64>> {
    let programs = ebpf.programs().filter_map(|(_, program)| program.fd().ok());
    programs.flat_map(|program| functions(program.as_fd())).collect()
}

fn array(kernel: &Kernel, map: &MapData) -> Option<Vec<Range<u64>>> {
    let (start, info) = (kernel.behind(map.fd().as_fd())?, map.info().ok()?);
    let values = u64::from(info.max_entries()) * u64::from(info.value_size()).next_multiple_of(8);
    Some(Vec::from([start..start + u64::from(kernel.types.offset("bpf_array.value")?) + values; 1]))
}

fn table(kernel: &Kernel, map: &MapData) -> Option<Vec<Range<u64>>> {
    let table = kernel.behind(map.fd().as_fd())?;
    let field = |path| kernel.field(table, path).ok();
    let buckets =
        field("bpf_htab.n_buckets")? as u32 * kernel.types.answer("sizeof bucket").ok()?;
    let entries = field("bpf_htab.elem_size")? as u32 * map.info().ok()?.max_entries();
    let parts = [(field("bpf_htab.buckets")?, buckets), (field("bpf_htab.elems")?, entries)];
    Some(
        parts
            .into_iter()
            .filter(|it| it.0 != 0)
            .map(|(start, size)| start..start + u64::from(size))
            .collect(),
    )
}

fn functions(program: BorrowedFd) -> Vec<Range<u64>> {
    let (mut starts, mut sizes) = ([0u64; MOST_FUNCTIONS], [0u32; MOST_FUNCTIONS]);
    let mut info = libbpf_sys::bpf_prog_info {
        nr_jited_ksyms: MOST_FUNCTIONS as u32,
        jited_ksyms: starts.as_mut_ptr().expose_provenance() as u64,
        nr_jited_func_lens: MOST_FUNCTIONS as u32,
        jited_func_lens: sizes.as_mut_ptr().expose_provenance() as u64,
        ..Default::default()
    };
    let mut size = size_of_val(&info) as u32;
    // SAFETY: the kernel writes at most `size` bytes, and as many entries as the two arrays have.
    unsafe {
        libbpf_sys::bpf_prog_get_info_by_fd(program.as_raw_fd(), &raw mut info, &raw mut size)
    };
    let known = starts.into_iter().zip(sizes).filter(|(start, _)| *start != 0);
    known.map(|(start, size)| start..start + u64::from(size)).collect()
}
