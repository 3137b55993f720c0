//! Each failure gives one message, leaves no QEMU behind, and keeps what was captured.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{GUEST, boot, heeding_ctrl_c, info, run, under};
use crate::support::{Case, Need, cases, compile, fails, wait_until};

pub fn cases() -> Vec<Case> {
    cases![
        bad_requests_are_refused_before_a_guest_starts,
        a_missing_qemu_names_its_package: [GUEST],
        a_panic_is_named_and_the_trace_kept: [GUEST, Need::Root],
        a_hang_is_ended_and_the_trace_kept: [GUEST],
        ctrl_c_reaches_the_program: [GUEST],
        signals_that_the_user_ignores_end_neither_hmtt_nor_the_program: [GUEST],
        running_out_of_memory_names_the_flag: [GUEST],
        a_killed_qemu_is_named_with_its_signal: [GUEST],
        boot_gives_up_on_a_guest_that_hangs_or_is_ended: [GUEST],
        a_limit_on_file_sizes_reaches_the_program_and_its_cost_is_named: [GUEST],
        qemu_dies_with_a_killed_hmtt: [GUEST],
    ]
}

fn bad_requests_are_refused_before_a_guest_starts(folder: &Path) {
    fs::write(folder.join("text"), "not a program, nor a kernel").unwrap();
    for (flags, program, status, cause) in [
        (&[][..], "no-such-program", 127, "cannot run no-such-program"),
        (&[], "./text", 126, "Permission denied"),
        (&["--memory", "64M"], "true", 125, "--memory 256M"),
        (&["--kernel", "text"], "true", 125, "not an x86 Linux kernel"),
        (&["--writable", "nowhere"], "true", 125, "nowhere"),
    ] {
        let output = run(folder, flags).arg(program).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.contains(cause) && message.lines().count() == 1, "{message}");
        assert_eq!(output.status.code(), Some(status));
        assert!(!folder.join("cap").exists());
    }
    fs::create_dir(folder.join("cap")).unwrap();
    assert!(fails(run(folder, &[]).arg("true")).contains("exists already"));
}

fn a_missing_qemu_names_its_package(folder: &Path) {
    std::os::unix::fs::symlink("/bin/busybox", folder.join("busybox")).unwrap();
    let message = fails(run(folder, &[]).arg("/bin/true").env("PATH", folder));
    assert!(message.contains("apt-get install qemu-system-x86"), "{message}");
}

struct Running {
    hmtt: Child,
    qemu: Pid,
}

/// Returns once the script has begun. It goes on when its input ends.
fn start(folder: &Path, flags: &[&str], script: &str) -> Running {
    await_first_line(run(folder, flags), &format!("echo; read _; {script}"))
}

fn await_first_line(mut command: Command, script: &str) -> Running {
    command.args(["sh", "-c", script]).env("HMTT_LOG", "warn");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut hmtt = heeding_ctrl_c(&mut command).spawn().unwrap();
    BufReader::new(hmtt.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", hmtt.id())).unwrap();
    Running { hmtt, qemu: Pid::from_raw(children.trim().parse().unwrap()) }
}

impl Running {
    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.hmtt.id() as i32), signal).unwrap();
    }

    fn ends_with(self, folder: &Path, cause: &str, finished: bool) -> ExitStatus {
        let output = self.hmtt.wait_with_output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.contains(cause) && message.matches("hmtt: ").count() == 1, "{message}");
        assert!(kill(self.qemu, None).is_err());
        let trust = &info(&folder.join("cap"))["trust"];
        assert!(trust["accesses"].as_u64().unwrap() > 1000, "{trust}");
        assert_eq!(trust["finished"], finished);
        output.status
    }
}

fn a_panic_is_named_and_the_trace_kept(folder: &Path) {
    // The folder exists in the guest alone, so this can never reach the host's kernel.
    let running = start(folder, &[], "test -d /dev/hmtt && echo c >/proc/sysrq-trigger");
    let status = running.ends_with(folder, "panicked: sysrq triggered crash", false);
    assert_eq!(status.code(), Some(125));
}

