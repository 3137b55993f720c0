//! Heap objects through uprobes, for programs that the preload shim cannot enter.

mod functions;
mod launch;
mod objects;
mod probes;

use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use aya::Ebpf;
use aya::programs::{ProgramError, UProbe};
use hmtt_protocol::Nanos;
use hmtt_protocol::activity::HeapRecord;
use hmtt_protocol::event::{Birth, Body, Event, KernelEvent, ProgramEvent};
use rustc_hash::FxHashMap;

pub use self::objects::Caller;
use self::objects::Objects;
use self::probes::{Outcome, Probes, Programs, Request};
use super::program;
use crate::{Options, Target};

/// The probes are removed once this is dropped, or when the process ends.
pub struct Heap {
    /// No record had been lost by then, apart from those that [`Self::lose`] was told of.
    pub complete_until: Nanos,
    objects: Objects,
    /// The process id of each space that is followed.
    pids: FxHashMap<u32, u32>,
    /// Processes that may have missed something, and since when.
    gaps: Vec<(u32, Nanos)>,
    /// The files to probe in a command before it starts, unless they are probed everywhere.
    expected: Option<Vec<PathBuf>>,
    requests: Sender<Request>,
    outcomes: Receiver<Outcome>,
}

impl Heap {
    pub fn attach(ebpf: &mut Ebpf, options: &Options) -> Result<Self, ProgramError> {
        let programs =
            Programs { on_entry: load(ebpf, "heap_enter")?, on_return: load(ebpf, "heap_return")? };
        let (requests, inbox) = mpsc::channel();
        let (outbox, outcomes) = mpsc::channel();
        let everywhere = matches!(options.target, Target::System | Target::Cgroup(_));
        let probes = Probes::new(programs, everywhere, outbox);
        thread::spawn(move || probes.serve(&inbox));
        let code = || launch::expected_code(options.program.as_deref());
        match options.target {
            Target::Spawned => {}
            Target::Process(pid) => launch::place_and_wait(&requests, pid, Vec::new()),
            _ => launch::place_and_wait(&requests, process::id(), code()),
        }
        let expected = (options.target == Target::Spawned).then(code);
        let (complete_until, objects, pids, gaps) = Default::default();
        Ok(Self { complete_until, objects, pids, gaps, expected, requests, outcomes })
    }

    pub fn prepare(&self, command: &mut Command) {
        let Some(files) = self.expected.clone() else { return };
        if let Err(error) = launch::hold_until_probed(command, files, self.requests.clone()) {
            log::warn!("the command's first objects will be missing: {error}");
        }
    }

    pub fn decode(
        &mut self,
        caller: Caller,
        record: &HeapRecord,
        emit: impl FnMut(Nanos, ProgramEvent),
    ) {
        self.objects.decode(caller, record, emit);
    }

    pub fn observe(&mut self, event: &Event) {
        let Body::Kernel(change) = &event.body else { return };
        match change {
            KernelEvent::ProcessStart { space, cause, tracer: false, .. } => {
                self.pids.insert(space.0, event.pid);
                // A forked child runs code that was mapped long ago.
                if *cause == Birth::Fork {
                    self.place(event);
                }
            }
            KernelEvent::Mapping { space, mapping, .. }
                if mapping.executable && self.pids.contains_key(&space.0) =>
            {
                self.objects.forget_sites(space.0);
                if mapping.name.starts_with('/') {
                    self.place(event);
                }
            }
            KernelEvent::ProcessEnd { space } => {
                self.pids.remove(&space.0);
                self.objects.forget_space(space.0);
            }
            _ => {}
        }
    }

    /// The ring has lost records, which may have been of any process.
    pub fn lose(&mut self) {
        self.objects.forget_calls();
        self.gaps.extend(self.pids.values().map(|&pid| (pid, self.complete_until)));
    }

    fn place(&self, event: &Event) {
        let since = Some(event.time);
        self.requests.send(Request { pid: event.pid, files: Vec::new(), since, done: None }).ok();
    }

    pub fn poll(&mut self, now: Nanos, is_last: bool, mut emit: impl FnMut(Event)) {
        if is_last {
            // No process has this id, so it only waits for the earlier requests.
            launch::place_and_wait(&self.requests, 0, Vec::new());
        }
        let event = |pid, span, body| Event { time: now, span, pid, tid: pid, mark: None, body };
        for outcome in self.outcomes.try_iter() {
            match outcome {
                Outcome::Gap { pid, since } => self.gaps.push((pid, since)),
                Outcome::Notice { pid, text } => {
                    log::warn!("{text}");
                    emit(event(pid, Nanos(0), Body::Kernel(KernelEvent::Notice { text })));
                }
            }
        }
        self.gaps.sort_unstable();
        self.gaps.dedup_by_key(|(pid, _)| *pid);
        for (pid, since) in self.gaps.drain(..) {
            let span = Nanos(now.0.saturating_sub(since.0));
            emit(event(pid, span, Body::Program(ProgramEvent::Loss { count: 1 })));
        }
    }
}

/// A handle of its own, which can go to another thread.
fn load(ebpf: &mut Ebpf, name: &'static str) -> Result<UProbe, ProgramError> {
    let probe: &mut UProbe = program(ebpf, name).try_into()?;
    probe.load()?;
    // SAFETY: the program is a uprobe of this kind.
    unsafe { UProbe::from_program_info(probe.info()?, name.into(), probe.kind()) }
}
