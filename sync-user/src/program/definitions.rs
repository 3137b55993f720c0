//! Numbers stacks and names across the capture, and defines each just before its first use.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use hmtt_protocol::event::{Body, Event, NameId, ProgramEvent, StackFrame, StackId};
use hmtt_protocol::{Nanos, VirtAddr};
use rustc_hash::{FxHashMap, FxHashSet};

use super::sources;
use crate::names::{self, Identity, Module};

/// Past this many, stacks or names are forgotten and defined anew, which bounds the daemon's memory.
const MOST_REMEMBERED: usize = 1 << 18;
/// The same once a thread has ended, as each new process has its code at new addresses.
const MOST_AFTER_AN_END: usize = 1 << 13;
/// Past this many, modules get new numbers, which only has some stacks defined twice.
const MOST_MODULES: usize = 1 << 12;
const MOST_SOURCES: usize = 1 << 14;
const MOST_PYTHONS: usize = 16;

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

pub enum Frame {
    Native {
        address: u64,
        module: Option<Arc<NamedModule>>,
        file_offset: u64,
    },
    /// From [`Definitions::source`].
    Source(Arc<StackFrame>),
}

/// Unlike a frame, it keeps no file open.
#[derive(PartialEq, Eq, Hash)]
enum FrameKey {
    /// Address, module's number and file offset.
    Native(u64, Option<u64>, u64),
    Source(Arc<StackFrame>),
}

impl Frame {
    fn key(&self) -> FrameKey {
        match self {
            Self::Native { address, module, file_offset } => {
                FrameKey::Native(*address, module.as_ref().map(|it| it.number), *file_offset)
            }
            Self::Source(source) => FrameKey::Source(source.clone()),
        }
    }

    fn file(&self) -> Option<Arc<Module>> {
        match self {
            Self::Native { module, .. } => module.as_ref()?.file.clone(),
            Self::Source(_) => None,
        }
    }

    fn stored(&self) -> StackFrame {
        match self {
            Self::Native { address, module, file_offset } => StackFrame {
                address: VirtAddr(*address),
                module: module.as_ref().map_or_else(String::new, |module| module.path.clone()),
                file_offset: *file_offset,
                ..StackFrame::default()
            },
            Self::Source(source) => StackFrame::clone(source),
        }
    }
}

#[derive(Default)]
pub struct Definitions {
    modules: FxHashMap<(String, Option<Identity>), u64>,
    last_module: u64,
    stacks: FxHashMap<Box<[FrameKey]>, StackId>,
    sources: FxHashMap<Box<[u64]>, Arc<StackFrame>>,
    names: FxHashMap<Box<[u8]>, NameId>,
    /// Rings are drained one after another, so a later one may hold an earlier use. All that a poll
    /// defines is therefore dated to when the poll's records begin.
    pub since: Nanos,
    /// What the user is still to be told.
    pub notices: Vec<String>,
    other_pythons: FxHashSet<u32>,
}

impl Definitions {
    /// Each series gets one notice, however many processes run it.
    pub fn note_other_python(&mut self, version: u32) {
        if self.other_pythons.len() < MOST_PYTHONS && self.other_pythons.insert(version >> 16) {
            self.notices.push(sources::other_python(version));
        }
    }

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

    /// Of the words of a `Source` record. Many stacks share one.
    pub fn source(&mut self, words: &[u64]) -> Option<Arc<StackFrame>> {
        if let Some(source) = self.sources.get(words) {
            return Some(source.clone());
        }
        if self.sources.len() == MOST_SOURCES {
            self.sources.clear();
        }
        let source = Arc::new(sources::frame(words)?);
        self.sources.insert(words.into(), source.clone());
        Some(source)
    }

    pub fn stack(&mut self, frames: &[Frame], events: &mut Vec<Event>) -> StackId {
        let key: Box<[FrameKey]> = frames.iter().map(Frame::key).collect();
        if let Some(stack) = self.stacks.get(&key) {
            return *stack;
        }
        if self.stacks.len() == MOST_REMEMBERED {
            self.stacks.clear();
        }
        let stack = next_stack_id();
        self.stacks.insert(key, stack);
        names::attach(stack, frames.iter().map(Frame::file).collect());
        let frames = frames.iter().map(Frame::stored).collect();
        events.push(self.event(ProgramEvent::Stack { stack, frames, site: 0 }));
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