fn a_hang_is_ended_and_the_trace_kept(folder: &Path) {
    let running = start(folder, &["--patience", "15s"], "sleep 1000");
    wait_until("stored records", || {
        info(&folder.join("cap"))["trust"]["accesses"].as_u64() > Some(1000)
    });
    kill(running.qemu, Signal::SIGSTOP).unwrap();
    assert_eq!(running.ends_with(folder, "hangs", false).code(), Some(125));
}

fn ctrl_c_reaches_the_program(folder: &Path) {
    let mut running = start(folder, &[], "true");
    // Keeps the shell reading: dash puts off a SIGINT that comes while it starts a command.
    let _input = running.hmtt.stdin.take();
    running.signal(Signal::SIGINT);
    assert_eq!(running.ends_with(folder, "interrupted", true).signal(), Some(libc::SIGINT));
}

fn signals_that_the_user_ignores_end_neither_hmtt_nor_the_program(folder: &Path) {
    let command = under(r#"trap '' HUP USR1 40 && exec "$@""#, &run(folder, &[]));
    let script = "echo; read _; kill -HUP $$; kill -USR1 $$; kill -40 $$; exit 7";
    let running = await_first_line(command, script);
    running.signal(Signal::SIGHUP);
    let output = running.hmtt.wait_with_output().unwrap();
    assert!(output.status.code() == Some(7) && output.stderr.is_empty(), "{output:?}");
}

fn running_out_of_memory_names_the_flag(folder: &Path) {
    compile::<&str>(folder, "cli/tests/system/virtual_card/glutton.c", &[]);
    let running = start(folder, &["--memory", "256M"], "exec ./glutton");
    assert_eq!(running.ends_with(folder, "--memory", true).signal(), Some(libc::SIGKILL));
}

fn a_killed_qemu_is_named_with_its_signal(folder: &Path) {
    let script = "exec 5<>data; echo written >&5; echo; sleep 1000";
    let running = await_first_line(run(folder, &[]), script);
    wait_until("stored records", || {
        info(&folder.join("cap"))["trust"]["accesses"].as_u64() > Some(1000)
    });
    kill(running.qemu, Signal::SIGKILL).unwrap();
    assert_eq!(running.ends_with(folder, "killed by SIGKILL", false).code(), Some(125));
    assert_eq!(fs::read_to_string(folder.join("data")).unwrap(), "written\n");
}

fn boot_gives_up_on_a_guest_that_hangs_or_is_ended(folder: &Path) {
    for (signal, patience, cause) in
        [(Signal::SIGTERM, "2min", "killed by SIGTERM"), (Signal::SIGSTOP, "10s", "for 10 s")]
    {
        let command = boot(folder, &["--patience", patience]);
        let running = await_first_line(command, "exec 5<>data; echo; sleep 1000");
        kill(running.qemu, signal).unwrap();
        let message = String::from_utf8(running.hmtt.wait_with_output().unwrap().stderr).unwrap();
        assert!(message.contains(cause) && message.contains("/data was open"), "{message}");
    }
}

fn a_limit_on_file_sizes_reaches_the_program_and_its_cost_is_named(folder: &Path) {
    let mut command = under(r#"ulimit -f 100000 && exec "$@""#, &run(folder, &[]));
    let output = command.args(["sh", "-c", "ulimit -f >limit"]).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && message.contains("ulimit -f"), "{message}");
    assert_eq!(fs::read_to_string(folder.join("limit")).unwrap(), "100000\n");
}

fn qemu_dies_with_a_killed_hmtt(folder: &Path) {
    let mut running = start(folder, &[], "sleep 1000");
    running.signal(Signal::SIGKILL);
    running.hmtt.wait().unwrap();
    let state = || fs::read_to_string(format!("/proc/{}/stat", running.qemu));
    wait_until("QEMU's end", || state().map_or(true, |state| state.contains(") Z ")));
    assert_eq!(info(&folder.join("cap"))["trust"]["finished"], false);
}
