//! The program cannot tell that it is not on the host.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::{GUEST, LARGE, boot, run};
use crate::support::{Case, NEWEST_KERNEL, Need, cases, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        arguments_environment_streams_files_and_status_are_as_on_the_host: [GUEST],
        a_file_as_input_keeps_its_offset_and_a_closed_pipe_ends_the_program: [GUEST],
        the_guest_has_the_shape_that_was_asked_for: [GUEST, Need::Guest(NEWEST_KERNEL)],
        arguments_reach_the_kernel_and_qemu_and_files_still_work_by_9p: [GUEST],
    ]
}

const SCRIPT: &str = r#"
printf '[%s]\n' "$@" "$ODD" "$(pwd)" "$(id -u)" "$(umask)" "$(ulimit -s)"
cat; echo trouble >&2; echo done >/dev/stdout
printf 'a\0b' >'new file'; chmod 640 'new file'; mkdir made; mv 'new file' made
exit 42
"#;

fn arguments_environment_streams_files_and_status_are_as_on_the_host(folder: &Path) {
    let folder = folder.join("a folder, with 'é'");
    let input: Vec<u8> = (0..300_000).map(|_| fastrand::u8(..)).collect();
    let [native, traced] = [Command::new("env"), run(&folder, &[])].map(|mut command| {
        fs::create_dir(&folder).unwrap();
        command.args(["sh", "-c", SCRIPT, "sh", "two words", "\"it's\"", "", "größe\n", "--truth"]);
        command.arg(OsStr::from_bytes(b"\xff")).env("ODD", "a=b\n$c").env("HMTT_LOG", "error");
        command.current_dir(&folder).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let (mut pipe, input) = (child.stdin.take().unwrap(), input.clone());
        std::thread::spawn(move || pipe.write_all(&input));
        let output = child.wait_with_output().unwrap();
        let file = folder.join("made/new file");
        let made = (fs::read(&file).ok(), fs::metadata(&file).ok().map(|m| m.permissions().mode()));
        fs::remove_dir_all(&folder).unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap(), made, output.stdout)
    });
    assert_eq!((native.0, &native.1, &native.2), (Some(42), &traced.1, &traced.2));
    assert!(native == traced);
}

fn a_file_as_input_keeps_its_offset_and_a_closed_pipe_ends_the_program(folder: &Path) {
    fs::write(folder.join("input"), "skipped\nkept\n").unwrap();
    let mut input = File::open(folder.join("input")).unwrap();
    input.seek(SeekFrom::Start(8)).unwrap();
    let script = "test -f /dev/stdin && ! touch /usr/hmtt-test 2>/dev/null && cat && exec yes";
    let mut command = run(folder, &[]);
    command.args(["sh", "-c", script]).stdin(input).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.take(2).map(Result::unwrap).collect::<Vec<_>>(), ["kept", "y"]);
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGPIPE));
}

fn the_guest_has_the_shape_that_was_asked_for(folder: &Path) {
    let script = "uname -r; nproc; grep MemTotal /proc/meminfo";
    for (mut guest, series, cpus, gibs) in [
        (run(folder, &LARGE), "6.1.", "2", 5.5..6.0),
        (
            boot(folder, &["--kernel", NEWEST_KERNEL, "--cpus", "2"]),
            &format!("{NEWEST_KERNEL}."),
            "2",
            1.8..2.0,
        ),
        (boot(folder, &["--memory", "256M"]), "6.1.", "1", 0.15..0.25),
    ] {
        let printed = succeeds(guest.args(["sh", "-c", script]));
        let words: Vec<&str> = printed.split_whitespace().collect();
        assert!(words[0].starts_with(series) && words[1] == cpus, "{printed}");
        assert!(gibs.contains(&(words[3].parse::<f64>().unwrap() / 1024.0 / 1024.0)), "{printed}");
    }
}

fn arguments_reach_the_kernel_and_qemu_and_files_still_work_by_9p(folder: &Path) {
    let flags = "--memory 256M --kernel-arg init_on_alloc=0 \
                 --qemu-arg -smbios --qemu-arg type=1,product=ours";
    let mut command = run(folder, &flags.split(' ').collect::<Vec<_>>());
    let script = "cat /sys/class/dmi/id/product_name /proc/cmdline /proc/mounts >seen";
    let output = command.args(["sh", "-c", script]).env("HMTT_LOG", "warn").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("files come by 9p"), "{output:?}");
    let seen = fs::read_to_string(folder.join("seen")).unwrap();
    assert!(seen.starts_with("ours\n") && seen.contains(" init_on_alloc=0\n"), "{seen}");
    assert!(seen.contains("host / 9p ro,"), "{seen}");
}
