//! Finds the allocator's functions in an executable or library, and where to probe each.

use std::fs::File;

use hmtt_protocol::activity::heap_call as call;
use object::read::elf::ElfFile64;
use object::{
    Architecture, Endianness, Object, ObjectSection, ObjectSymbol, ReadCache, ReadRef, SymbolKind,
};

/// `reallocarray`, `operator new[]` and `operator delete` jump to one of these, so that the call
/// site stays theirs.
const FUNCTIONS: [(&str, u64); 15] = [
    ("free", call::FREE),
    ("free_sized", call::FREE),
    ("free_aligned_sized", call::FREE),
    ("realloc", call::REALLOC),
    ("malloc", call::MALLOC),
    ("valloc", call::MALLOC),
    ("pvalloc", call::PVALLOC),
    ("calloc", call::CALLOC),
    ("memalign", call::MEMALIGN),
    ("aligned_alloc", call::MEMALIGN),
    ("posix_memalign", call::POSIX_MEMALIGN),
    ("_Znwm", call::NEW),
    ("_ZnwmRKSt9nothrow_t", call::NEW),
    ("_ZnamRKSt9nothrow_t", call::NEW),
    ("_ZnwmSt11align_val_t", call::NEW),
];

/// Marks jemalloc, tcmalloc and mimalloc, whose `operator new` does not go through `malloc`.
const SELF_CONTAINED: [&str; 3] = ["mallocx", "tc_malloc", "mi_malloc"];

/// Enough for the instructions that [`cheapest_stop`] passes, and the one that it stops at.
const PROLOGUE: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    pub call: u64,
    pub file_offset: u64,
}

#[derive(Debug, Default)]
pub struct Allocator {
    /// Those that end objects come first: probed in this order, no object misses its end.
    pub functions: Vec<Function>,
    /// What the probes cannot see in this file.
    pub blind_spot: Option<&'static str>,
}

impl Function {
    pub fn returns_object(self) -> bool {
        !matches!(self.call, call::FREE | call::NEW)
    }
}

/// A file that is not x86-64 ELF has no functions.
pub fn find(file: &File) -> Allocator {
    let data = ReadCache::new(file);
    match ElfFile64::<Endianness, _>::parse(&data) {
        Ok(elf) if elf.architecture() == Architecture::X86_64 => search(&elf),
        _ => Allocator::default(),
    }
}

fn search<'data>(elf: &ElfFile64<'data, Endianness, impl ReadRef<'data>>) -> Allocator {
    let mut offsets = [None; FUNCTIONS.len()];
    let mut self_contained = false;
    for symbol in elf.dynamic_symbols().chain(elf.symbols()) {
        if !symbol.is_definition() || !symbol.is_global() || symbol.kind() != SymbolKind::Text {
            continue;
        }
        let name = symbol.name().unwrap_or_default();
        self_contained |= SELF_CONTAINED.contains(&name);
        if let Some(index) = FUNCTIONS.iter().position(|(wanted, _)| *wanted == name) {
            offsets[index] = probe_offset(elf, &symbol);
        }
    }

    let mut allocator = Allocator::default();
    for ((_, call), offset) in FUNCTIONS.into_iter().zip(offsets) {
        let Some(file_offset) = offset else { continue };
        if call == call::NEW && self_contained {
            allocator.blind_spot = Some("its `operator new` bypasses `malloc`");
        } else if allocator.functions.iter().all(|alias| alias.file_offset != file_offset) {
            allocator.functions.push(Function { call, file_offset });
        }
    }
    let links_statically =
        elf.kind() == object::ObjectKind::Executable && elf.section_by_name(".interp").is_none();
    if links_statically && elf.symbol_table().is_none() {
        allocator.blind_spot = Some("it is static and has no symbols");
    }
    allocator
}

fn probe_offset<'data>(
    elf: &ElfFile64<'data, Endianness, impl ReadRef<'data>>,
    symbol: &impl ObjectSymbol<'data>,
) -> Option<u64> {
    let section = elf.section_by_index(symbol.section_index()?).ok()?;
    let inside = symbol.address().checked_sub(section.address())?;
    let start = section.file_range()?.0.checked_add(inside)?;
    let code = elf.data().read_bytes_at(start, PROLOGUE.min(symbol.size())).ok()?;
    Some(start + cheapest_stop(code) as u64)
}

/// The kernel emulates a probed `push` or jump, but single-steps anything else, which takes a
/// second and slower trap. So pass instructions that change only the flags, to reach such a one.
fn cheapest_stop(code: &[u8]) -> usize {
    let mut passed = 0;
    loop {
        passed += match code.get(passed..).unwrap_or_default() {
            [0x50..=0x57, ..] | [0x41, 0x50..=0x57, ..] => return passed, // push
            [0x70..=0x7f | 0xe9 | 0xeb, ..] | [0x0f, 0x80..=0x8f, ..] => return passed, // jumps
            [0xf3, 0x0f, 0x1e, 0xfa, ..] => 4,                            // endbr64
            [0x48, 0x85, 0xc0..=0xff, ..] => 3,                           // test reg, reg
            [0x80, 0x3d, ..] => 7,                                        // cmpb $n, x(%rip)
            _ => return 0,
        };
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_probe_moves_only_past_instructions_that_keep_the_arguments() {
        let test_then_jump = [0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x85, 0xff, 0x0f, 0x84, 0, 0, 0, 0];
        assert_eq!(cheapest_stop(&test_then_jump), 7);
        assert_eq!(cheapest_stop(&[0x41, 0x54, 0x55]), 0);
        let move_then_push = [0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x89, 0xf7, 0x55];
        assert_eq!(cheapest_stop(&move_then_push), 0);
        assert_eq!(cheapest_stop(&[0x80, 0x3d, 0x55]), 0);
    }

    #[test]
    fn a_damaged_file_gives_no_panic() {
        let mut start = std::fs::read("/proc/self/exe").unwrap();
        start.truncate(4096);
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let mut bytes = start.clone();
            bytes[random.usize(16..64)] = random.u8(..);
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&bytes).unwrap();
            assert_eq!(find(&file).functions, []);
        }
    }
}
