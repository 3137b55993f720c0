//! The daemon as its callers see it.

use std::os::fd::AsFd;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hmtt_protocol::event::EventSink;
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::daemon::{Daemon, Summary};
use crate::error::cannot;
use crate::{Error, KernelTypes, Loaded, Options};

/// How often [`Recorder::wait`] looks.
const LOOK_PERIOD: Duration = Duration::from_millis(100);

/// Records on a thread of its own, from [`Self::attach`] to [`Self::finish`].
pub struct Recorder {
    /// Commands for the daemon to adjust and hand back. Closing it stops the daemon.
    commands: Sender<(Command, Sender<Command>)>,
    shared: Arc<Shared>,
    daemon: JoinHandle<Result<Summary, Error>>,
}

struct Shared {
    /// Wakes the daemon.
    bell: EventFd,
    is_idle: AtomicBool,
}

impl Recorder {
    /// Returns once the hooks are in place and what already runs has been snapshotted.
    pub fn attach(options: Options, sink: Box<dyn EventSink>) -> Result<Self, Error> {
        let loaded = KernelTypes::with(|types| Loaded::new(&options, types))??;
        // Reading the kernel's types has left much free memory, which malloc would otherwise tidy up in
        // the middle of the trace.
        // SAFETY: the call takes only a number.
        unsafe { libc::malloc_trim(0) };
        Self::start(loaded, options, sink)
    }

    /// The same, with hooks that were loaded with these options. They may have gained a program and sources.
    pub fn start(
        loaded: Loaded,
        options: Options,
        sink: Box<dyn EventSink>,
    ) -> Result<Self, Error> {
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC).map_err(cannot("wait"))?;
        let shared = Arc::new(Shared { bell, is_idle: AtomicBool::new(false) });
        let (commands, to_prepare) = mpsc::channel();
        let (ready, is_ready) = mpsc::channel();
        let its_share = shared.clone();
        let daemon = thread::Builder::new().name("hmtt-daemon".into()).spawn(move || {
            // Busy programs must not starve their tracer into loss. This affects only this thread
            // and those that it starts, and a refusal does no harm.
            // SAFETY: the call takes only numbers.
            unsafe { libc::nice(-10) };
            let daemon = Daemon::attach(loaded, options, sink, its_share.bell.as_fd())?;
            let _ = ready.send(());
            serve(daemon, &to_prepare, &its_share.is_idle)
        });
        let recorder = Self { commands, shared, daemon: daemon.map_err(cannot("start a thread"))? };
        match is_ready.recv() {
            Ok(()) => Ok(recorder),
            Err(_) => Err(recorder.finish().err().unwrap_or(Error::Stopped)),
        }
    }

    /// Starts a command, which is followed from its `exec` on.
    pub fn spawn(&self, command: &mut Command) -> Result<Child, Error> {
        let program = command.get_program().to_string_lossy().into_owned();
        let (reply, prepared) = mpsc::channel();
        let _ = self.commands.send((std::mem::replace(command, Command::new("")), reply));
        let _ = self.shared.bell.write(1);
        *command = prepared.recv().map_err(|_| Error::Stopped)?;
        command.spawn().map_err(|source| Error::Spawn { program, source })
    }

    /// Whether the daemon has stopped by itself. [`Self::finish`] tells why.
    pub fn has_failed(&self) -> bool {
        self.daemon.is_finished()
    }

    /// Whether no followed process is left.
    pub fn is_idle(&self) -> bool {
        self.shared.is_idle.load(Relaxed)
    }

    /// Returns after `limit`, once `is_interrupted` or the daemon has failed, and with
    /// `until_idle` once no followed process is left.
    pub fn wait(
        &self,
        limit: Option<Duration>,
        until_idle: bool,
        mut is_interrupted: impl FnMut() -> bool,
    ) {
        let began = Instant::now();
        let is_over = || self.has_failed() || (until_idle && self.is_idle());
        while !is_over() && limit.is_none_or(|limit| began.elapsed() < limit) && !is_interrupted() {
            thread::sleep(LOOK_PERIOD);
        }
    }

    /// Delivers the remaining events, finishes the sink and unloads the hooks.
    pub fn finish(self) -> Result<Summary, Error> {
        drop(self.commands);
        let _ = self.shared.bell.write(1);
        self.daemon.join().map_err(|_| Error::Stopped)?
    }
}

fn serve(
    mut daemon: Daemon,
    commands: &Receiver<(Command, Sender<Command>)>,
    is_idle: &AtomicBool,
) -> Result<Summary, Error> {
    loop {
        match commands.try_recv() {
            Ok((mut command, reply)) => {
                daemon.prepare(&mut command);
                let _ = reply.send(command);
            }
            Err(TryRecvError::Empty) if daemon.turn()? => is_idle.store(daemon.is_idle(), Relaxed),
            Err(_) => return daemon.finish(),
        }
    }
}
