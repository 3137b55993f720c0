//! The daemon, and the card's signals, around the traced program.

use std::borrow::Cow;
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
    Error, KernelTypes, Options, Recorder, Target, Window, read_counter_and_clock,
};
use hmtt_vm_abi::{KernelLayout, THREAD_WINDOW, WINDOW};
use zerocopy::IntoBytes;

use super::host::{Host, OWN_FOLDER};
use crate::JobError;
use crate::job::description::Tracing;
use crate::job::messages::{ClockPair, News};

const MEMORY: &str = "/dev/mem";
/// Small rings stay in the modelled cache, and so off the bus.
const THREAD_RING_SIZE: u64 = 64 << 10;

type Outcome = Result<(), Error>;

pub struct Tracer {
    recorder: Recorder,
    outcomes: (Sender<Outcome>, Receiver<Outcome>),
}

struct Sink {
    link: HostLink,
    modules: relay::Export,
    done: Sender<Outcome>,
    tells_clock: bool,
}

struct HostLink {
    host: Host,
    answers: Receiver<bool>,
}

pub fn attach(
    how: &Tracing,
    command: &[OsString],
    host: Host,
    answers: Receiver<bool>,
) -> Result<Tracer, JobError> {
    how.machine.iter().try_for_each(super::modelled::show)?;
    let mut options = Options::new(Target::System);
    let window = MarkerWindow { channel_mask: how.channel_mask, ..WINDOW };
    options.window = Some(Window { layout: window, kernel_address: None });
    options.dma = how.dma;
    options.program = Some(command[0].clone());
    options.arguments = command[1..].into();
    // Debian's setting would refuse the counters to a command that is not root's.
    fs::write("/proc/sys/kernel/perf_event_paranoid", "1")?;
    let file = File::open(MEMORY).map_err(JobError::NoMemoryDevice)?;
    let markers = Some(ThreadMarkers { window, file, offset: THREAD_WINDOW.0 });
    let settings = Settings { markers, buffer: THREAD_RING_SIZE, ..Settings::default() };
    how.detail.apply(&mut options, Path::new(OWN_FOLDER), settings)?;

    let needs_layout = how.kernel_layout;
    options.before_attach = Some(Box::new(move |types| {
        if needs_layout {
            tell_card_the_layout(types)?;
        }
        Signal::Arm.send();
        Ok(())
    }));
    let outcomes = mpsc::channel();
    let (link, modules) = (HostLink { host, answers }, relay::Export::new(!how.is_repeatable));
    let sink = Box::new(Sink {
        link,
        modules,
        done: outcomes.0.clone(),
        tells_clock: how.machine.is_some(),
    });
    Ok(Tracer { recorder: Recorder::attach(options, sink)?, outcomes })
}

fn tell_card_the_layout(types: &KernelTypes) -> Result<(), JobError> {
    let symbols = fs::read_to_string(Path::new(OWN_FOLDER).join("symbols"))?;
    let layout = kernel_layout(types, &symbols).ok_or(JobError::NoKernelLayout)?;
    let memory = File::options().write(true).open(MEMORY)?;
    Ok(memory.write_all_at(layout.to_words().as_bytes(), THREAD_WINDOW.0)?)
}

fn kernel_layout(types: &KernelTypes, symbols: &str) -> Option<KernelLayout> {
    let symbol = |name: &str| {
        let line = symbols.lines().find(|line| line.split(' ').nth(2) == Some(name))?;
        u64::from_str_radix(line.split(' ').next()?, 16).ok()
    };
    let offset = |path| types.offset(path).map(u64::from);
    Some(KernelLayout {
        per_cpu_offsets: symbol("__per_cpu_offset")?,
        // From 6.2 to 6.14 it is a field of a structure.
        current_task: symbol("current_task")
            .or_else(|| Some(symbol("pcpu_hot")? + offset("pcpu_hot.current_task")?))?,
        task_mm: offset("task_struct.mm")?,
        task_tgid: offset("task_struct.tgid")?,
        mm_owner: offset("mm_struct.owner")?,
        mm_pgd: offset("mm_struct.pgd")?,
        mm_id: offset("mm_struct.context.ctx_id")?,
    })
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
        let pair = self
            .tells_clock
            .then(read_counter_and_clock)
            .map(|(counter, time)| ClockPair { counter, time: time.0 });
        Ok(self.link.host.tell(&News::Events(Cow::Borrowed(events), pair))?)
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
