//! Hands a job to a guest, and stays with it until it ends, one way or another.

use std::io::{self, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, bail};
use hmtt_card::emulated::{self, Guest, Unwritten};
use hmtt_protocol::event::Event;
use hmtt_sync_user::names::relay;
use nix::sys::resource::{Resource, setrlimit};

use super::job::Input;
use super::link::{self, News, Order};
use super::{Job, forward};
use crate::signals;

const TICK: Duration = Duration::from_millis(50);

/// What the caller does while the program runs.
pub trait Observer {
    fn started(&mut self) {}

    fn events(&mut self, _events: Vec<Event>) -> Result<()> {
        Ok(())
    }

    /// Called often. An error ends the guest.
    fn check(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The signal that last asked us to stop, if it is still to be dealt with.
pub struct Interrupts(Arc<AtomicUsize>);

impl Interrupts {
    pub fn catch() -> io::Result<Self> {
        let last = Arc::default();
        for signal in signals::ending() {
            signal_hook::flag::register_usize(signal, Arc::clone(&last), signal as usize)?;
        }
        Ok(Self(last))
    }

    pub fn pending(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    fn take(&self) -> Option<i32> {
        Some(self.0.swap(0, Relaxed) as i32).filter(|&signal| signal != 0)
    }
}

pub enum Ending {
    Exited(ExitStatus),
    CannotStart(io::Error),
    /// The host refused pages that the program had written through shared mappings.
    LostWrites(Vec<(PathBuf, io::Error)>),
}

impl Ending {
    /// For a failure of ours, as `env` and `timeout` have it.
    pub const OUR_FAILURE: u8 = 125;

    /// Ends as the program did, by the same signal if it was one.
    pub fn pass_on(self, program: &std::ffi::OsStr) -> ExitCode {
        match self {
            Self::CannotStart(cause) => {
                log::error!("cannot run {}: {cause}", program.display());
                ExitCode::from(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
            }
            Self::LostWrites(files) => {
                files.iter().for_each(|(file, cause)| log::error!("{}", lost_writes(file, cause)));
                ExitCode::from(Self::OUR_FAILURE)
            }
            Self::Exited(status) => {
                if let Some(signal) = status.signal() {
                    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
                    // SAFETY: the default action needs no handler, and nothing of ours runs after.
                    unsafe {
                        libc::signal(signal, libc::SIG_DFL);
                        libc::raise(signal);
                    }
                }
                ExitCode::from(status.code().map_or(Self::OUR_FAILURE, |code| code as u8))
            }
        }
    }
}

fn lost_writes(file: &Path, cause: &io::Error) -> String {
    format!("{} lacks some of what the program wrote to it: {cause}", file.display())
}

pub fn supervise(
    mut guest: Guest,
    job: Job,
    patience: Duration,
    interrupts: &Interrupts,
    observer: &mut dyn Observer,
) -> Result<Ending> {
    let ending = follow(&mut guest, job, patience, interrupts, observer);
    let unwritten = guest.stop();
    relay_messages(&guest.console());
    let Unwritten { failed, still_open } = unwritten?;
    match ending {
        Ok(ending) if failed.is_empty() => Ok(ending),
        Ok(_) => Ok(Ending::LostWrites(failed)),
        Err(error) => {
            let mut lines = vec![format!("{error:#}")];
            lines.extend(failed.iter().map(|(file, cause)| lost_writes(file, cause)));
            lines.extend(still_open.iter().map(|file| {
                format!("{} was open, and may lack what a shared mapping held", file.display())
            }));
            bail!(lines.join("\n"))
        }
    }
}

fn follow(
    guest: &mut Guest,
    job: Job,
    patience: Duration,
    interrupts: &Interrupts,
    observer: &mut dyn Observer,
) -> Result<Ending> {
    let mut greeting = env::current_exe()?.into_os_string();
    greeting.push(format!("\n{}\n", env::var("HMTT_LOG").unwrap_or("warn".into())));
    guest.control.write_all(greeting.as_encoded_bytes())?;
    let forwards_input = !matches!(job.streams.input, Input::File { .. });
    let control = Arc::new(Mutex::new(guest.control.try_clone()?));
    // A failure to send shows as the end of the news.
    let order = move |order| drop(link::send(&*control.lock().expect("no panics"), &order));
    order(Order::Run(Box::new(job)));
    guest.release()?;

    let (input_port, output_port) = (guest.streams.try_clone()?, guest.streams.try_clone()?);
    if forwards_input {
        thread::spawn(|| forward::input(input_port));
    }
    let close = order.clone();
    let output = thread::spawn(move || {
        forward::output(output_port, |stream, cause| {
            if cause.kind() != io::ErrorKind::BrokenPipe {
                log::warn!("cannot write the program's output: {cause}");
            }
            close(Order::Close(stream));
        })
    });
    let (sender, news) = mpsc::sync_channel(4);
    let mut port = BufReader::new(guest.control.try_clone()?);
    thread::spawn(move || while link::receive(&mut port).is_ok_and(|n| sender.send(n).is_ok()) {});

    let mut modules = relay::Import::default();
    // Counted in ticks, so that time in which we were suspended does not count.
    let (mut silence, mut interrupted) = (Duration::ZERO, false);
    loop {
        let mut quiet = false;
        match news.recv_timeout(TICK) {
            Ok(News::Alive) => {}
            Ok(News::Started) => observer.started(),
            Ok(News::Modules(parcel)) => {
                if let Some(has_it) = modules.take(parcel) {
                    order(Order::HasModule(has_it));
                }
            }
            Ok(News::Events(events)) => observer.events(events.into_owned())?,
            Ok(News::CannotStart { errno }) => {
                return Ok(Ending::CannotStart(io::Error::from_raw_os_error(errno)));
            }
            Ok(News::Exited { status, out_of_memory }) => {
                if out_of_memory {
                    log::error!("the guest ran out of memory: give it more with --memory");
                }
                // The guest has sent all output, but QEMU may still hold some.
                while !output.is_finished() && !interrupts.pending() {
                    thread::sleep(Duration::from_millis(1));
                }
                return Ok(Ending::Exited(ExitStatus::from_raw(status)));
            }
            Err(RecvTimeoutError::Timeout) => quiet = true,
            Err(RecvTimeoutError::Disconnected) => {
                observer.check()?;
                let _ = output.join();
                return Err(guest.autopsy().into());
            }
        }
        silence = if quiet { silence + TICK } else { Duration::ZERO };
        if silence > patience {
            return Err(emulated::Error::Hung(patience.as_secs()).into());
        }
        guest.check_files()?;
        observer.check()?;
        match interrupts.take() {
            Some(_) if interrupted => bail!("interrupted twice, so the guest was switched off"),
            Some(signal) => {
                log::warn!(
                    "interrupted: passing it on to the program; a second time ends the guest"
                );
                interrupted = true;
                order(Order::Signal(signal));
            }
            None => {}
        }
    }
}

/// `hmtt` in the guest prints to the console, as its standard error belongs to the program.
fn relay_messages(console: &str) {
    for line in console.lines() {
        match line.strip_prefix("hmtt: warning: ") {
            Some(warning) => log::warn!("{warning}"),
            None => log::debug!("guest: {line}"),
        }
    }
}
