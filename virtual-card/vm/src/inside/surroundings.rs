//! Files, clock, name and user as they are on the host.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use nix::fcntl::{OFlag, open};
use nix::mount::{MsFlags, mount};
use nix::sys::prctl;
use nix::sys::resource::setrlimit;
use nix::sys::stat::{Mode, umask};
use nix::time::{ClockId, clock_settime};
use nix::unistd::{self, Gid, Uid};

use crate::job::description::{Job, LIMITS, User};
use crate::job::{JobError, cannot};

const OOM_SCORE: &str = "/proc/self/oom_score_adj";
const NOTHING: Option<&str> = None;

/// Must be called while there is one thread.
pub fn imitate_host(job: &Job) -> Result<(), JobError> {
    protect_files(job)?;
    unistd::sethostname(&job.hostname)?;
    clock_settime(ClockId::CLOCK_REALTIME, job.since_1970.into())?;
    // When memory runs out, the program must go, so that we can say why.
    fs::write(OOM_SCORE, "-1000")?;
    // SAFETY: no other thread exists to read the environment.
    unsafe {
        libc::clearenv();
        job.environment.iter().for_each(|(name, value)| env::set_var(name, value));
    }
    let directory = Path::new(&job.directory);
    env::set_current_dir(directory).map_err(cannot(format!("enter {}", directory.display())))
}

/// Guards against accidents only: the guest's root can undo it.
fn protect_files(job: &Job) -> Result<(), JobError> {
    let mut paths: Vec<&Path> = job.writable.iter().map(Path::new).collect();
    paths.sort();
    // A mount inside another would make `rename` between the two fail.
    paths.dedup_by(|later, earlier| later.starts_with(earlier));
    if paths == [Path::new("/")] {
        return Ok(());
    }
    for path in paths {
        mount(Some(path), path, NOTHING, MsFlags::MS_BIND, NOTHING)
            .map_err(cannot(format!("make {} writable", path.display())))?;
    }
    let read_only =
        MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY | MsFlags::MS_NOATIME;
    Ok(mount(NOTHING, "/", NOTHING, read_only, NOTHING)?)
}

pub fn command(job: &Job) -> Command {
    let mut command = Command::new(&job.command[0]);
    command.args(&job.command[1..]);
    let user = job.user.clone();
    let groups: Vec<Gid> = user.groups.iter().copied().map(Gid::from_raw).collect();
    // SAFETY: between fork and exec, `become_user` makes system calls and allocates nothing.
    unsafe { command.pre_exec(move || become_user(&user, &groups)) };
    command
}

fn become_user(user: &User, groups: &[Gid]) -> io::Result<()> {
    unistd::write(open(OOM_SCORE, OFlag::O_WRONLY, Mode::empty())?, b"0")?;
    prctl::set_thp_disable(false)?;
    unistd::setsid()?;
    // SAFETY: takes no pointer. The first stream that is a terminal becomes the controlling one.
    let _ = (0..3).any(|stream| unsafe { libc::ioctl(stream, libc::TIOCSCTTY, 0) } == 0);
    umask(Mode::from_bits_truncate(user.umask));
    for (resource, &(soft, hard)) in LIMITS.into_iter().zip(&user.limits) {
        // The guest's ceiling may be lower than the host's, and then its own limit stays.
        let _ = setrlimit(resource, soft, hard);
    }
    for &signal in &user.ignored_signals {
        // SAFETY: ignoring a signal needs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    unistd::setgroups(groups)?;
    unistd::setgid(Gid::from_raw(user.gid))?;
    Ok(unistd::setuid(Uid::from_raw(user.uid))?)
}
