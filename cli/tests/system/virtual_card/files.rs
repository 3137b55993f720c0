//! Writable folders act as local ones do, and what is written to them is never lost in silence.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use super::{GUEST, boot, run, under};
use crate::support::{Case, NEWEST_KERNEL, Need, cases, compile, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        files_act_as_they_do_natively: [GUEST],
        files_act_as_they_do_natively_on_the_newest_kernel: [Need::Guest(NEWEST_KERNEL)],
        pythons_temporary_files_and_processes_work: [GUEST, Need::Program("python3")],
        only_writable_folders_take_writes: [GUEST],
        a_file_that_the_host_has_replaced_is_opened_anew: [GUEST],
        a_full_disk_is_named_with_its_file: [GUEST, Need::Root],
    ]
}

/// What `local_files.c` prints and leaves behind must be the same natively and under `guest`.
fn assert_as_native(folder: &Path, guest: fn(&Path) -> Command) {
    let program = compile::<&str>(folder, "cli/tests/system/virtual_card/local_files.c", &[]);
    let [native, guest] = [("native", None), ("guest", Some(guest))].map(|(name, guest)| {
        let folder = folder.join(name);
        fs::create_dir(&folder).unwrap();
        let command = guest.map_or(Command::new("env"), |guest| guest(&folder));
        // Fewer than the program has files.
        let mut command = under(r#"ulimit -n 200 && exec "$@""#, &command);
        let printed = succeeds(command.arg(&program).current_dir(&folder));
        let list = "find . -name cap -prune -o ! -type d -printf '%p %M %n %U %s %l\n' \
                    -type f -exec cksum {} ';' | sort";
        printed + &succeeds(Command::new("sh").args(["-c", list]).current_dir(&folder))
    });
    assert!(native.contains("'older'") && native.contains("./socket s"), "{native}");
    assert_eq!(native, guest);
}

fn files_act_as_they_do_natively(folder: &Path) {
    assert_as_native(folder, |folder| run(folder, &[]));
}

fn files_act_as_they_do_natively_on_the_newest_kernel(folder: &Path) {
    assert_as_native(folder, |folder| boot(folder, &["--kernel", NEWEST_KERNEL, "--cpus", "2"]));
}

fn pythons_temporary_files_and_processes_work(folder: &Path) {
    let script = "
import multiprocessing, tempfile
with tempfile.TemporaryFile() as file:
    file.truncate(5)
    print(file.read())
with multiprocessing.Manager() as manager, multiprocessing.Pool(1) as pool:
    print(pool.map(abs, manager.list([-1, -2])))
";
    let printed = succeeds(boot(folder, &[]).args(["python3", "-S", "-c", script]));
    assert_eq!(printed, "b'\\x00\\x00\\x00\\x00\\x00'\n[1, 2]\n");
}

fn only_writable_folders_take_writes(folder: &Path) {
    let outside = tempfile::tempdir_in("/var/tmp").unwrap();
    let [open, closed] = ["open", "closed"].map(|name| outside.path().join(name));
    let script = r#"echo one >>"$0/log"; ln -s "$1" way; cd way; echo two >>kept; rm kept; :>new"#;
    fs::create_dir(&open).and(fs::create_dir(&closed)).unwrap();
    fs::write(closed.join("kept"), "as it was").unwrap();
    let flags = ["--writable", open.to_str().unwrap()];
    for mut guest in [run(folder, &flags), boot(folder, &flags)] {
        let output = guest.args(["sh", "-c", script]).args([&open, &closed]).output().unwrap();
        let complaints = String::from_utf8(output.stderr).unwrap();
        assert_eq!(complaints.matches("Read-only file system").count(), 3, "{complaints}");
        fs::remove_file(folder.join("way")).unwrap();
    }
    assert_eq!(fs::read_to_string(open.join("log")).unwrap(), "one\none\n");
    assert_eq!(fs::read_to_string(closed.join("kept")).unwrap(), "as it was");
    assert_eq!(fs::read_dir(&closed).unwrap().count(), 1);
}

fn a_file_that_the_host_has_replaced_is_opened_anew(folder: &Path) {
    let mut command = boot(folder, &[]);
    command.args(["sh", "-c", "echo first >>log; echo; read _; echo second >>log"]);
    let mut guest = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(guest.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    fs::rename(folder.join("log"), folder.join("log.1")).unwrap();
    fs::write(folder.join("log"), "rotated\n").unwrap();
    assert!(guest.wait().unwrap().success());
    let logs = ["log.1", "log"].map(|name| fs::read_to_string(folder.join(name)).unwrap());
    assert_eq!(logs, ["first\n", "rotated\nsecond\n"]);
}

fn a_full_disk_is_named_with_its_file(folder: &Path) {
    let program = compile::<&str>(folder, "cli/tests/system/virtual_card/scribbler.c", &[]);
    fs::create_dir(folder.join("small")).unwrap();
    let on_a_small_disk = |command: &Command| {
        let script = r#"exec unshare -m sh -c 'mount -t tmpfs -o size=64K none small &&
            cd small && exec "$@"' sh "$@""#;
        let output = under(script, command).env("HMTT_LOG", "warn").output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(125), "{message}");
        (String::from_utf8(output.stdout).unwrap(), message)
    };
    let (printed, message) = on_a_small_disk(boot(folder, &[]).arg(&program));
    assert_eq!(printed, "write: No space left on device\n");
    let expected = "small/mapped lacks some of what the program wrote to it: No space left";
    assert!(message.contains(expected) && message.lines().count() == 1, "{message}");

    let (_, message) = on_a_small_disk(run(folder, &["--truth", "--llc", "4K"]).arg("true"));
    let cause = message.lines().next().unwrap();
    assert!(cause.contains("cap/") && cause.contains("No space left"), "{message}");
    assert!(!message.contains("read the card"), "{message}");
}
