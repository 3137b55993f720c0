//! Numbers stacks and names across the capture, and defines each just before its first use.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use hmtt_protocol::event::{Body, Event, NameId, ProgramEvent, StackFrame, StackId};
use hmtt_protocol::{Nanos, VirtAddr};
use rustc_hash::FxHashMap;

use crate::names::{self, Identity, Module};

/// Past this many, stacks or names are forgotten and defined anew, which bounds the daemon's memory.
const MOST_REMEMBERED: usize = 1 << 18;
/// The same once a thread has ended, as each new process has its code at new addresses.
const MOST_AFTER_AN_END: usize = 1 << 13;

pub fn next_stack_id() -> StackId {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    StackId(NEXT.fetch_add(1, Ordering::Relaxed))
}

pub fn next_name_id() -> NameId {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NameId(NEXT.fetch_add(1, Ordering::Relaxed))
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame {
    pub address: u64,
    /// From [`Definitions::module`].
    pub module: Option<usize>,
    pub file_offset: u64,
}

#[derive(Default)]
pub struct Definitions {
    /// What programs call each module, and its file while a decoder holds that.
    files: Vec<(String, Weak<Module>)>,
    modules: FxHashMap<(String, Option<Identity>), usize>,
    stacks: FxHashMap<Box<[Frame]>, StackId>,
    names: FxHashMap<Box<[u8]>, NameId>,
    /// Rings are drained one after another, so a later one may hold an earlier use. All that a poll
    /// defines is therefore dated to when the poll's records begin.
    pub since: Nanos,
}

impl Definitions {
    pub fn module(&mut self, path: String, file: Option<&Arc<Module>>) -> usize {
        let key = (path, file.map(|file| file.identity.clone()));
        let number = *self.modules.entry(key).or_insert_with_key(|(path, _)| {
            self.files.push((path.clone(), Weak::new()));
            self.files.len() - 1
        });
        self.files[number].1 = file.map_or_else(Weak::new, Arc::downgrade);
        number
    }

    pub fn stack(&mut self, frames: &[Frame], events: &mut Vec<Event>) -> StackId {
        if let Some(stack) = self.stacks.get(frames) {
            return *stack;
        }
        if self.stacks.len() == MOST_REMEMBERED {
            self.stacks.clear();
        }
        let stack = next_stack_id();
        self.stacks.insert(frames.into(), stack);
        names::attach(stack, frames.iter().map(|it| self.files[it.module?].1.upgrade()).collect());
        let frames = frames.iter().map(|frame| StackFrame {
            address: VirtAddr(frame.address),
            module: frame.module.map_or_else(String::new, |module| self.files[module].0.clone()),
            file_offset: frame.file_offset,
            ..StackFrame::default()
        });
        events.push(self.event(ProgramEvent::Stack { stack, frames: frames.collect(), site: 0 }));
        stack
    }

    pub fn note_an_end(&mut self) {
        if self.stacks.len() > MOST_AFTER_AN_END {
            self.stacks = FxHashMap::default();
        }
    }

    pub fn name(&mut self, text: &[u8], events: &mut Vec<Event>) -> NameId {
        if let Some(name) = self.names.get(text) {
            return *name;
        }
        if self.names.len() == MOST_REMEMBERED {
            self.names.clear();
        }
        let name = next_name_id();
        self.names.insert(text.into(), name);
        let text = String::from_utf8_lossy(text).into_owned();
        events.push(self.event(ProgramEvent::Name { name, text }));
        name
    }

    fn event(&self, definition: ProgramEvent) -> Event {
        let body = Body::Program(definition);
        Event { time: self.since, span: Nanos(0), pid: 0, tid: 0, mark: None, body }
    }
}
