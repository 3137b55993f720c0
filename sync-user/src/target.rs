//! The running processes that a target names.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use procfs::process::Process;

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
