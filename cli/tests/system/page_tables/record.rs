//! `hmtt record` as a user meets it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use hmtt_capture::Capture;
use hmtt_sync_user::Target;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::model::Model;
use super::rig::{Churn, Rig, churn, in_guest, shell, wait_until};
use crate::support::{HMTT, fails, hmtt, succeeds};

fn record(folder: &Path) -> Command {
    let mut record = hmtt();
    record.current_dir(folder).args(["record", "-o", "capture"]);
    record
}

fn replay(folder: &Path) -> Model {
    let capture = Capture::open(folder.join("capture")).unwrap();
    assert!(capture.manifest().finished);
    let (mut model, mut reader) = (Model::default(), capture.reader());
    for block in 0..capture.event_blocks().len() {
        let mut events = Vec::new();
        reader.events(block, &mut events).unwrap();
        events.iter().for_each(|event| model.apply(event));
    }
    model
}

/// Returns once it has attached to a sleeping workload.
fn record_sleeper(folder: &Path) -> (Child, Churn) {
    let sleeper = Churn(Churn::command(&churn(folder), 0, folder).spawn().unwrap());
    let mut record = record(folder);
    record.args(["-p", &sleeper.0.id().to_string()]).env("HMTT_LOG", "hmtt=info");
    let mut daemon = record.stderr(Stdio::piped()).spawn().unwrap();
    let mut messages = BufReader::new(daemon.stderr.as_mut().unwrap()).lines();
    assert!(messages.any(|line| line.unwrap().contains("Ctrl-C")));
    (daemon, sleeper)
}

pub fn a_command_is_followed_with_its_children_and_keeps_its_status(folder: &Path) {
    let script = ["--", "sh", "-c", "echo 'a b' | cat; exit 3"];
    let output = record(folder).args(script).output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"a b\n"[..]));
    let model = replay(folder);
    let mut names: Vec<&str> = model.ended.iter().map(|process| process.name.as_str()).collect();
    names.sort_unstable();
    assert_eq!(names, ["cat", "sh", "sh", "sh"]);
    assert!(model.processes.is_empty());
    let mode = fs::metadata(folder.join("capture")).unwrap().permissions().mode();
    assert_eq!(mode & 0o077, 0);
}

pub fn sigterm_finishes_the_capture(folder: &Path) {
    let (mut daemon, sleeper) = record_sleeper(folder);
    kill(Pid::from_raw(daemon.id() as i32), Signal::SIGTERM).unwrap();
    assert!(daemon.wait().unwrap().success());
    let pids: Vec<u32> = replay(folder).processes.values().map(|process| process.pid).collect();
    assert_eq!(pids, [sleeper.0.id()]);
}

pub fn recording_ends_with_the_followed_process(folder: &Path) {
    let (mut daemon, sleeper) = record_sleeper(folder);
    drop(sleeper);
    assert!(daemon.wait().unwrap().success());
    assert_eq!(replay(folder).ended.len(), 1);
}

pub fn a_killed_daemon_leaves_nothing_loaded(folder: &Path) {
    let (mut daemon, _sleeper) = record_sleeper(folder);
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", daemon.id())).unwrap().flatten();
    let facts: String = descriptors.flat_map(|file| fs::read_to_string(file.path())).collect();
    let programs: Vec<&str> =
        facts.lines().filter_map(|line| line.strip_prefix("prog_id:")).collect();
    let is_loaded = |id: &&str| {
        let mut show = Command::new("bpftool");
        show.args(["prog", "show", "id", id.trim()]).output().unwrap().status.success()
    };
    assert!(programs.first().is_some_and(is_loaded));
    daemon.kill().unwrap();
    daemon.wait().unwrap();
    wait_until("the hooks were gone", || !programs.iter().any(is_loaded));
}

pub fn pids_are_those_of_the_daemons_namespace(folder: &Path) {
    let mut unshared = Command::new("unshare");
    unshared.current_dir(folder).args(["--pid", "--fork", HMTT, "record", "-o", "capture"]);
    let pid = succeeds(unshared.args(["--", "sh", "-c", "echo $$"]));
    assert_eq!(replay(folder).ended[0].pid.to_string(), pid.trim());
}

pub fn what_cannot_be_recorded_is_named_and_leaves_no_capture(folder: &Path) {
    let mut gone = Command::new("true").spawn().unwrap();
    gone.wait().unwrap();
    let gone = gone.id().to_string();
    let cases: [(&[&str], &str); 3] = [
        (&["-p", &gone], "no running process"),
        (&["--cgroup", "/etc"], "cgroup hierarchy"),
        (&["--", "/no/such/program"], "cannot run /no/such/program"),
    ];
    for (arguments, expected) in cases {
        let message = fails(record(folder).args(arguments));
        assert!(message.contains(expected), "{message}");
        assert!(!folder.join("capture").exists());
    }
    let hidden = "mount -t tmpfs none /sys/kernel/btf && exec \"$@\"";
    let settings: [(&[&str], &str); 2] = [
        (&["setpriv", "--bounding-set=-all", "--inh-caps=-all"], "run as root"),
        (&["unshare", "--mount", "sh", "-c", hidden, "sh"], "CONFIG_DEBUG_INFO_BTF"),
    ];
    for (setting, expected) in settings {
        let mut command = Command::new(setting[0]);
        command.current_dir(folder).args(&setting[1..]);
        let message = fails(command.args([HMTT, "record", "-o", "capture", "--", "true"]));
        assert!(message.contains(expected), "{message}");
    }
}

pub fn a_cgroup_is_followed_as_processes_join_it(folder: &Path) {
    in_guest(folder, "6.1", "a_cgroup_is_followed_as_processes_join_it", || {
        shell("cd /dev/shm; mkdir groups; mount -t cgroup2 none groups; mkdir -p groups/in/below");
        let (shared, group) = (Path::new("/dev/shm"), Path::new("/dev/shm/groups/in"));
        let start = || Churn(Churn::command(&churn(folder), 1, shared).spawn().unwrap());
        let (early, mut late, _outside) = (start(), start(), start());
        fs::write(group.join("cgroup.procs"), early.0.id().to_string()).unwrap();
        let mut rig = Rig::attach(Rig::options(Target::Cgroup(group.into())), 1 << 16);
        rig.compare(1, "attaching");
        fs::write(group.join("below/cgroup.procs"), late.0.id().to_string()).unwrap();
        late.ask("change");
        rig.compare(3, "joining");
    });
}
