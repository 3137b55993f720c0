//! Watches a stream of events, and adds what their files say.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};

use hmtt_protocol::event::{Body, Event, FileKey, KernelEvent, ProgramEvent, StackFrame, StackId};
use hmtt_protocol::{Nanos, SpaceId, is_tracer_mapping};
use rustc_hash::{FxHashMap, FxHashSet};

use super::executed::Executed;
use super::files::Files;
use super::perf_map::PerfMaps;
use super::reader::{self, Call, Job};
use super::{code, image};
use crate::site::is_runtime;
use crate::types::is_allocator;
use crate::{Module, Servers};

/// The search for an allocation's type goes through no more frames.
const MOST_CALLS: usize = 12;

struct File {
    key: FileKey,
    is_described: bool,
    /// Kept only where its instructions will be named in the end.
    module: Option<Arc<Module>>,
}

pub struct Describer {
    whereabouts: Files,
    servers: Option<Arc<Servers>>,
    numbers: FxHashMap<FileKey, usize>,
    files: Vec<File>,
    tracers: FxHashSet<SpaceId>,
    /// `None` if no record will name an instruction.
    executed: Option<Executed>,
    perf_maps: Option<PerfMaps>,
    /// Started by its first job.
    reader: Option<(Sender<Job>, Receiver<ProgramEvent>)>,
    kernel_symbols: String,
    now: Nanos,
}

impl Describer {
    pub fn new(whereabouts: Files, servers: Option<Arc<Servers>>) -> Self {
        let has_code =
            !matches!(whereabouts, Files::Live(_) | Files::OfGuest { has_details: false });
        Self {
            whereabouts,
            servers,
            numbers: FxHashMap::default(),
            files: Vec::new(),
            tracers: FxHashSet::default(),
            executed: has_code.then(Executed::default),
            perf_maps: whereabouts.perf_maps_since().map(PerfMaps::new),
            reader: None,
            kernel_symbols: String::new(),
            now: Nanos(0),
        }
    }

    /// Takes the stream's next event, and returns those that must go before it.
    #[inline]
    pub fn see(&mut self, event: &Event) -> Vec<Event> {
        let (mut before, mut file) = (Vec::new(), None);
        self.now = event.time;
        match &event.body {
            Body::Kernel(KernelEvent::ProcessStart { space, tracer: true, .. }) => {
                self.tracers.insert(*space);
            }
            Body::Kernel(KernelEvent::Mapping { space, vaddr, size, mapping })
                if !self.tracers.contains(space) && !is_tracer_mapping(&mapping.name) =>
            {
                file = FileKey::of(mapping).map(|key| self.number(key));
                let mapped = (event.pid, vaddr.0, vaddr.0.wrapping_add(*size));
                before = file.and_then(|file| self.describe(file, mapped)).unwrap_or_default();
            }
            // A capture that is being joined has been described before.
            Body::Program(ProgramEvent::Image(image)) => {
                let file = self.number(image.file.clone());
                self.files[file].is_described = true;
            }
            _ => {}
        }
        if let Some(executed) = &mut self.executed {
            executed.see(event, file);
        }
        if let Some(maps) = &mut self.perf_maps {
            maps.see(event);
        }
        before
    }

    /// Takes a stack whose frames have their names, each with its module.
    pub fn see_stack(&mut self, stack: StackId, frames: &[(&StackFrame, Option<&Arc<Module>>)]) {
        let calls = frames.iter().take(MOST_CALLS).map(|&(frame, module)| Call {
            module: module.filter(|_| !is_runtime(&frame.module)).cloned(),
            offset: frame.file_offset,
            is_allocator: is_tracer_mapping(&frame.module)
                || frame.function.as_deref().is_some_and(is_allocator),
        });
        if frames.iter().any(|(frame, _)| frame.source.is_some() && !is_runtime(&frame.module)) {
            self.order(Job::Allocation(stack, calls.collect()));
        }
        // The guest sends a copy of a file that is not here, but only with its first stack.
        for module in
            frames.iter().filter_map(|(_, module)| *module).filter(|_| self.executed.is_some())
        {
            let is_it = |it: &&mut File| module.is_version(&it.key.path, it.key.version);
            for file in self.files.iter_mut().filter(|it| it.module.is_none()).filter(is_it) {
                file.module = Some(module.clone());
            }
        }
    }

    /// Takes the instructions that records name, and a list like `/proc/kallsyms`.
    pub fn name_code(&mut self, codes: impl IntoIterator<Item = u64>, kernel_symbols: String) {
        if let Some(executed) = &mut self.executed {
            codes.into_iter().for_each(|code| executed.add(code));
        }
        self.kernel_symbols = kernel_symbols;
    }

    /// Those that can follow the events so far. A guest's wait for the end, so that they are
    /// stored alike in every run.
    pub fn ready(&mut self) -> Vec<Event> {
        let events = self.reader.iter().filter(|_| matches!(self.whereabouts, Files::Live(_)));
        events.flat_map(|(_, events)| events.try_iter()).map(|body| self.event(body)).collect()
    }

    /// Waits for all that is being read, and returns the stream's last events.
    pub fn finish(&mut self) -> Vec<Event> {
        let Executed { mut offsets, in_kernel, .. } = self.executed.take().unwrap_or_default();
        let mut own = Vec::new();
        for (number, File { key, module, .. }) in
            std::mem::take(&mut self.files).into_iter().enumerate()
        {
            let Some(offsets) = offsets.remove(&number) else { continue };
            match module.or_else(|| self.whereabouts.find(&key, None)) {
                Some(module) => self.order(Job::Code(module, key, offsets)),
                None => own.push(code::of_missing(key)),
            }
        }
        own.extend(code::of_kernel(&in_kernel, &self.kernel_symbols));
        let read = self.reader.take().map(|(_, events)| events).into_iter().flatten();
        let own = own.into_iter().map(|code| ProgramEvent::Code(Box::new(code)));
        let compiled = self.perf_maps.take().into_iter().flat_map(PerfMaps::read);
        read.chain(own).chain(compiled).map(|body| self.event(body)).collect()
    }

    fn event(&self, body: ProgramEvent) -> Event {
        Event {
            time: self.now,
            span: Nanos(0),
            pid: 0,
            tid: 0,
            mark: None,
            body: Body::Program(body),
        }
    }

    fn number(&mut self, key: FileKey) -> usize {
        *self.numbers.entry(key).or_insert_with_key(|key| {
            self.files.push(File { key: key.clone(), is_described: false, module: None });
            self.files.len() - 1
        })
    }

    fn describe(&mut self, number: usize, mapped: (u32, u64, u64)) -> Option<Vec<Event>> {
        let file = Some(&mut self.files[number]).filter(|file| !file.is_described)?;
        let module =
            file.module.clone().or_else(|| self.whereabouts.find(&file.key, Some(mapped)))?;
        file.is_described = true;
        file.module = self.executed.is_some().then(|| module.clone());
        let (image, has_types) = image::read(&module, &file.key)?;
        if has_types {
            let addresses = image.variables.iter().map(|variable| variable.address).collect();
            self.order(Job::Variables(module, image.file.clone(), addresses));
        }
        let parts = image::parts(image).into_iter();
        Some(parts.map(|part| self.event(ProgramEvent::Image(Box::new(part)))).collect())
    }

    fn order(&mut self, job: Job) {
        self.reader = self.reader.take().or_else(|| reader::start(self.servers.clone()));
        // Without its thread there are only fewer names.
        _ = self.reader.as_ref().map(|(jobs, _)| jobs.send(job));
    }
}
