//! Heap objects through uprobes, for programs that the preload shim cannot enter.

mod anchor;
mod expected;
mod functions;
mod gaps;
mod instructions;
mod launch;
mod objects;
mod probes;

use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use aya::Ebpf;
use aya::programs::{ProgramError, UProbe};
use hmtt_hook_abi::activity::{HeapRecord, heap_step};
use hmtt_hook_abi::concern;
use hmtt_protocol::Nanos;
use hmtt_protocol::event::{Birth, Body, Event, KernelEvent, ProgramEvent, Unfollowed};
use rustc_hash::{FxHashMap, FxHashSet};

use self::gaps::Gaps;
pub use self::objects::Caller;
use self::objects::Objects;
use self::probes::{Outcome, Probes, Programs, Request, Wish};
use crate::hooks::{Doubts, program};
use crate::names::{Area, Module, Version, live_folder};
use crate::stamp::Stamp;
use crate::{Options, Target};

/// Further processes that are not followed are only listed in the capture.
const MOST_WARNINGS: usize = 1 << 8;

/// The probes are removed once this is dropped, or when the process ends.
pub struct Heap {
    objects: Objects,
    /// By the space.
    processes: FxHashMap<u32, Process>,
    /// Whether those that were running before are followed only for the memory that they own.
    has_bystanders: bool,
    /// The names and causes that the user has been warned of.
    warned: FxHashSet<(String, String)>,
    gaps: Gaps,
    /// The files to probe in a command before it starts, unless they are probed everywhere.
    expected: Option<Vec<PathBuf>>,
    requests: Sender<Request>,
    outcomes: Receiver<Outcome>,
}

struct Process {
    pid: u32,
    /// `None` for a bystander.
    name: Option<String>,
    files: FxHashSet<Version>,
}

impl Heap {
    pub fn attach(ebpf: &mut Ebpf, options: &Options) -> Result<Self, ProgramError> {
        let programs =
            Programs { on_entry: load(ebpf, "heap_enter")?, on_return: load(ebpf, "heap_return")? };
        let (requests, inbox) = mpsc::channel();
        let (outbox, outcomes) = mpsc::channel();
        let everywhere = matches!(options.target, Target::System | Target::Cgroup(_));
        let probes = Probes::new(programs, everywhere, options.allocators.clone(), outbox);
        thread::spawn(move || probes.serve(&inbox));
        let code = || expected::code(options.program.as_deref(), &options.arguments);
        match options.target {
            Target::Spawned => {}
            Target::Process(pid) => launch::place_and_wait(&requests, pid, Wish::Mapped),
            _ => launch::place_and_wait(&requests, process::id(), Wish::Expected(code())),
        }
        Ok(Self {
            objects: Objects::default(),
            processes: FxHashMap::default(),
            has_bystanders: options.program.is_some(),
            warned: FxHashSet::default(),
            gaps: Gaps::default(),
            expected: (options.target == Target::Spawned).then(code),
            requests,
            outcomes,
        })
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
        match record.step {
            heap_step::LEAVING => self.ask(caller.space, Wish::Leaving(caller.tid), caller.time),
            _ => self.objects.decode(caller, record, emit),
        }
    }

    /// If the event is a mapping, `version` is that of its file.
    pub fn observe(&mut self, event: &Event, version: Option<Version>) {
        let Body::Kernel(change) = &event.body else { return };
        match change {
            KernelEvent::ProcessStart { space, cause, name, tracer: false, .. } => {
                let is_bystander = self.has_bystanders && *cause == Birth::Existing;
                let name = (!is_bystander).then(|| name.clone());
                let process = Process { pid: event.pid, name, files: FxHashSet::default() };
                self.processes.insert(space.0, process);
                // A forked child runs code that was mapped long ago.
                if *cause == Birth::Fork {
                    self.ask(space.0, Wish::Mapped, event.time);
                }
            }
            KernelEvent::Mapping { space, vaddr, size, mapping } if mapping.executable => {
                let (start, end) = (vaddr.0, vaddr.0.saturating_add(*size));
                let (file_offset, path) = (mapping.file_offset, mapping.name.as_str().into());
                let area = Area { start, end, file_offset, path };
                self.add_code(space.0, area, version, event.time);
            }
            KernelEvent::ProcessEnd { space } => {
                self.processes.remove(&space.0);
                self.objects.forget_space(space.0);
            }
            _ => {}
        }
    }

    fn add_code(&mut self, space: u32, area: Area, version: Option<Version>, time: Nanos) {
        let Some(process) = self.processes.get_mut(&space) else { return };
        let module = version.and_then(|version| {
            let folder = live_folder(process.pid);
            Module::hold(area.open(folder.as_deref(), version)?, area.path.clone(), folder)
        });
        let wish = match version {
            Some(version) if version.size == 0 || !process.files.insert(version) => None,
            Some(version) => Some(Wish::File(area.clone(), version)),
            None => area.path.is_absolute().then_some(Wish::Mapped),
        };
        self.objects.add_code(space, area, module);
        wish.into_iter().for_each(|wish| self.ask(space, wish, time));
    }

    /// Records have been lost, none before `since`.
    pub fn lose(&mut self, since: Nanos, doubts: &Doubts) {
        if doubts.has(concern::OBJECTS) {
            for (space, process) in &self.processes {
                self.objects.forget_calls(*space);
                self.gaps.add_anywhere(process.pid, since);
                self.ask(*space, Wish::Repair, since);
            }
            return;
        }
        for (space, lost) in &doubts.objects {
            let Some(process) = self.processes.get(space) else { continue };
            let resized = self.objects.forget_calls(*space).into_iter();
            let resized = resized.map(|address| address..address.saturating_add(1));
            self.gaps.add(process.pid, since, lost.read().into_iter().flatten().chain(resized));
        }
    }

    fn ask(&self, space: u32, wish: Wish, since: Nanos) {
        if let Some(Process { pid, name, .. }) = self.processes.get(&space) {
            let request = Request { pid: *pid, name: name.clone(), wish, since, done: None };
            self.requests.send(request).ok();
        }
    }

    pub fn poll(&mut self, now: Nanos, is_last: bool, mut emit: impl FnMut(Event)) {
        if is_last {
            // No process has this id, so it only waits for the earlier requests.
            launch::place_and_wait(&self.requests, 0, Wish::Repair);
        }
        for outcome in self.outcomes.try_iter() {
            match outcome {
                Outcome::Gap { pid, since } => self.gaps.add_unprobed(pid, since),
                Outcome::Unfollowed { pid, why } => {
                    let Unfollowed { name, cause, remedy } = &why;
                    if self.warned.len() < MOST_WARNINGS
                        && self.warned.insert((name.clone(), cause.clone()))
                    {
                        let name = name.escape_debug();
                        log::warn!("{name} (pid {pid}) was not fully followed: {cause}; {remedy}");
                    }
                    let stamp = Stamp { pid, tid: pid, ..Stamp::at(now) };
                    emit(stamp.event(KernelEvent::Unfollowed(why.into())));
                }
            }
        }
        self.gaps.report(now).for_each(emit);
    }
}

/// A handle of its own, which can go to another thread.
fn load(ebpf: &mut Ebpf, name: &'static str) -> Result<UProbe, ProgramError> {
    let probe: &mut UProbe = program(ebpf, name).try_into()?;
    probe.load()?;
    // SAFETY: the program is a uprobe of this kind.
    unsafe { UProbe::from_program_info(probe.info()?, name.into(), probe.kind()) }
}
