//! Gives stacks their function names and source lines, so that a capture needs no binaries.

use std::collections::BTreeMap;
use std::path::Path;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{self, CodeInfo, Input, Symbolized};
use hmtt_protocol::SpaceId;
use hmtt_protocol::event::{
    Body, Event, EventSink, KernelEvent, Mapping, ProgramEvent, SinkError, StackFrame,
};
use rustc_hash::FxHashMap;

use super::site::site;

/// Completes each `Stack` event on its way to `sink`, with inlined calls as frames of their own.
///
/// A frame names its place by `module` and `file_offset`, or else by a return address in the
/// event's process. Files are read now, while they are still the ones that ran.
pub struct Symbolizer {
    sink: Box<dyn EventSink>,
    files: Files,
    /// The functions at each place of each file, innermost first.
    places: FxHashMap<String, FxHashMap<u64, Vec<Function>>>,
    code: FxHashMap<u32, (SpaceId, Code)>,
}

/// A process's executable mappings, each with its start, by its end.
type Code = BTreeMap<u64, (u64, Mapping)>;
type Function = (Option<String>, Option<(String, u32)>);

struct Files(symbolize::Symbolizer);

// SAFETY: it is not `Send` for the `Rc`s inside it. None of them is ever handed out, since results
// are copied into strings, so they all move to another thread together.
unsafe impl Send for Files {}

impl Symbolizer {
    pub fn new(sink: Box<dyn EventSink>) -> Self {
        let files = Files(symbolize::Symbolizer::new());
        Self { sink, files, places: FxHashMap::default(), code: FxHashMap::default() }
    }

    fn follow(&mut self, pid: u32, event: &KernelEvent) {
        match event {
            KernelEvent::Mapping { space, vaddr, size, mapping } if mapping.executable => {
                let (owner, ranges) = self.code.entry(pid).or_default();
                let end = vaddr.0.saturating_add(*size);
                let same_space = std::mem::replace(owner, *space) == *space;
                ranges.retain(|old_end, (start, _)| {
                    same_space && (*old_end <= vaddr.0 || *start >= end)
                });
                ranges.insert(end, (vaddr.0, Mapping::clone(mapping)));
                // The file may have been rebuilt since it last ran.
                self.places.remove(&mapping.name);
            }
            KernelEvent::ProcessEnd { space } => self.code.retain(|_, (owner, _)| owner != space),
            _ => {}
        }
    }

    fn locate(&self, pid: u32, frame: &mut StackFrame) -> Option<()> {
        let call = frame.address.0.checked_sub(1)?;
        let (_, (start, mapping)) = self.code.get(&pid)?.1.range(call + 1..).next()?;
        frame.file_offset = call.checked_sub(*start)? + mapping.file_offset;
        frame.module.clone_from(&mapping.name);
        Some(())
    }

    fn resolve(&mut self, pid: u32, mut frame: StackFrame, frames: &mut Vec<StackFrame>) {
        if frame.function.is_some()
            || frame.module.is_empty() && self.locate(pid, &mut frame).is_none()
        {
            return frames.push(frame);
        }
        let places = self.places.entry(frame.module.clone()).or_default();
        let functions = places
            .entry(frame.file_offset)
            .or_insert_with(|| self.files.functions(&frame).unwrap_or(vec![(None, None)]));
        for (function, source) in functions.iter().cloned() {
            frames.push(StackFrame { function, source, ..frame.clone() });
        }
    }
}

impl Files {
    fn functions(&self, frame: &StackFrame) -> Option<Vec<Function>> {
        // A program names its own files, and opening a pipe would block.
        let path =
            Some(Path::new(&frame.module)).filter(|path| path.is_absolute() && path.is_file())?;
        let source = Source::Elf(Elf::new(path));
        let Symbolized::Sym(symbol) =
            self.0.symbolize_single(&source, Input::FileOffset(frame.file_offset)).ok()?
        else {
            return None;
        };
        // In a stripped file the nearest symbol is often another function's.
        if symbol.size.is_some_and(|size| size > 0 && symbol.offset >= size) {
            return None;
        }
        let function = |name: &str, code: Option<&CodeInfo>| {
            let source =
                code.and_then(|code| Some((code.to_path().display().to_string(), code.line?)));
            (Some(name.to_owned()).filter(|name| !name.is_empty()), source)
        };
        let inlined =
            symbol.inlined.iter().rev().map(|call| function(&call.name, call.code_info.as_ref()));
        Some(inlined.chain([function(&symbol.name, symbol.code_info.as_deref())]).collect())
    }
}

impl EventSink for Symbolizer {
    fn send(&mut self, events: &mut [Event]) -> Result<(), SinkError> {
        for event in events.iter_mut() {
            match &mut event.body {
                Body::Program(ProgramEvent::Stack { frames, site: index, .. }) => {
                    for frame in std::mem::take(frames) {
                        self.resolve(event.pid, frame, frames);
                    }
                    *index = site(frames);
                }
                Body::Kernel(kernel) => self.follow(event.pid, kernel),
                _ => {}
            }
        }
        self.sink.send(events)
    }

    fn finish(&mut self) -> Result<(), SinkError> {
        self.sink.finish()
    }
}
