//! A file's layout and its variables, which take only its symbol tables.

use hmtt_protocol::LINE_SIZE;
use hmtt_protocol::event::{FileKey, Image, Variable};

use crate::debug_files::DebugFiles;
use crate::elf::keep_one_at_each_address;
use crate::site::is_runtime;
use crate::{Elf, Module, mangling};

/// Also says whether there is debug information on this machine.
pub fn read(module: &Module, file: &FileKey) -> Option<(Image, bool)> {
    module.read(|contents| {
        let own = Elf::parse(contents.clone())?;
        let separate = || DebugFiles::of(module, None).separate(&own);
        let separate = if own.has(".debug_info") { None } else { separate() };
        let mut symbols = own.variables();
        symbols.extend(separate.iter().flat_map(|(file, _)| file.variables()));
        keep_one_at_each_address(&mut symbols);
        // Every process has the C library's hundreds, and none of them can fill a line.
        let least = if is_runtime(&file.path) { LINE_SIZE } else { 1 };
        let (mut variables, mut end) = (Vec::new(), 0);
        for symbol in symbols {
            let (address, size) =
                (symbol.addresses.start, symbol.addresses.end - symbol.addresses.start);
            if address >= end && size >= least && !symbol.name.is_empty() {
                let name = mangling::short(symbol.name.split('@').next().unwrap_or_default());
                variables.push(Variable { address, size, name });
                end = symbol.addresses.end;
            }
        }
        let has_types = own.has(".debug_info") || separate.is_some();
        Some((Image { file: file.clone(), variables, ..own.layout }, has_types))
    })
}

/// As many as keep each within the limit of an event.
pub fn parts(mut image: Image) -> Vec<Image> {
    const MOST_VARIABLES: usize = 1 << 12;
    let all = std::mem::take(&mut image.variables);
    let parts =
        all.chunks(MOST_VARIABLES).map(|it| Image { variables: it.into(), ..image.clone() });
    if all.is_empty() { vec![image] } else { parts.collect() }
}
