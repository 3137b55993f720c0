//! Names an allocation of frames after the function that asked for it.

use super::symbols::Symbols;

/// Parts of the names of the allocators' own functions, and of the hooks'.
const PASSED_OVER: [&str; 11] = [
    "bpf_prog_",
    "bpf_trace_",
    "__traceiter_",
    "alloc_pages",
    "alloc_frozen_pages",
    "folio_alloc",
    "get_free_pages",
    "get_zeroed_page",
    "kmalloc_large",
    "__kmalloc",
    "vmalloc",
];

pub const SLAB: &str = "[slab]";
pub const STACKS: &str = "[kernel stacks]";
pub const PER_CPU: &str = "[per-cpu]";

/// Each name, and parts of the names of the functions that allocate such frames.
const KINDS: [(&str, &[&str]); 6] = [
    (SLAB, &["allocate_slab", "alloc_slab_page", "new_slab", "___slab_alloc"]),
    ("[page tables]", &["pte_alloc", "pmd_alloc", "pud_alloc", "p4d_alloc", "pgd_alloc"]),
    ("[pipe buffers]", &["pipe_write", "anon_pipe_", "push_anon", "append_pipe"]),
    ("[network buffers]", &["skb_", "_skb", "page_frag", "page_pool", "kmalloc_reserve"]),
    (STACKS, &["dup_task_struct", "alloc_thread_stack"]),
    (PER_CPU, &["pcpu_"]),
];

/// The kernel's functions, in little memory.
#[derive(Default)]
pub struct Functions {
    /// Of each symbol: its address, and where its name ends. One that is no function has an empty name.
    places: Vec<(u64, u32)>,
    names: String,
}

impl Functions {
    pub fn new(symbols: &Symbols) -> Self {
        let mut all = Self::default();
        for same in symbols.0.chunk_by(|one, next| !(one.is_code || next.is_code)) {
            all.names.push_str(if same[0].is_code { same[0].name } else { "" });
            all.places.push((same[0].address, all.names.len() as u32));
        }
        all.places.shrink_to_fit();
        all.names.shrink_to_fit();
        all
    }

    /// That of a module that was loaded later has none, or that of a function far before it.
    fn returning_to(&self, address: u64) -> Option<&str> {
        const LONGEST: u64 = 32 << 10;
        let index = self.places.partition_point(|(start, _)| *start < address).checked_sub(1)?;
        let (start, end) = self.places[index];
        let first = self.places[..index].last().map_or(0, |(_, end)| *end);
        Some(&self.names[first as usize..end as usize])
            .filter(|it| !it.is_empty() && address - start < LONGEST)
    }

    /// `callers` are return addresses, the innermost first.
    pub fn name_of_allocation(&self, callers: &[u64]) -> Option<String> {
        let is_own = |name: &str| PASSED_OVER.iter().any(|part| name.contains(part));
        let kind_of = |name: &str| {
            KINDS.iter().find(|(_, parts)| parts.iter().any(|part| name.contains(part)))
        };
        let mut functions = callers.iter().map(|address| self.returning_to(*address));
        let function = functions
            .find(|it| it.is_none_or(|name| kind_of(name).is_some() || !is_own(name)))??;
        Some(
            kind_of(function)
                .map_or_else(|| format!("[kernel pages] {function}"), |(kind, _)| (*kind).into()),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_caller_outside_the_allocator_gives_the_name() {
        let list = "100 T __alloc_pages\n200 t pipe_write\n300 T pte_alloc_one\n400 t tlb_next_batch.isra.0\n\
                    500 D data\n600 D more\n";
        let functions = Functions::new(&Symbols::parse(list));
        let name = |callers: &[u64]| functions.name_of_allocation(callers);
        assert_eq!(name(&[0x110, 0x300]).unwrap(), "[pipe buffers]");
        assert_eq!(name(&[0x110, 0x310, 0x210]).unwrap(), "[page tables]");
        assert_eq!(name(&[0x110, 0x410, 0x210]).unwrap(), "[kernel pages] tlb_next_batch");
        assert_eq!(
            [name(&[0x110, 0x610, 0x210]), name(&[0x110, 0]), name(&[])],
            [None, None, None]
        );
    }
}
