//! Gives stacks their function names and source lines, and adds the events that describe files, so
//! that a capture needs no binaries.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use hmtt_protocol::event::{Body, Event, EventSink, ProgramEvent, SinkError, StackFrame, StackId};
use hmtt_symbols::{Describer, Files, Servers, Symbols, is_frame_of, site};
use rustc_hash::FxHashMap;

use super::origins::{self, Origins};
use super::{Identity, Module, executable_areas, live_folder, open_regular};

/// Past this many, what was read of modules is forgotten, which bounds the memory.
const MOST_MODULES: usize = 512;
/// So many events may wait for downloads before the daemon has to.
const MOST_WAITING: usize = 1 << 21;

/// Completes each `Stack` event on its way to `sink`, with inlined calls as frames of their own.
pub struct Symbolizer {
    sink: Box<dyn EventSink>,
    describer: Describer,
    allocators: Vec<String>,
    /// Those of `allocators` that no stack has had so far.
    unseen: Vec<String>,
    symbols: FxHashMap<Identity, Option<Symbols>>,
    origins: FxHashMap<StackId, Origins>,
    servers: Option<Arc<Servers>>,
    /// With servers, modules are read on other threads while the events wait.
    loading: FxHashMap<Identity, JoinHandle<Option<Symbols>>>,
    waiting: Vec<Event>,
    /// A module that is being read before any stack has asked for it.
    expected: Option<(Identity, JoinHandle<Option<Symbols>>)>,
}

impl Symbolizer {
    pub fn new(sink: Box<dyn EventSink>) -> Self {
        let servers = Servers::from_environment().map(Arc::new);
        let (allocators, unseen, symbols, origins, loading, waiting, expected) = Default::default();
        let describer = Describer::new(Files::Live(live_folder), servers.clone());
        Self {
            sink,
            describer,
            allocators,
            unseen,
            symbols,
            origins,
            servers,
            loading,
            waiting,
            expected,
        }
    }

    /// The events are a guest's. If its records have details, [`Self::name_code`] follows them.
    pub fn for_guest(self, has_details: bool) -> Self {
        Self {
            describer: Describer::new(Files::OfGuest { has_details }, self.servers.clone()),
            ..self
        }
    }

    /// Takes the instructions that the records name, and the guest's `/proc/kallsyms`.
    pub fn name_code(
        &mut self,
        codes: impl IntoIterator<Item = u64>,
        kernel_symbols: &[u8],
    ) -> Result<(), SinkError> {
        self.catch_up()?;
        self.describer.name_code(codes, String::from_utf8_lossy(kernel_symbols).into_owned());
        Ok(())
    }

    /// Sites lie outside these functions too. If they `are_probed`, no stack is expected to have them.
    pub fn with_allocators(self, names: &[String], are_probed: bool) -> Self {
        let unseen = if are_probed { Vec::new() } else { names.into() };
        Self { allocators: names.into(), unseen, ..self }
    }

    /// Starts to read our own C library, which nearly every stack has frames of. With its debug
    /// file that takes as long as a million events, and the program would have to wait for it.
    pub fn expecting_libc(self) -> Self {
        // Nothing is downloaded unless a stack needs it.
        let expected = self.servers.is_none().then(own_libc).flatten().and_then(|module| {
            let identity = module.identity.clone();
            let loader = thread::Builder::new().spawn(move || Symbols::load(&module, None));
            Some((identity, loader.ok()?))
        });
        Self { expected, ..self }
    }

    fn load(&mut self, module: &Arc<Module>) {
        let identity = &module.identity;
        if self.symbols.contains_key(identity) || self.loading.contains_key(identity) {
            return;
        }
        if let Some((identity, loader)) = self.expected.take_if(|(own, _)| own == identity) {
            self.symbols.insert(identity, loader.join().ok().flatten());
        } else if let Some(servers) = self.servers.clone() {
            let module = module.clone();
            let loader = thread::spawn(move || Symbols::load(&module, Some(servers)));
            self.loading.insert(identity.clone(), loader);
        } else {
            self.symbols.insert(identity.clone(), Symbols::load(module, None));
        }
    }

