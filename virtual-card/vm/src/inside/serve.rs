//! The life of one job in the guest.

use std::fs::{self, File};
use std::io::{BufReader, Write};
use std::os::fd::{AsFd, FromRawFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::host::{Host, OWN_FOLDER};
use super::{root, streams, surroundings, tracing};
use crate::JobError;
use crate::job::description::{HOOK_CHOICE_FILE, HookChoice};
use crate::job::messages::{self, News, Order};

/// In the guest's time, which can run a hundred times slower than the host's.
const HEARTBEAT: Duration = Duration::from_millis(100);

/// Returns only on a failure: the host switches the guest off.
pub fn serve() -> Result<(), JobError> {
    if nix::unistd::getppid().as_raw() != 1 || !fs::exists(OWN_FOLDER)? {
        return Err(JobError::NotInGuest);
    }
    let (mut control, streams_port) = (port(3)?, port(4)?);
    // Clearing a huge page for the daemon would be most of its traffic.
    nix::sys::prctl::set_thp_disable(true)?;
    let choice = postcard::from_bytes::<Option<HookChoice>>(&fs::read(HOOK_CHOICE_FILE)?);
    let (hooks, symbols) =
        choice.map_err(std::io::Error::other)?.map(tracing::load).transpose()?.unzip();
    control.write_all(symbols.unwrap_or_default().as_bytes())?;
    // SAFETY: the call takes only a number.
    unsafe { libc::malloc_trim(0) };
    control.write_all(&[0])?;

    // The guest is saved here: QEMU cannot save one that has mounted the host's files.
    let host = Host::new(control.try_clone()?);
    let mut orders = BufReader::new(control);
    let Order::Run(job) = messages::receive(&mut orders)? else { return Err(JobError::NoJob) };
    log::set_max_level(if job.is_verbose {
        log::LevelFilter::Debug
    } else {
        log::LevelFilter::Warn
    });
    root::enter_host()?;
    surroundings::imitate_host(&job)?;
    let heart = host.clone();
    thread::spawn(move || {
        while heart.tell(&News::Alive).is_ok() {
            thread::sleep(HEARTBEAT);
        }
    });

    let mut command = surroundings::command(&job);
    let pumps = streams::connect(&job, &mut command, streams_port)?;
    let (answer, answers) = mpsc::channel();
    let attach = |(how, hooks)| tracing::attach(how, hooks, &job.command, host.clone(), answers);
    let tracer = job.tracing.as_ref().zip(hooks).map(attach).transpose()?;
    host.tell(&News::Started)?;
    let child = match &tracer {
        Some(tracer) => tracer.spawn(&mut command)?,
        None => command.spawn(),
    };
    // It holds the program's ends of the streams.
    drop(command);

    let last_news = match child {
        Ok(mut child) => {
            let (group, closer) = (Pid::from_raw(child.id() as i32), pumps.closer());
            thread::spawn(move || obey(orders, group, &closer, &answer));
            let status = child.wait()?.into_raw();
            News::Exited { status, out_of_memory: has_run_out_of_memory() }
        }
        Err(cause) => {
            drop(answer);
            News::CannotStart { errno: cause.raw_os_error().unwrap_or(libc::EINVAL) }
        }
    };
    tracer.map(tracing::Tracer::finish).transpose()?;
    nix::unistd::sync();
    pumps.finish()?;
    host.tell(&last_news)?;
    loop {
        thread::park();
    }
}

fn port(number: RawFd) -> nix::Result<File> {
    // SAFETY: `init.sh` opened the descriptor for us, and nothing else here owns it.
    let port = unsafe { File::from_raw_fd(number) };
    fcntl(port.as_fd(), FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok(port)
}

fn obey(mut orders: BufReader<File>, group: Pid, closer: &streams::Closer, answer: &Sender<bool>) {
    while let Ok(order) = messages::receive(&mut orders) {
        match order {
            Order::Signal(signal) => drop(Signal::try_from(signal).map(|s| killpg(group, s))),
            Order::Close(stream) => closer.close(stream),
            Order::HasModule(has_it) => drop(answer.send(has_it)),
            Order::Run(_) => {}
        }
    }
}

fn has_run_out_of_memory() -> bool {
    let counters = fs::read_to_string("/proc/vmstat").unwrap_or_default();
    counters.lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
}
