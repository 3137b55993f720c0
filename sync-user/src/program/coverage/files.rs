//! What a program's or a library's file says about its heap.

use std::fs;
use std::os::unix::fs::MetadataExt;

use hmtt_ring_abi::ALLOCATOR_TELLTALES;
use object::elf::{PT_INTERP, SHT_DYNSYM, SHT_SYMTAB};
use object::read::StringTable;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian, ReadCache};
use rustc_hash::FxHashMap;

use crate::names::open_regular;

/// Besides the usual names, those under which Redis, Rust and Google's tcmalloc link an allocator.
const OTHER_TELLTALES: [&str; 6] = [
    "je_malloc",
    "je_mallocx",
    "_rjem_malloc",
    "_rjem_mallocx",
    "mi_malloc_aligned",
    "TCMallocInternalMalloc",
];
/// Larger tables of symbols are not searched.
const MAX_TABLE: u64 = 256 << 20;
const MAX_FILES: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Linking {
    /// The allocator is a library, and so is called through the loader.
    Shared,
    /// It is part of the file that calls it.
    Within,
}

#[derive(Clone, Copy, Default)]
pub struct Facts {
    pub is_go: bool,
    pub is_set_id: bool,
    pub allocator: Option<Linking>,
}

/// By device, inode and time of change.
#[derive(Default)]
pub struct Files(FxHashMap<(u64, u64, i64, i64), Facts>);

impl Files {
    /// Nothing is known of a file that has gone, or that only the process can see.
    pub fn inspect(&mut self, path: &str) -> Facts {
        // The kernel gives a path without links.
        let Some(status) = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file) else {
            return Facts::default();
        };
        if self.0.len() == MAX_FILES {
            self.0.clear();
        }
        let key = (status.dev(), status.ino(), status.ctime(), status.ctime_nsec());
        *self.0.entry(key).or_insert_with(|| Facts {
            is_set_id: status.mode() & (libc::S_ISUID | libc::S_ISGID) != 0,
            ..read(path).unwrap_or_default()
        })
    }
}

fn read(path: &str) -> Option<Facts> {
    let data = &ReadCache::new(open_regular(path.as_ref(), |_| true)?);
    let header = object::elf::FileHeader64::<LittleEndian>::parse(data).ok()?;
    let sections = header.sections(LittleEndian, data).ok()?;
    let defines = |kind, names: &[&str]| {
        let table = sections.iter().find(|section| section.sh_type(LittleEndian) == kind)?;
        let strings = sections.section(table.link(LittleEndian)).ok()?;
        (table.sh_size(LittleEndian).max(strings.sh_size(LittleEndian)) <= MAX_TABLE)
            .then_some(())?;
        // Read whole, since the cache would read each name apart.
        let strings = strings.data(LittleEndian, data).ok()?;
        let strings = StringTable::new(strings, 0, strings.len() as u64);
        let symbols: &[object::elf::Sym64<_>] = table.data_as_array(LittleEndian, data).ok()?;
        let defined = symbols.iter().filter(|symbol| !symbol.is_undefined(LittleEndian));
        let mut defined = defined.filter_map(|symbol| symbol.name(LittleEndian, strings).ok());
        defined.any(|name| names.iter().any(|it| it.as_bytes() == name)).then_some(())
    };
    let segments = header.program_headers(LittleEndian, data).ok()?;
    let is_program = segments.iter().any(|segment| segment.p_type(LittleEndian) == PT_INTERP);
    let mut all_telltales = [&ALLOCATOR_TELLTALES[..], &OTHER_TELLTALES].concat();
    // CPython carries mimalloc, and by default leaves it unused.
    if defines(SHT_DYNSYM, &["PyCode_Type"]).is_some() {
        all_telltales.retain(|name| !name.starts_with("mi_"));
    }
    let allocator = if !is_program && defines(SHT_DYNSYM, &ALLOCATOR_TELLTALES).is_some() {
        Some(Linking::Shared)
    } else {
        let found = [SHT_DYNSYM, SHT_SYMTAB].into_iter().find_map(|it| defines(it, &all_telltales));
        found.map(|()| Linking::Within)
    };
    let is_go = sections.section_by_name(LittleEndian, b".go.buildinfo").is_some();
    Some(Facts { is_go, is_set_id: false, allocator })
}
