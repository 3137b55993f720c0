//! The running processes that a target names.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use procfs::process::{Process, StatFlags};

use crate::Error;

pub fn cgroup_id(path: &Path) -> Result<u64, Error> {
    let id = fs::metadata(path.join("cgroup.controllers")).and_then(|_| fs::metadata(path));
    Ok(id.map_err(|source| Error::Cgroup { path: path.into(), source })?.ino())
}

/// The processes in a cgroup and below it. Cgroups may vanish while they are read.
pub fn cgroup_members(path: &Path, members: &mut BTreeSet<u32>) -> io::Result<()> {
    let pids = fs::read_to_string(path.join("cgroup.procs")).unwrap_or_default();
    // A process of another pid namespace is listed as 0.
    members.extend(pids.lines().filter_map(|pid| pid.parse().ok()).filter(|pid: &u32| *pid != 0));
    for entry in fs::read_dir(path)?.flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            let _ = cgroup_members(&entry.path(), members);
        }
    }
    Ok(())
}

/// Whether /proc counts pids as we do, which it does not after a bare `unshare --pid`.
pub fn proc_is_ours() -> bool {
    Process::myself().is_ok_and(|me| me.pid as u32 == std::process::id())
}

/// The processes, apart from this one, whose parents are in `family` and that are not in it.
pub fn children(family: &BTreeSet<u32>) -> Vec<u32> {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    let stats = processes.filter_map(|process| process.stat().ok());
    let children = stats.filter(|stat| family.contains(&(stat.ppid as u32)));
    let pids = children.map(|stat| stat.pid as u32);
    pids.filter(|pid| !family.contains(pid) && *pid != std::process::id()).collect()
}

/// The id and name of each thread but the first.
pub fn threads(pid: u32) -> Vec<(u32, String)> {
    let tasks = Process::new(pid as i32).and_then(|process| process.tasks());
    let others = tasks.into_iter().flatten().flatten().filter(|task| task.tid != task.pid);
    others.filter_map(|task| Some((task.tid as u32, task.stat().ok()?.comm))).collect()
}

/// Whether some thread has this id.
pub fn exists(tid: u32) -> bool {
    kill(Pid::from_raw(tid as i32), None) != Err(Errno::ESRCH)
}

/// Whether the thread is gone or on its way out. It keeps its id long after the hook at its end.
pub fn has_begun_to_end(tid: u32, proc_is_ours: bool) -> bool {
    let stat = || Process::new(tid as i32)?.task_from_tid(tid as i32)?.stat();
    let is_exiting = || stat().is_ok_and(|stat| stat.flags & StatFlags::PF_EXITING.bits() != 0);
    (proc_is_ours && is_exiting()) || !exists(tid)
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use nix::sys::wait::{Id, WaitPidFlag, waitid};

    use super::*;

    #[test]
    fn a_thread_that_still_has_its_id_may_have_ended() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let tid = child.id();
        assert!(!has_begun_to_end(tid, true));
        drop(child.stdin.take());
        let unreaped = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
        waitid(Id::Pid(Pid::from_raw(tid as i32)), unreaped).unwrap();
        assert!(exists(tid) && has_begun_to_end(tid, true));
        child.wait().unwrap();
        assert!(has_begun_to_end(tid, false));
    }
}
