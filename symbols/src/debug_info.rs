//! A module's functions and its DWARF, read into memory once for all who need them.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, Weak};

use addr2line::SplitDwarfLoad;
use gimli::{Dwarf, DwarfPackage, LittleEndian, SectionId};
use rustc_hash::FxHashMap;

use crate::debug_files::{self, DebugFiles};
use crate::debuginfod::Servers;
use crate::elf::{self, Elf, Segments, Symbol};
use crate::module::{Identity, Module};

pub type Reader = gimli::EndianArcSlice<LittleEndian>;

/// Locked while the module is being read.
type Slot = Arc<Mutex<Weak<DebugInfo>>>;

pub struct DebugInfo {
    pub segments: Segments,
    /// By address, and none of them empty.
    functions: Vec<Symbol>,
    pub dwarf: Option<Arc<Dwarf<Reader>>>,
    /// The linker moves what it has discarded to address 0, where it may overlap real code.
    pub discarded_end: u64,
    package: Option<DwarfPackage<Reader>>,
    files: DebugFiles,
}

impl DebugInfo {
    pub fn of(module: &Module, servers: Option<Arc<Servers>>) -> Option<Arc<Self>> {
        static IN_USE: LazyLock<Mutex<FxHashMap<Identity, Slot>>> = LazyLock::new(Mutex::default);
        let mut all = IN_USE.lock().expect("no holder panics");
        all.retain(|_, slot| {
            Arc::strong_count(slot) > 1 || slot.lock().is_ok_and(|it| it.strong_count() > 0)
        });
        let slot = all.entry(module.identity.clone()).or_default().clone();
        drop(all);
        let mut known = slot.lock().ok()?;
        let own = known.upgrade().or_else(|| Self::load(module, servers).map(Arc::new))?;
        *known = Arc::downgrade(&own);
        Some(own)
    }

    fn load(module: &Module, servers: Option<Arc<Servers>>) -> Option<Self> {
        module.read(|contents| {
            let (own, files) = (Elf::parse(contents.clone())?, DebugFiles::of(module, servers));
            let mut functions = own.functions();
            functions.extend(debug_files::mini(&own).iter().flat_map(Elf::functions));
            let separate = if own.has(".debug_info") { None } else { files.separate(&own) };
            functions.extend(separate.iter().flat_map(|(file, _)| file.functions()));
            elf::keep_one_at_each_address(&mut functions);

            let segments = own.segments.clone();
            let (debug, place) = separate.unwrap_or((own, module.path.clone()));
            let dwarf = debug.has(".debug_info").then(|| {
                let mut main = dwarf(&debug, false);
                if let Some(shared) = files.shared(&debug, &place) {
                    main.set_sup(dwarf(&shared, false));
                }
                main.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
                Arc::new(main)
            });
            let package = dwarf.as_ref().and_then(|_| files.packages().find_map(package));
            let discarded_end = dwarf.as_deref().and_then(|it| discarded_end(it).ok()).unwrap_or(0);
            Some(Self { segments, functions, dwarf, discarded_end, package, files })
        })
    }

    /// Its name is still mangled.
    pub fn function_at(&self, address: u64) -> Option<&Symbol> {
        let before = self.functions.partition_point(|it| it.addresses.start <= address);
        self.functions[..before].last().filter(|it| it.addresses.contains(&address))
    }

    pub fn split_unit(&self, wanted: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        let SplitDwarfLoad { dwo_id, comp_dir, path, parent } = wanted;
        if let Some(unit) = self.package.as_ref().and_then(|it| it.find_cu(*dwo_id, parent).ok()?) {
            return Some(unit);
        }
        let parts = comp_dir.iter().chain(path).map(|part| OsStr::from_bytes(part.bytes()));
        self.files.units(parts.collect::<PathBuf>()).find_map(|file| {
            let mut split = dwarf(&file, true);
            split.make_dwo(parent);
            let unit = split.unit(split.units().next().ok()??).ok()?;
            (unit.dwo_id == Some(*dwo_id)).then_some(split)
        })
    }
}

fn section(file: &Elf, id: SectionId, is_split: bool) -> Result<Reader, Infallible> {
    use SectionId::*;
    let is_needed = !matches!(id, DebugMacinfo | DebugMacro | DebugNames | DebugTypes);
    let name = if is_split { id.dwo_name() } else { Some(id.name()) };
    // A package is cut up by the sizes of all its sections.
    let bytes = name.filter(|_| is_needed || is_split).and_then(|name| file.section(name));
    Ok(Reader::new(bytes.unwrap_or_default().into(), LittleEndian))
}

fn dwarf(file: &Elf, is_split: bool) -> Dwarf<Reader> {
    let Ok(dwarf) = Dwarf::load(|id| section(file, id, is_split));
    dwarf
}

fn package(file: Elf) -> Option<DwarfPackage<Reader>> {
    let load = |id| section(&file, id, true).map_err(|never| -> gimli::Error { match never {} });
    DwarfPackage::load(load, Reader::new(Arc::default(), LittleEndian)).ok()
}

fn discarded_end(dwarf: &Dwarf<Reader>) -> gimli::Result<u64> {
    let (mut end, mut units) = (0, dwarf.debug_aranges.headers());
    while let Some(unit) = units.next()? {
        let mut ranges = unit.entries();
        while let Some(range) = ranges.next()? {
            if range.address() == 0 {
                end = end.max(range.length());
            }
        }
    }
    Ok(end)
}
