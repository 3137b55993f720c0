//! Serves one command's rings, with no kernel hooks and so with no need for root.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use hmtt_protocol::Nanos;
use hmtt_protocol::event::{
    Body, Event, EventSink, KernelEvent, Lost, MeasurementEvent, NameId, ProgramEvent, SinkError,
    StackFrame, StackId,
};
use hmtt_sync_user::Source;
use hmtt_sync_user::program::{Programs, Settings, Symbolizer, install_shim};
use nix::poll::{PollFd, PollFlags, poll};
use nix::time::ClockId;

use crate::support::compile;

/// As in `common.h`.
pub const SIZE: u64 = 1237;
pub const COUNT: usize = 1000;

pub fn build(folder: &Path, file: &str, flags: &[&str]) -> PathBuf {
    compile(folder, &format!("hmtt-api/tests/programs/{file}"), flags)
}

pub fn with_shim(folder: &Path) -> Settings {
    Settings { shim: Some(install_shim(folder).unwrap()), ..Settings::default() }
}

pub fn now() -> Nanos {
    Nanos(Duration::from(ClockId::CLOCK_MONOTONIC.now().unwrap()).as_nanos() as u64)
}

pub struct Daemon {
    programs: Programs,
    events: Vec<Event>,
    output: PathBuf,
    pub child: Child,
}

impl Daemon {
    pub fn spawn(folder: &Path, settings: Settings, command: &mut Command) -> Self {
        let mut programs = Programs::listen(settings).unwrap();
        programs.prepare(command);
        let output = folder.join("output");
        let child = command.stdout(File::create(&output).unwrap()).spawn().unwrap();
        Self { programs, events: Vec::new(), output, child }
    }

    pub fn serve_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        while !is_done(self) {
            poll(&mut [PollFd::new(self.programs.wake().unwrap(), PollFlags::POLLIN)], 5u8).ok();
            self.programs.poll(now(), &mut self.events);
        }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap()).into_owned()
    }

    pub fn stop(&mut self) {
        self.programs.finish(now(), &mut self.events);
    }

    /// Waits for the command, which must succeed.
    pub fn finish(mut self) -> Recording {
        self.serve_until(|daemon| daemon.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap();
        assert!(status.success(), "{status}: {}", self.output());
        self.stop();
        self.events.sort_by_key(|event| event.time);
        let (sender, receiver) = channel();
        Symbolizer::new(Box::new(Collector(sender))).send(&mut self.events).unwrap();
        Recording::new(self.child.id(), self.output(), receiver.recv().unwrap())
    }
}

struct Collector(Sender<Vec<Event>>);

impl EventSink for Collector {
    fn send(&mut self, events: &mut [Event]) -> Result<(), SinkError> {
        Ok(self.0.send(events.to_vec())?)
    }

    fn finish(&mut self) -> Result<(), SinkError> {
        Ok(())
    }
}

/// Runs the command under the shim, and checks that nothing was lost.
pub fn trace(folder: &Path, command: &mut Command) -> Recording {
    let recording = Daemon::spawn(folder, with_shim(folder), command).finish();
    assert_eq!((recording.lost, &recording.notices[..]), (0, &[][..]));
    recording
}

#[derive(Default)]
pub struct Recording {
    pub pid: u32,
    pub output: String,
    /// All but definitions, losses and notices.
    pub events: Vec<(Event, ProgramEvent)>,
    pub stacks: HashMap<StackId, (Vec<StackFrame>, usize)>,
    pub names: HashMap<NameId, String>,
    pub measurements: Vec<MeasurementEvent>,
    pub lost: u64,
    pub losses: Vec<(Event, Option<Lost>)>,
    pub notices: Vec<String>,
}

pub struct Object {
    pub pid: u32,
    pub tid: u32,
    pub stack: StackId,
    pub is_freed: bool,
}

impl Recording {
    fn new(pid: u32, output: String, events: Vec<Event>) -> Self {
        let mut it = Self { pid, output, ..Self::default() };
        for event in events {
            match event.body.clone() {
                Body::Program(ProgramEvent::Stack { stack, frames, site }) => {
                    it.stacks.insert(stack, (frames, site.into()));
                }
                Body::Program(ProgramEvent::Name { name, text }) => {
                    drop(it.names.insert(name, text))
                }
                Body::Program(ProgramEvent::Loss { count, lost }) => {
                    it.lost += count;
                    it.losses.push((event, lost.map(|lost| *lost)));
                }
                Body::Program(body) => {
                    if let ProgramEvent::Alloc { stack, .. } = &body {
                        assert!(
                            it.stacks.contains_key(stack),
                            "{stack:?} is used before it is defined"
                        );
                    }
                    it.events.push((event, body));
                }
                Body::Kernel(KernelEvent::Notice { text }) => it.notices.push(text),
                Body::Measurement(body) => it.measurements.push(body),
                _ => {}
            }
        }
        it
    }

    /// The objects of one size. No two may have been at one address at once.
    pub fn objects(&self, wanted: u64) -> Vec<Object> {
        let (mut objects, mut live) = (Vec::new(), HashMap::new());
        for (Event { pid, tid, .. }, event) in &self.events {
            match *event {
                ProgramEvent::Alloc { vaddr, size, stack, allocator } if size == wanted => {
                    assert_eq!(live.insert((*pid, vaddr, allocator), objects.len()), None);
                    objects.push(Object { pid: *pid, tid: *tid, stack, is_freed: false });
                }
                ProgramEvent::Free { vaddr, allocator, .. } => {
                    if let Some(index) = live.remove(&(*pid, vaddr, allocator)) {
                        objects[index].is_freed = true;
                    }
                }
                _ => {}
            }
        }
        objects
    }

    pub fn site(&self, stack: StackId) -> &StackFrame {
        let (frames, site) = &self.stacks[&stack];
        &frames[*site]
    }

    pub fn function(&self, stack: StackId) -> &str {
        self.site(stack).function.as_deref().unwrap_or("?")
    }
}
