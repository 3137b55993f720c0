//! The parts of the kernel's memory that it has had since it started, found by its symbols and page tables.

use std::ops::Range;

use hmtt_protocol::event::KernelVariables;
use hmtt_protocol::{PAGE_SIZE, PhysAddr};
use rangemap::RangeSet;

use super::callers::PER_CPU;
use super::symbols::Symbols;
use crate::hooks::{Hooks, Kernel};

/// Behind a CPU's static data lies at least so much for modules and for early allocations.
const PER_CPU_RESERVE: u64 = 28 << 10;
/// No list of the kernel's that is followed here is longer.
const MOST_CHUNKS: usize = 1 << 12;

#[derive(Default)]
pub struct Fixed {
    pub parts: Vec<(&'static str, RangeSet<u64>)>,
    /// The frames of per-CPU data that was allocated later, and may be freed.
    pub later_per_cpu: RangeSet<u64>,
    pub variables: Vec<KernelVariables>,
    /// The memory that the page allocator may have handed out.
    pub rest: RangeSet<u64>,
}

struct Survey<'a> {
    kernel: &'a Kernel<'a>,
    hooks: &'a Hooks,
    symbols: &'a Symbols<'a>,
}

/// What this kernel does not show stays without a name.
pub fn find(kernel: &Kernel, hooks: &Hooks, symbols: &Symbols) -> Fixed {
    let (survey, mut fixed) = (Survey { kernel, hooks, symbols }, Fixed::default());
    let regions = procfs::iomem().unwrap_or_default();
    let extent = |(first, last): (u64, u64)| first..last + 1;
    let ram = regions.iter().filter(|(_, region)| region.name == "System RAM");
    fixed.rest = ram.map(|(_, region)| extent(region.address)).collect();
    fixed.parts.push(("[page structures]", survey.page_structures(&fixed.rest)));
    for (name, table, shift) in [
        (
            "[hash table] dentry_hashtable",
            "dentry_hashtable",
            survey.int("d_hash_shift").map(|it| 32_u64.saturating_sub(it)),
        ),
        ("[hash table] inode_hashtable", "inode_hashtable", survey.int("i_hash_shift")),
    ] {
        let range = survey.word(table).zip(shift.filter(|it| *it < 32));
        fixed
            .parts
            .extend(range.map(|(start, shift)| (name, survey.frames(start..start + (8 << shift)))));
    }
    survey.static_per_cpu(&mut fixed);
    fixed.later_per_cpu = survey.later_per_cpu().unwrap_or_default();

    let distance =
        symbols.address("_text").and_then(|text| Some(text - survey.translate(text)?.start));
    for (_, region) in &regions {
        let own = extent(region.address);
        match (region.name.as_str(), distance) {
            ("Kernel data" | "Kernel bss", Some(distance)) => {
                let (kind, addresses) =
                    (region.name.to_lowercase(), own.start + distance..own.end + distance);
                fixed.variables.extend(symbols.variables(&kind, addresses, &[PhysAddr(own.start)]));
            }
            ("Kernel code" | "Kernel rodata" | "Crash kernel", _) => {}
            _ => continue,
        }
        fixed.rest.remove(own);
    }
    fixed.parts.iter().flat_map(|(_, all)| all.iter()).for_each(|it| fixed.rest.remove(it.clone()));
    fixed
}

impl Survey<'_> {
    fn peek(&self, address: u64) -> Option<u64> {
        self.kernel.peek(address).ok()
    }

    fn word(&self, symbol: &str) -> Option<u64> {
        self.peek(self.symbols.address(symbol)?)
    }

    fn int(&self, symbol: &str) -> Option<u64> {
        Some(u64::from(self.word(symbol)? as u32))
    }

    /// From there to the end of its page, which may be huge.
    fn translate(&self, address: u64) -> Option<Range<u64>> {
        self.kernel.physical(&self.hooks.machine, &self.hooks.own, address)
    }

    /// Of the pages that are mapped there.
    fn frames(&self, addresses: Range<u64>) -> RangeSet<u64> {
        let (mut frames, mut address) = (RangeSet::new(), addresses.start / PAGE_SIZE * PAGE_SIZE);
        let end = addresses.end.next_multiple_of(PAGE_SIZE);
        while address < end {
            let page = self.translate(address);
            let size = page.as_ref().map_or(PAGE_SIZE, |it| (it.end - it.start).min(end - address));
            frames.extend(page.map(|it| it.start..it.start + size));
            address += size;
        }
        frames
    }

    fn page_structures(&self, ram: &RangeSet<u64>) -> RangeSet<u64> {
        let size = self.kernel.types.answer("sizeof page").map_or(0, u64::from);
        let address = |paddr: u64| self.hooks.machine.page_array + paddr / PAGE_SIZE * size;
        ram.iter().flat_map(|part| self.frames(address(part.start)..address(part.end))).collect()
    }

    /// What to add to the address of a per-CPU variable.
    fn cpu_offsets(&self) -> impl Iterator<Item = u64> {
        let table = self.symbols.address("__per_cpu_offset");
        self.hooks.cpus.iter().filter_map(move |&cpu| self.peek(table? + 8 * u64::from(cpu)))
    }

    fn static_per_cpu(&self, fixed: &mut Fixed) -> Option<()> {
        let (start, end) =
            (self.symbols.address("__per_cpu_start")?, self.symbols.address("__per_cpu_end")?);
        let mut bases = Vec::new();
        for first in self.cpu_offsets().map(|offset| start.wrapping_add(offset)) {
            let frames = self.frames(first..first + (end - start) + PER_CPU_RESERVE);
            bases.extend(frames.first().filter(|_| frames.len() == 1).map(|it| PhysAddr(it.start)));
            fixed.parts.push((PER_CPU, frames));
        }
        fixed.variables.extend(self.symbols.variables("per-cpu", start..end, &bases));
        Some(())
    }

    /// The allocator keeps its chunks in lists by their free room. Each has a unit for each CPU.
    fn later_per_cpu(&self) -> Option<RangeSet<u64>> {
        let (lists, first) = (self.word("pcpu_chunk_lists")?, self.word("pcpu_first_chunk")?);
        let (unit, base) = (self.int("pcpu_unit_size")?, self.word("pcpu_base_addr")?);
        let start = self.symbols.address("__per_cpu_start")?;
        let units =
            Vec::from_iter(self.cpu_offsets().map(|it| it.wrapping_add(start).wrapping_sub(base)));
        let mut frames = RangeSet::new();
        for head in (0..self.int("pcpu_nr_slots")?).map(|slot| lists + 16 * slot) {
            let links = std::iter::successors(self.peek(head), |link| self.peek(*link));
            let chunks = links.take_while(|link| ![head, 0].contains(link)).take(MOST_CHUNKS);
            for chunk in chunks.filter(|chunk| *chunk != first) {
                let address = self.kernel.field(chunk, "pcpu_chunk.base_addr").ok()?;
                let starts = units.iter().map(|offset| address.wrapping_add(*offset));
                frames.extend(
                    starts.flat_map(|start| self.frames(start..start.saturating_add(unit))),
                );
            }
        }
        Some(frames)
    }
}