    fn complete(&mut self, events: &mut [Event]) -> Result<(), SinkError> {
        for event in events.iter_mut() {
            if let Body::Program(ProgramEvent::Stack { stack, frames, site: index }) =
                &mut event.body
            {
                let (modules, mut outermost) =
                    (self.origins.remove(stack).unwrap_or_default(), Vec::new());
                for (number, frame) in std::mem::take(frames).into_iter().enumerate() {
                    let module = modules.get(number).and_then(Option::as_ref);
                    self.name(frame, module, frames);
                    outermost.push((frames.len() - 1, module));
                }
                let calls = outermost.into_iter().map(|(at, module)| (&frames[at], module));
                self.describer.see_stack(*stack, &Vec::from_iter(calls));
                *index = site(frames, &self.allocators);
                self.unseen.retain(|name| !frames.iter().any(|frame| is_frame_of(frame, name)));
            }
        }
        self.pass_on(events)
    }

    fn pass_on(&mut self, events: &mut [Event]) -> Result<(), SinkError> {
        let mut sent = 0;
        for position in 0..events.len() {
            let mut before = self.describer.see(&events[position]);
            if !before.is_empty() {
                self.sink.send(&mut events[sent..position])?;
                before.chunks_mut(1).try_for_each(|event| self.sink.send(event))?;
                sent = position;
            }
        }
        self.sink.send(&mut events[sent..])?;
        // One at a time, as each may be large.
        self.describer.ready().chunks_mut(1).try_for_each(|event| self.sink.send(event))
    }

    fn name(
        &mut self,
        frame: StackFrame,
        module: Option<&Arc<Module>>,
        frames: &mut Vec<StackFrame>,
    ) {
        let symbols = module.and_then(|module| self.symbols.get_mut(&module.identity)?.as_mut());
        match symbols.map_or(&[][..], |symbols| symbols.calls(frame.file_offset)) {
            [] => frames.push(frame),
            calls => frames.extend((calls.iter().cloned()).map(|(function, source)| StackFrame {
                function,
                source,
                ..frame.clone()
            })),
        }
    }

    /// Waits for the modules that are being read.
    fn catch_up(&mut self) -> Result<(), SinkError> {
        let loaded = self.loading.drain().map(|(id, loader)| (id, loader.join().ok().flatten()));
        self.symbols.extend(loaded);
        std::mem::take(&mut self.waiting).chunks_mut(1 << 11).try_for_each(|it| self.complete(it))
    }
}

fn own_libc() -> Option<Arc<Module>> {
    let mut paths = executable_areas("/proc/self".as_ref())?.into_iter().map(|it| it.area.path);
    let path = paths.find(|path| path.ends_with("libc.so.6"))?;
    Module::hold(open_regular(&path, |_| true)?, path, None)
}

impl EventSink for Symbolizer {
    fn send(&mut self, events: &mut [Event]) -> Result<(), SinkError> {
        let is_stack = |it: &Event| matches!(it.body, Body::Program(ProgramEvent::Stack { .. }));
        if self.loading.is_empty() && !events.iter().any(is_stack) {
            return self.pass_on(events);
        }
        if self.symbols.len() > MOST_MODULES && self.origins.is_empty() {
            self.symbols.clear();
        }
        for (stack, modules) in origins::take(events) {
            modules.iter().flatten().for_each(|module| self.load(module));
            self.origins.insert(stack, modules);
        }
        if self.loading.is_empty() {
            return self.complete(events);
        }
        self.waiting.extend_from_slice(events);
        if self.waiting.len() > MOST_WAITING || self.loading.values().all(JoinHandle::is_finished) {
            self.catch_up()?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), SinkError> {
        self.catch_up()?;
        self.describer.finish().chunks_mut(1).try_for_each(|event| self.sink.send(event))?;
        for name in &self.unseen {
            log::warn!("--allocator {name:?} has changed nothing: no stack has such a function");
        }
        self.sink.finish()
    }
}
