//! The functions and source lines at the places of one module.

use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult};
use rustc_hash::FxHashMap;

use crate::debug_info::{DebugInfo, Reader};
use crate::site::is_library;
use crate::{Module, Servers, mangling};

/// A function's name, and the file and line.
pub type Call = (Option<String>, Option<(String, u32)>);

/// What an instruction is shown as.
pub struct Line {
    /// The function that holds it.
    pub symbol: Option<String>,
    /// That or an inlined one, and the place in it: the innermost that is not a library's.
    pub function: Option<String>,
    pub source: Option<(String, u32)>,
}

pub struct Symbols {
    debug: Arc<DebugInfo>,
    context: Option<Context<Reader>>,
    is_damaged: bool,
    /// By file offset.
    known: FxHashMap<u64, Vec<Call>>,
}

impl Symbols {
    pub fn load(module: &Module, servers: Option<Arc<Servers>>) -> Option<Self> {
        let debug = DebugInfo::of(module, servers)?;
        let context = debug.dwarf.clone().map(Context::from_arc_dwarf).transpose();
        let is_damaged = context.is_err();
        Some(Self {
            debug,
            context: context.ok().flatten(),
            is_damaged,
            known: FxHashMap::default(),
        })
    }

    /// As far as it has been read.
    pub fn is_damaged(&self) -> bool {
        self.is_damaged
    }

    /// Innermost first: the inlined calls, and then the function that holds them.
    pub fn calls(&mut self, file_offset: u64) -> &[Call] {
        if !self.known.contains_key(&file_offset) {
            let calls = self.named_calls(file_offset, mangling::demangle);
            self.known.insert(file_offset, calls);
        }
        &self.known[&file_offset]
    }

    /// `None` if nothing is known of it.
    pub fn line(&mut self, file_offset: u64) -> Option<Line> {
        let mut calls = self.named_calls(file_offset, mangling::short);
        let symbol = calls.last()?.0.clone();
        // The compiler gives line 0 to code that it has made of several lines.
        calls.iter_mut().for_each(|(_, source)| _ = source.take_if(|(_, line)| *line == 0));
        let is_own =
            |(_, source): &Call| source.as_ref().is_some_and(|(file, _)| !is_library(file));
        let (function, source) =
            calls.swap_remove(calls.iter().position(is_own).unwrap_or(calls.len() - 1));
        let source = source.map(|(file, line)| (mangling::cut(file), line));
        (symbol.is_some() || source.is_some()).then_some(Line { symbol, function, source })
    }

    fn named_calls(&mut self, file_offset: u64, name: fn(&str) -> String) -> Vec<Call> {
        let Some(address) = self.debug.segments.address(file_offset) else { return Vec::new() };
        let calls = self.read_calls(address, name);
        self.is_damaged |= calls.is_err();
        let mut calls = calls.ok().filter(|it| !it.is_empty()).unwrap_or(vec![(None, None)]);
        if let Some((own @ None, _)) = calls.last_mut() {
            *own = self
                .debug
                .function_at(address)
                .map(|it| name(&it.name))
                .filter(|it| !it.is_empty());
        }
        calls
    }

    fn read_calls(&self, address: u64, name: fn(&str) -> String) -> gimli::Result<Vec<Call>> {
        let context = self.context.as_ref().filter(|_| address >= self.debug.discarded_end);
        let Some(context) = context else { return Ok(Vec::new()) };
        let mut lookup = context.find_frames(address);
        let mut frames = loop {
            match lookup {
                LookupResult::Output(frames) => break frames?,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.debug.split_unit(&load).map(Arc::new));
                }
            }
        };
        let mut calls = Vec::new();
        while let Some(frame) = frames.next()? {
            let function = frame.function.and_then(|it| Some(name(&it.raw_name().ok()?)));
            let source = frame.location.and_then(|at| Some((at.file?.to_owned(), at.line?)));
            calls.push((function.filter(|name| !name.is_empty()), source));
        }
        Ok(calls)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;
    use crate::open_regular;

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
