//! The parts of an x86-64 ELF file that names are read from.

use std::io::Read;
use std::ops::Range;

use hmtt_protocol::event::{Image, Segment};
use object::elf::{
    DF_1_PIE, DT_FLAGS_1, ELF_NOTE_GNU, FileHeader32, FileHeader64, NT_GNU_BUILD_ID, PF_X,
    PT_DYNAMIC, PT_INTERP, PT_LOAD, PT_TLS, ProgramHeader64, Rela64, SHN_ABS, STT_FUNC, STT_OBJECT,
    Sym64,
};
use object::pod::slice_from_all_bytes;
use object::read::elf::{Dyn, ElfFile64, FileHeader, ProgramHeader, Sym};
use object::{
    CompressedFileRange, CompressionFormat, LittleEndian, Object, ObjectSection, ObjectSegment,
    ReadCache,
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Contents;

/// A larger section counts as missing, so that a made-up size cannot exhaust the memory.
pub const LARGEST_SECTION: u64 = 2 << 30;
/// Linkers put the build id into the first page, which is the one that core dumps keep.
const FIRST_PAGE: u64 = 4096;
const MOST_CODE_SEGMENTS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BuildId {
    pub bytes: Vec<u8>,
    pub file_offset: u64,
}

/// Reads only the first page. An error if the file is not 64-bit ELF.
pub fn early_build_id(contents: &Contents) -> object::Result<Option<BuildId>> {
    build_id_in::<FileHeader64<_>>(&contents.read(0, FIRST_PAGE))
}

/// The same for a 32-bit file too. `None` if it is not ELF.
pub fn build_id_of_any_class(contents: &Contents) -> Option<BuildId> {
    let page = contents.read(0, FIRST_PAGE);
    build_id_in::<FileHeader64<_>>(&page).or_else(|_| build_id_in::<FileHeader32<_>>(&page)).ok()?
}

fn build_id_in<H: FileHeader<Endian = LittleEndian>>(
    page: &[u8],
) -> object::Result<Option<BuildId>> {
    let header = H::parse(page)?;
    let segments = header.program_headers(LittleEndian, page).unwrap_or_default();
    let notes = segments.iter().filter_map(|it| it.notes(LittleEndian, page).ok()?);
    let mut notes = notes.flat_map(|notes| notes.map_while(Result::ok));
    let id =
        notes.find(|it| it.name() == ELF_NOTE_GNU && it.n_type(LittleEndian) == NT_GNU_BUILD_ID);
    Ok(id.filter(|note| !note.desc().is_empty()).map(|note| BuildId {
        bytes: note.desc().into(),
        file_offset: (note.desc().as_ptr().addr() - page.as_ptr().addr()) as u64,
    }))
}

pub struct Elf {
    pub contents: Contents,
    pub build_id: Vec<u8>,
    pub is_static_program: bool,
    pub segments: Segments,
    pub layout: Image,
    /// Each with its address.
    sections: FxHashMap<String, (CompressedFileRange, u64)>,
}

/// Each loaded range of the file, and its address.
#[derive(Clone)]
pub struct Segments(Vec<(Range<u64>, u64)>);

pub struct Symbol {
    pub addresses: Range<u64>,
    pub is_local: bool,
    pub name: Box<str>,
}

impl Elf {
    pub fn parse(contents: Contents) -> Option<Self> {
        let cache = ReadCache::new(contents.reader(0));
        let file = ElfFile64::<LittleEndian, _>::parse(&cache).ok()?;
        (file.architecture() == object::Architecture::X86_64).then_some(())?;
        let segments = file.segments().map(|segment| {
            let (start, size) = segment.file_range();
            (start..start.saturating_add(size), segment.address())
        });
        let sections = file.sections().filter_map(|section| {
            let range = section.compressed_file_range().ok().filter(|it| it.compressed_size > 0)?;
            Some((section.name().ok()?.replace(".zdebug_", ".debug_"), (range, section.address())))
        });
        let (headers, mut has_loader) = (file.elf_program_headers(), false);
        let mut is_program = file.kind() == object::ObjectKind::Executable;
        for header in headers {
            has_loader |= header.p_type(LittleEndian) == PT_INTERP;
            let tags = header.dynamic(LittleEndian, &cache).ok().flatten().unwrap_or_default();
            is_program |= tags.iter().any(|it| {
                it.d_tag(LittleEndian) == DT_FLAGS_1
                    && it.d_val(LittleEndian) & u64::from(DF_1_PIE) != 0
            });
        }
        Some(Self {
            contents: contents.clone(),
            build_id: file.build_id().ok().flatten().unwrap_or_default().into(),
            is_static_program: is_program && !has_loader,
            segments: Segments(segments.collect()),
            layout: layout(headers, is_program),
            sections: sections.collect(),
        })
    }

    pub fn has(&self, section: &str) -> bool {
        self.sections.contains_key(section)
    }

    pub fn address_of(&self, section: &str) -> Option<u64> {
        self.sections.get(section).map(|(_, address)| *address)
    }

    /// Decompressed, and `None` unless it is whole.
    pub fn section(&self, name: &str) -> Option<Vec<u8>> {
        let (range, _) =
            self.sections.get(name).filter(|(it, _)| it.uncompressed_size <= LARGEST_SECTION)?;
        let stored = self.contents.reader(range.offset).take(range.compressed_size);
        let plain: Box<dyn Read> = match range.format {
            CompressionFormat::None => Box::new(stored),
            CompressionFormat::Zlib => Box::new(flate2::read::ZlibDecoder::new(stored)),
            CompressionFormat::Zstandard => Box::new(zstd::Decoder::new(stored).ok()?),
            _ => return None,
        };
        let mut bytes = Vec::new();
        plain.take(range.uncompressed_size).read_to_end(&mut bytes).ok()?;
        (bytes.len() as u64 == range.uncompressed_size).then_some(bytes)
    }

    /// From both symbol tables, with their names still mangled.
    pub fn functions(&self) -> Vec<Symbol> {
        self.symbols(STT_FUNC)
    }

    pub fn variables(&self) -> Vec<Symbol> {
        self.symbols(STT_OBJECT)
    }

    fn symbols(&self, kind: u8) -> Vec<Symbol> {
        let tables = [(".dynsym", ".dynstr"), (".symtab", ".strtab")].into_iter();
        tables.filter_map(|table| self.symbols_of(table, kind)).flatten().collect()
    }

    /// For each slot that the loader fills with a symbol's address, its name, if that is short.
    pub fn imports(&self) -> FxHashMap<u64, Box<str>> {
        const LONGEST: usize = 64;
        let names = self.section(".dynstr").unwrap_or_default();
        let names = object::StringTable::new(&names[..], 0, names.len() as u64);
        self.slots(|symbol| {
            let name = symbol.name(LittleEndian, names).ok().filter(|it| it.len() <= LONGEST)?;
            Some(String::from_utf8_lossy(name).into())
        })
    }

    /// For each slot that the loader fills with one of this file's own functions, that function.
    pub fn own_imports(&self) -> FxHashMap<u64, u64> {
        self.slots(|symbol| {
            let is_own = symbol.st_type() == STT_FUNC && !symbol.is_undefined(LittleEndian);
            is_own.then(|| symbol.st_value(LittleEndian))
        })
    }

    fn slots<T>(&self, of: impl Fn(&Sym64<LittleEndian>) -> Option<T>) -> FxHashMap<u64, T> {
        let [symbols, lazy, eager] =
            [".dynsym", ".rela.plt", ".rela.dyn"].map(|it| self.section(it).unwrap_or_default());
        let symbols: &[Sym64<LittleEndian>] = slice_from_all_bytes(&symbols).unwrap_or_default();
        let tables =
            [&lazy, &eager].map(|it| slice_from_all_bytes::<Rela64<_>>(it).unwrap_or_default());
        let slots = tables.into_iter().flatten().filter_map(|slot| {
            let symbol = symbols.get(slot.r_sym(LittleEndian, false) as usize)?;
            Some((slot.r_offset.get(LittleEndian), of(symbol)?))
        });
        slots.collect()
    }

    fn symbols_of(&self, (symbols, names): (&str, &str), kind: u8) -> Option<Vec<Symbol>> {
        let (symbols, names) = (self.section(symbols)?, self.section(names)?);
        let symbols: &[Sym64<LittleEndian>] = slice_from_all_bytes(&symbols).ok()?;
        // Symbols may share their bytes, but not so often that they fill the memory.
        let mut room = 4 * names.len();
        let names = object::StringTable::new(&names[..], 0, names.len() as u64);
        let defined = |it: &&Sym64<_>| {
            it.st_type() == kind
                && !it.is_undefined(LittleEndian)
                && it.st_shndx(LittleEndian) != SHN_ABS
        };
        let own = symbols.iter().filter(defined).map_while(|symbol| {
            let name = symbol.name(LittleEndian, names).ok()?;
            room = room.checked_sub(name.len())?;
            let start = symbol.st_value(LittleEndian);
            Some(Symbol {
                addresses: start..start.saturating_add(symbol.st_size(LittleEndian)),
                is_local: symbol.is_local(),
                name: String::from_utf8_lossy(name).into(),
            })
        });
        Some(own.collect())
    }
}

impl Segments {
    pub fn address(&self, file_offset: u64) -> Option<u64> {
        let (range, address) = self.0.iter().find(|(range, _)| range.contains(&file_offset))?;
        address.checked_add(file_offset - range.start)
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        self.0.iter().find_map(|(range, start)| {
            let offset = range.start.checked_add(address.checked_sub(*start)?)?;
            range.contains(&offset).then_some(offset)
        })
    }
}

/// Puts them in order. Of several names for one address, the public one is kept.
pub fn keep_one_at_each_address(symbols: &mut Vec<Symbol>) {
    // In a stripped file, what follows a symbol of no size is often something else.
    symbols.retain(|symbol| !symbol.addresses.is_empty());
    let underscores = |name: &str| name.bytes().take_while(|byte| *byte == b'_').count();
    symbols.sort_by_key(|it| (it.addresses.start, it.is_local, underscores(&it.name)));
    symbols.dedup_by_key(|symbol| symbol.addresses.start);
}

/// Without its file and its variables.
fn layout(headers: &[ProgramHeader64<LittleEndian>], is_program: bool) -> Image {
    let of_kind = |kind| headers.iter().filter(move |it| it.p_type(LittleEndian) == kind);
    let start = |it: &ProgramHeader64<_>| it.p_vaddr(LittleEndian);
    let end = |it: &ProgramHeader64<_>| start(it).saturating_add(it.p_memsz(LittleEndian));
    let code = of_kind(PT_LOAD).filter(|it| it.p_flags(LittleEndian) & PF_X != 0).map(|it| {
        let (offset, size) = it.file_range(LittleEndian);
        Segment { offset, address: start(it), size }
    });
    let thread_local_size = of_kind(PT_TLS).next().filter(|_| is_program).and_then(|it| {
        it.p_memsz(LittleEndian).checked_next_multiple_of(it.p_align(LittleEndian).max(1))
    });
    Image {
        code: code.take(MOST_CODE_SEGMENTS).collect(),
        addresses: (
            of_kind(PT_LOAD).map(start).min().unwrap_or(0),
            of_kind(PT_LOAD).map(end).max().unwrap_or(0),
        ),
        dynamic: of_kind(PT_DYNAMIC).next().map(start),
        thread_local_size,
        ..Image::default()
    }
}
