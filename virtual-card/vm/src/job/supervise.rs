//! Hands a job to a guest, and stays with it until it ends, one way or another.

use std::io::{self, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use hmtt_protocol::event::Event;
use hmtt_sync_user::names::relay;

use super::description::{Input, Job};
use super::messages::{self, ClockPair, News, Order};
use super::{Interrupts, JobError, forward};
use crate::{Error, Guest, Machine, Unwritten};

const TICK: Duration = Duration::from_millis(50);

/// What the caller does while the program runs.
pub trait Observer {
    fn started(&mut self) {}

    fn events(&mut self, _events: Vec<Event>, _pair: ClockPair) -> Result<(), JobError> {
        Ok(())
    }

    /// Called often. An error ends the guest.
    fn check(&mut self) -> Result<(), JobError> {
        Ok(())
    }
}

pub enum Ending {
    Exited(ExitStatus),
    CannotStart(io::Error),
    /// The host refused pages that the program had written through shared mappings.
    LostWrites(Vec<LostWrites>),
}

#[derive(Debug, thiserror::Error)]
#[error("{} lacks some of what the program wrote to it: {cause}", file.display())]
pub struct LostWrites {
    file: PathBuf,
    cause: io::Error,
}

/// In a guest without the card, where `modprobe` finds the modules of the guest's kernel.
pub fn run_as_root(
    machine: &Machine,
    mut job: Job,
    patience: Duration,
    interrupts: &Interrupts,
) -> Result<Ending, JobError> {
    struct Unobserved;
    impl Observer for Unobserved {}

    job.user.uid = 0;
    job.user.gid = 0;
    if let Some(root) = &machine.kernel.module_root {
        let options =
            ["--dirname \"".as_ref(), root.as_os_str(), "\"".as_ref()].into_iter().collect();
        job.environment.push(("MODPROBE_OPTIONS".into(), options));
    }
    Guest::prepare(machine, None, &|| interrupts.pending())?;
    let guest = Guest::start(machine, None, &|| interrupts.pending())?;
    supervise(guest, job, patience, interrupts, &mut Unobserved)
}

pub fn supervise(
    mut guest: Guest,
    job: Job,
    patience: Duration,
    interrupts: &Interrupts,
    observer: &mut dyn Observer,
) -> Result<Ending, JobError> {
    let ending = follow(&mut guest, job, patience, interrupts, observer);
    let unwritten = guest.stop();
    relay_messages(&guest.console());
    let Unwritten { failed, still_open } = unwritten?;
    let failed: Vec<_> =
        failed.into_iter().map(|(file, cause)| LostWrites { file, cause }).collect();
    match ending {
        Ok(ending) if failed.is_empty() => Ok(ending),
        Ok(_) => Ok(Ending::LostWrites(failed)),
        Err(error) => {
            let mut lines: Vec<_> = failed.iter().map(ToString::to_string).collect();
            lines.extend(still_open.iter().map(|file| {
                format!("{} was open, and may lack what a shared mapping held", file.display())
            }));
            Err(error.with_consequences(lines))
        }
    }
}

fn follow(
    guest: &mut Guest,
    job: Job,
    patience: Duration,
    interrupts: &Interrupts,
    observer: &mut dyn Observer,
) -> Result<Ending, JobError> {
    let forwards_input = !matches!(job.streams.input, Input::File { .. });
    let mut orders = Vec::new();
    messages::send(&mut orders, &Order::Run(Box::new(job)))?;
    guest.release(&orders)?;
    let control = Arc::new(Mutex::new(guest.control.try_clone()?));
    // A failure to send shows as the end of the news.
    let order = move |order| drop(messages::send(&*control.lock().expect("no panics"), &order));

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
    thread::spawn(
        move || while messages::receive(&mut port).is_ok_and(|n| sender.send(n).is_ok()) {},
    );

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
            Ok(News::Events(events, pair)) => observer.events(events.unpack(), pair)?,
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
            return Err(Error::Hung(patience.as_secs()).into());
        }
        guest.check_files()?;
        observer.check()?;
        match interrupts.take() {
            Some(_) if interrupted => return Err(JobError::InterruptedTwice),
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
