//! The daemon, and the card's signals, around the traced program.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use hmtt_protocol::event::{Event, EventSink, SinkError};
use hmtt_protocol::{MarkerWindow, Signal};
use hmtt_sync_user::names::relay;
use hmtt_sync_user::program::{Settings, ThreadMarkers};
use hmtt_sync_user::{
    Error, KernelTypes, Loaded, Options, Recorder, Target, Window, module, read_counter_and_clock,
};
use hmtt_vm_abi::{FACTS, THREAD_WINDOW, WINDOW};

use super::facts;
use super::host::{Host, OWN_FOLDER};
use crate::JobError;
use crate::job::description::{HookChoice, MARKER_MODULE_FILE, Tracing};
use crate::job::messages::{ClockPair, News};
use crate::job::packed::PackedEvents;

const MEMORY: &str = "/dev/mem";
/// A thread's ring. A small one stays in the modelled cache, and a large one wakes the daemon less often.
const SEEN_RING_SIZE: u64 = 64 << 10;
const HIDDEN_RING_SIZE: u64 = 1 << 20;

type Outcome = Result<(), Error>;

pub struct Tracer {
    recorder: Recorder,
    outcomes: (Sender<Outcome>, Receiver<Outcome>),
}

struct Sink {
    link: HostLink,
    modules: relay::Export,
    done: Sender<Outcome>,
}

struct HostLink {
    host: Host,
    answers: Receiver<bool>,
}

/// Hooks that wait for a job.
pub struct Hooks {
    loaded: Loaded,
    options: Options,
    has_layout: bool,
    /// That of the kernel module, if markers go through it.
    device: Option<File>,
}

/// All that can be done before the guest is saved. Also returns the kernel's symbols.
pub fn load(choice: HookChoice) -> Result<(Hooks, String), JobError> {
    let mut options =
        Options::new(if choice.follows_all { Target::System } else { Target::Spawned });
    let module = fs::exists(MARKER_MODULE_FILE)?.then(module::open).transpose();
    let module = module.map_err(io::Error::other)?;
    let layout = MarkerWindow { channel_mask: choice.channel_mask, ..WINDOW };
    let kernel_address = module.as_ref().map(|module| module.kernel_address);
    options.window = Some(Window { layout, kernel_address });
    options.dma = choice.dma;
    // The job may do without, and need no guest of its own for that.
    options.kernel_names = true;
    options.heap_uprobes = choice.heap_uprobes;
    options.exact_heap = choice.exact_heap;
    options.exact_futexes = choice.exact_futexes;
    // Debian's setting would refuse the counters to a command that is not root's.
    fs::write("/proc/sys/kernel/perf_event_paranoid", "1")?;
    // A kernel without it has no code of the hooks to list.
    _ = fs::write("/proc/sys/net/core/bpf_jit_kallsyms", "1");
    KernelTypes::with(|types| {
        let loaded = Loaded::new(&options, types)?;
        let symbols = fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        let facts = facts::gather(&loaded, types, &symbols).ok_or(JobError::NoKernelSymbols)?;
        let memory = File::options().write(true).open(MEMORY).map_err(JobError::NoMemoryDevice)?;
        memory.write_all_at(&facts.encode(), FACTS.0)?;
        let device = module.map(|module| module.device);
        Ok((Hooks { loaded, options, has_layout: facts.layout.is_some(), device }, symbols))
    })?
}

pub fn attach(
    how: &Tracing,
    Hooks { loaded, mut options, has_layout, device }: Hooks,
    command: &[OsString],
    host: Host,
    answers: Receiver<bool>,
) -> Result<Tracer, JobError> {
    if how.needs_kernel_layout && !has_layout {
        return Err(JobError::NoKernelLayout);
    }
    how.machine.iter().try_for_each(super::modelled::show)?;
    let window = options.window.map_or(WINDOW, |window| window.layout);
    options.program = Some(command[0].clone());
    options.arguments = command[1..].into();
    let (file, offset) = match device {
        Some(device) => (device, 0),
        None => (File::open(MEMORY).map_err(JobError::NoMemoryDevice)?, THREAD_WINDOW.0),
    };
    let markers = Some(ThreadMarkers { window, file, offset });
    let buffer = if how.is_hidden { HIDDEN_RING_SIZE } else { SEEN_RING_SIZE };
    let settings = Settings { markers, buffer, ..Settings::default() };
    how.detail.apply(&mut options, Path::new(OWN_FOLDER), settings)?;

    let outcomes = mpsc::channel();
    let (link, modules) = (HostLink { host, answers }, relay::Export::new(!how.is_repeatable));
    let sink = Box::new(Sink { link, modules, done: outcomes.0.clone() });
    Signal::Arm.send();
    Ok(Tracer { recorder: Recorder::start(loaded, options, sink)?, outcomes })
}

impl Tracer {
    /// The inner error is the program's failure to start.
    pub fn spawn(&self, command: &mut Command) -> Result<io::Result<Child>, Error> {
        let start_the_card = || {
            Signal::Record.send();
            Ok(())
        };
        // SAFETY: a signal is one instruction that does nothing.
        unsafe { command.pre_exec(start_the_card) };
        match self.recorder.spawn(command) {
            Err(Error::Spawn { source, .. }) => Ok(Err(source)),
            outcome => Ok(Ok(outcome?)),
        }
    }

    /// Waits for the last event, but not for the hooks to be unloaded, which takes seconds.
    pub fn finish(self) -> Result<(), JobError> {
        let Self { recorder, outcomes: (done, outcomes) } = self;
        Signal::Stop.send();
        thread::spawn(move || done.send(recorder.finish().map(drop)));
        outcomes.recv().map_err(|_| Error::Stopped)??;
        Signal::End.send();
        Ok(())
    }
}

impl EventSink for Sink {
    fn send(&mut self, events: &mut [Event]) -> Result<(), SinkError> {
        self.modules.announce(events, &mut self.link)?;
        let (counter, time) = read_counter_and_clock();
        let pair = ClockPair { counter, time: time.0 };
        Ok(self.link.host.tell(&News::Events(PackedEvents::new(events), pair))?)
    }

    fn finish(&mut self) -> Result<(), SinkError> {
        Ok(self.done.send(Ok(()))?)
    }
}

impl relay::Link for HostLink {
    fn post(&mut self, parcel: relay::Parcel) -> io::Result<()> {
        self.host.tell(&News::Modules(parcel))
    }

    /// Nobody listens to the host if the program could not start, and then no names are needed.
    fn host_has_it(&mut self) -> io::Result<bool> {
        Ok(self.answers.recv().unwrap_or(true))
    }
}
