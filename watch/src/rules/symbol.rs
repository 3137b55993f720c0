//! Where a variable or function lies in an executable or library.

use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};

use hmtt_protocol::PAGE_SIZE;
use hmtt_protocol::event::Mapping;
use object::{Object, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Symbol {
    name: String,
    /// Where it was looked up.
    pub path: PathBuf,
    /// Without its folder, which may be another on the machine under test.
    file_name: OsString,
    /// From where the file's first byte is mapped.
    pub offset: u64,
    pub size: u64,
}

impl Symbol {
    pub fn find(path: &Path, name: &str) -> Result<Self, String> {
        let shown = path.display();
        // The kernel names a mapping by the file that links lead to.
        let real = path.canonicalize().map_err(|cause| format!("{shown}: {cause}"))?;
        if !real.is_file() {
            return Err(format!("{shown} is not a file"));
        }
        let bytes = ReadCache::new(File::open(&real).map_err(|cause| format!("{shown}: {cause}"))?);
        let elf = object::File::parse(&bytes)
            .map_err(|cause| format!("{shown} is not an executable or library: {cause}"))?;
        let first = elf.segments().find(|segment| segment.file_range().0 < PAGE_SIZE);
        let base = first.ok_or(format!("{shown} loads no header"))?.address() & !(PAGE_SIZE - 1);
        let mut places: Vec<_> = (elf.symbols().chain(elf.dynamic_symbols()))
            .filter(|symbol| symbol.name() == Ok(name) && !symbol.is_undefined())
            .filter(|symbol| symbol.kind() != SymbolKind::Tls && symbol.size() > 0)
            .filter_map(|symbol| Some((symbol.address().checked_sub(base)?, symbol.size())))
            .collect();
        places.sort_unstable();
        places.dedup();
        match places[..] {
            [(offset, size)] => {
                let file_name = real.file_name().unwrap_or_default().into();
                Ok(Self { name: name.into(), path: real, file_name, offset, size })
            }
            [] => Err(format!(
                "{shown} defines no symbol {name:?} that has a size and is not thread-local; \
                 `nm -S` lists them, with C++ and Rust names as they are needed here"
            )),
            _ => Err(format!("{shown} has {} symbols named {name:?}", places.len())),
        }
    }

    /// Whether `mapping` shows the start of the symbol's file.
    pub fn starts_at(&self, mapping: &Mapping) -> bool {
        mapping.file_offset == 0 && Path::new(&mapping.name).file_name() == Some(&self.file_name)
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the symbol {:?} of {} ({} bytes)",
            self.name,
            self.file_name.display(),
            self.size
        )
    }
}
