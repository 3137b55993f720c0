//! The functions and source lines at the places of one module.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, LittleEndian, SectionId};
use rustc_hash::FxHashMap;

use super::debug_files::{self, DebugFiles};
use super::debuginfod::Servers;
use super::elf::{Function, Segments};
use super::{Elf, Module, demangle};

type Reader = gimli::EndianArcSlice<LittleEndian>;

/// A function's name, and the file and line.
pub type Call = (Option<String>, Option<(String, u32)>);

pub struct Symbols {
    segments: Segments,
    /// By address, and none of them empty.
    functions: Vec<Function>,
    lines: Option<Lines>,
    /// By file offset.
    known: FxHashMap<u64, Vec<Call>>,
}

struct Lines {
    context: Context<Reader>,
    package: Option<DwarfPackage<Reader>>,
    files: DebugFiles,
    /// The linker moves what it has discarded to address 0, where it may overlap real code.
    discarded_end: u64,
}

impl Symbols {
    pub fn load(module: &Module, servers: Option<Arc<Servers>>) -> Option<Self> {
        module.read(|contents| {
            let (own, files) = (Elf::parse(contents.clone())?, DebugFiles::of(module, servers));
            let mut functions = own.functions();
            functions.extend(debug_files::mini(&own).iter().flat_map(Elf::functions));
            let separate = if own.has(".debug_info") { None } else { files.separate(&own) };
            functions.extend(separate.iter().flat_map(|(file, _)| file.functions()));
            // In a stripped file, what follows a symbol of no size is often another function.
            functions.retain(|function| !function.addresses.is_empty());
            // Of several names for one function, the public one is kept.
            let underscores = |name: &str| name.bytes().take_while(|byte| *byte == b'_').count();
            functions.sort_by_key(|it| (it.addresses.start, it.is_local, underscores(&it.name)));
            functions.dedup_by_key(|function| function.addresses.start);

            let segments = own.segments.clone();
            let (debug, place) = separate.unwrap_or((own, module.path.clone()));
            let lines = Lines::load(&debug, files.shared(&debug, &place), files);
            Some(Self { segments, functions, lines, known: FxHashMap::default() })
        })
    }

    /// Innermost first: the inlined calls, and then the function that holds them.
    pub fn calls(&mut self, file_offset: u64) -> &[Call] {
        self.known.entry(file_offset).or_insert_with(|| {
            let Some(address) = self.segments.address(file_offset) else { return Vec::new() };
            let calls = self.lines.as_ref().and_then(|lines| lines.calls(address));
            let mut calls = calls.filter(|it| !it.is_empty()).unwrap_or(vec![(None, None)]);
            if let Some((name @ None, _)) = calls.last_mut() {
                let before = self.functions.partition_point(|it| it.addresses.start <= address);
                let function = self.functions[..before].last();
                let function = function.filter(|it| it.addresses.contains(&address));
                *name = function.map(|it| demangle(&it.name)).filter(|name| !name.is_empty());
            }
            calls
        })
    }
}

fn section(file: &Elf, id: SectionId, is_split: bool) -> Result<Reader, Infallible> {
    use SectionId::*;
    let is_needed = !matches!(
        id,
        DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes
    );
    let name = if is_split { id.dwo_name() } else { Some(id.name()) };
    // A package is cut up by the sizes of all its sections.
    let bytes = name.filter(|_| is_needed || is_split).and_then(|name| file.section(name));
    Ok(Reader::new(bytes.unwrap_or_default().into(), LittleEndian))
}

fn dwarf(file: &Elf, is_split: bool) -> Dwarf<Reader> {
    let Ok(dwarf) = Dwarf::load(|id| section(file, id, is_split));
    dwarf
}

impl Lines {
    fn load(file: &Elf, shared: Option<Elf>, files: DebugFiles) -> Option<Self> {
        file.has(".debug_info").then_some(())?;
        let mut main = dwarf(file, false);
        if let Some(shared) = shared {
            main.set_sup(dwarf(&shared, false));
        }
        main.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        let package = files.packages().find_map(|file| {
            let load =
                |id| section(&file, id, true).map_err(|never| -> gimli::Error { match never {} });
            DwarfPackage::load(load, Reader::new(Arc::default(), LittleEndian)).ok()
        });
        let discarded_end = discarded_end(&main).unwrap_or(0);
        Some(Self { context: Context::from_dwarf(main).ok()?, package, files, discarded_end })
    }

    fn calls(&self, address: u64) -> Option<Vec<Call>> {
        (address >= self.discarded_end).then_some(())?;
        let mut lookup = self.context.find_frames(address);
        let mut frames = loop {
            match lookup {
                LookupResult::Output(frames) => break frames.ok()?,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(&load).map(Arc::new));
                }
            }
        };
        let mut calls = Vec::new();
        while let Some(frame) = frames.next().ok()? {
            let name = frame.function.and_then(|it| Some(demangle(&it.raw_name().ok()?)));
            let source = frame.location.and_then(|at| Some((at.file?.to_owned(), at.line?)));
            calls.push((name.filter(|name| !name.is_empty()), source));
        }
        Some(calls)
    }

    fn split_unit(&self, wanted: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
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

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;
    use crate::names::open_regular;

    #[test]
    fn a_damaged_file_gives_no_panic() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.out");
        fs::write(folder.path().join("a.c"), "int main(void) { return 0; }").unwrap();
        let built = Command::new("cc").args(["-g", "a.c"]).current_dir(&folder).status();
        assert!(built.unwrap().success());
        let names = |bytes: &[u8]| {
            fs::write(&path, bytes).unwrap();
            let module = Module::hold(open_regular(&path, |_| true)?, path.clone(), None)?;
            let mut symbols = Symbols::load(&module, None)?;
            Some((0x1000..0x1200).step_by(8).flat_map(|at| symbols.calls(at).to_vec()).collect())
        };
        let whole = fs::read(&path).unwrap();
        let calls: Vec<Call> = names(&whole).unwrap();
        assert!(calls.iter().any(|(name, line)| name.as_deref() == Some("main") && line.is_some()));

        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let mut bytes = whole.clone();
            for _ in 0..8 {
                // The headers are at the start, and all that names come from is at the end.
                let place = random.usize(..6000);
                bytes[if place < 1000 { place } else { whole.len() + 999 - place }] = random.u8(..);
            }
            let _: Option<Vec<Call>> = names(&bytes);
        }
    }
}
