//! Numbers stacks and names across the capture, and defines each just before its first use.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use hmtt_protocol::event::{Body, Event, NameId, ProgramEvent, StackFrame, StackId};
use hmtt_protocol::{Nanos, VirtAddr};
use rustc_hash::FxHashMap;

use crate::names::{self, Identity, Module};

/// Past this many, stacks or names are forgotten and defined anew, which bounds the daemon's memory.
const MOST_REMEMBERED: usize = 1 << 18;
/// The same once a thread has ended, as each new process has its code at new addresses.
const MOST_AFTER_AN_END: usize = 1 << 13;
/// Past this many, modules get new numbers, which only has some stacks defined twice.
const MOST_MODULES: usize = 1 << 12;

pub fn next_stack_id() -> StackId {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    StackId(NEXT.fetch_add(1, Ordering::Relaxed))
}

pub fn next_name_id() -> NameId {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    NameId(NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A module by what programs call it. Equal numbers mean the same path and file.
pub struct NamedModule {
    number: u64,
    path: String,
    file: Option<Arc<Module>>,
}

pub struct Frame {
    pub address: u64,
    pub module: Option<Arc<NamedModule>>,
    pub file_offset: u64,
}

/// Address, module's number and file offset. Unlike a frame, it keeps no file open.
type FrameKey = (u64, Option<u64>, u64);

#[derive(Default)]
pub struct Definitions {
    modules: FxHashMap<(String, Option<Identity>), u64>,
    last_module: u64,
    stacks: FxHashMap<Box<[FrameKey]>, StackId>,
    names: FxHashMap<Box<[u8]>, NameId>,
    /// Rings are drained one after another, so a later one may hold an earlier use. All that a poll
    /// defines is therefore dated to when the poll's records begin.
    pub since: Nanos,
}

impl Definitions {
    pub fn module(&mut self, path: String, file: Option<Arc<Module>>) -> Arc<NamedModule> {
        if self.modules.len() == MOST_MODULES {
            self.modules.clear();
        }
        let key = (path.clone(), file.as_ref().map(|file| file.identity.clone()));
        let number = *self.modules.entry(key).or_insert_with(|| {
            self.last_module += 1;
            self.last_module
        });
        Arc::new(NamedModule { number, path, file })
    }

    pub fn stack(&mut self, frames: &[Frame], events: &mut Vec<Event>) -> StackId {
        let key = frames.iter().map(|frame| {
            (frame.address, frame.module.as_ref().map(|module| module.number), frame.file_offset)
        });
        let key: Box<[FrameKey]> = key.collect();
        if let Some(stack) = self.stacks.get(&key) {
            return *stack;
        }
        if self.stacks.len() == MOST_REMEMBERED {
            self.stacks.clear();
        }
        let stack = next_stack_id();
        self.stacks.insert(key, stack);
        names::attach(stack, frames.iter().map(|it| it.module.as_ref()?.file.clone()).collect());
        let frames = frames.iter().map(|frame| StackFrame {
            address: VirtAddr(frame.address),
            module: frame.module.as_ref().map_or_else(String::new, |module| module.path.clone()),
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
