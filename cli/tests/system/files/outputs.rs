//! No command replaces an input, a capture's file, or a whole output by a cut one.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{assert_says, inventory, read, refusal, shell, unprivileged};
use crate::exports::scene;
use crate::support::{Case, Need, cases, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        no_name_for_an_input_or_a_captures_file_is_written,
        a_new_folder_or_key_takes_nothing_over,
        a_size_limit_is_an_error_and_leaves_what_was_there,
        a_full_disk_leaves_what_was_there: [Need::Custom(own_mounts)],
        an_interrupt_leaves_what_was_there,
        a_replaced_file_keeps_its_links_and_mode,
        pipes_and_descriptors_are_written_where_they_are,
        a_file_that_may_not_be_written_is_not_replaced,
        a_log_grows_by_whole_lines,
        a_size_limit_stops_a_recording_with_an_error: [Need::Root],
        a_recorded_program_meets_a_size_limit_as_it_would_alone: [Need::Root],
    ]
}

/// Each reads `$in`, and ends where the name of its file goes.
const WRITERS: [&str; 5] = [
    "hmtt report $in --layout layout --html",
    "hmtt compare $in --with $in --layout layout --html",
    "hmtt export $in --layout layout --format csv -o",
    "hmtt export $in --layout layout --format parquet -o",
    "hmtt watch $in --layout layout --log",
];

/// Makes `capture` with its index, the same as `x.trace` and `x.kt`, and a `layout`.
fn furnish(folder: &Path) {
    scene::busy(folder, 20);
    let script = "hmtt export capture --format classic -o x; echo 'cycle_ns = 2' >layout";
    succeeds(&mut shell(folder, script));
}

fn no_name_for_an_input_or_a_captures_file_is_written(folder: &Path) {
    furnish(folder);
    let names = "ln -s x.trace soft; ln x.trace hard; ln x.kt hard-log; ln -s capture door
        ln capture/bus-000000.seg hard-segment; ln -s capture/bus-000001.seg dangling
        echo 'int key = 1; int main(void) {}' | cc -xc - -o server
        echo 'rule = { name = \"key\", symbol = \"key\", file = \"server\" }' >rules";
    succeeds(&mut shell(folder, names));
    let before = inventory(folder);
    for (name, cause) in [
        ("x.trace", "is an input"),
        ("soft", "is an input"),
        ("hard", "is an input"),
        ("hard-log", "is an input"),
        ("capture/../layout", "is an input"),
        ("/dev/stdout >>x.trace", "is an input"),
        ("capture/bus-000000.seg", "a capture's own file"),
        ("door/manifest.copy", "a capture's own file"),
        ("capture/index/values", "a capture's own file"),
        ("hard-segment", "part of a capture"),
        ("capture/truth.zst", "a capture's own file"),
        ("dangling", "a capture's own file"),
        ("capture", "is a directory"),
        ("absent/page", "No such file"),
    ] {
        for writer in WRITERS {
            let script = format!("in=x.trace; {writer} {name}");
            assert_says(&refusal(&mut shell(folder, &script)), cause);
        }
    }
    for (script, cause) in [
        ("hmtt watch capture --rules rules --log rules", "is an input"),
        ("hmtt watch capture --rules rules --log server", "is an input"),
        ("hmtt report capture --html x.kt", "part of a capture"),
        ("hmtt export capture --format classic -o /dev/null", "two files"),
        ("hmtt card simulate x.trace --card x.trace", "part of a capture"),
        ("hmtt card simulate x.trace --card layout", "exists"),
    ] {
        assert_says(&refusal(&mut shell(folder, script)), cause);
    }
    assert_eq!(inventory(folder), before);
    // Any other name in a capture is the user's.
    succeeds(&mut shell(folder, "for _ in 1 2; do hmtt report capture --html capture/page; done"));
}

fn a_new_folder_or_key_takes_nothing_over(folder: &Path) {
    furnish(folder);
    let setting = "mkdir empty keys pages; ln -s empty way; echo mine >keys/daemon.pem
        ln -s ../x.trace pages/hmtt-who.1; echo mine >pages/memory";
    succeeds(&mut shell(folder, setting));
    let before = inventory(folder);
    for (script, cause) in [
        ("hmtt import x.trace -o capture", "not an empty directory"),
        ("hmtt import x.trace -o x.trace", "not an empty directory"),
        ("hmtt import x.trace -o capture/events-000001.seg", "a capture's own file"),
        ("hmtt import x.trace -o capture/bus-000001.seg/new", "a capture's own file"),
        ("hmtt man capture/bus-000001.seg", "a capture's own file"),
        ("hmtt record --repeat 2 -o capture/bus-000001.seg -- true", "a capture's own file"),
        ("hmtt keys -o capture/bus-000001.seg/keys", "a capture's own file"),
        ("hmtt card simulate x.trace --card pages/card.toml", "pages/memory exists"),
        ("hmtt import x.trace --layout ddr4 -o way", "no kernel tags"),
        ("hmtt doctor --module-source keys", "not an empty directory"),
        ("hmtt keys -o keys", "exists"),
        ("hmtt man pages", "part of a capture"),
    ] {
        assert_says(&refusal(&mut shell(folder, script)), cause);
    }
    assert_eq!(inventory(folder), before);
}

/// Each writes more than 512 bytes into `out`, where `earlier` and `hmtt.1` are.
const LARGE_WRITERS: [&str; 10] = [
    "hmtt report capture --html out/earlier",
    "hmtt compare capture --with capture --html out/earlier",
    "hmtt export capture --format csv -o out/earlier",
    "hmtt export capture --format parquet -o out/earlier",
    "hmtt export capture --format perfetto -o out/earlier",
    "hmtt export capture --format classic -o out/earlier",
    "hmtt import x.trace -o out/new",
    "hmtt man out",
    "hmtt keys -o out",
    "hmtt doctor --module-source out/new",
];
const EARLIER: &str = "echo whole >out/earlier; echo whole >out/hmtt.1";

fn a_size_limit_is_an_error_and_leaves_what_was_there(folder: &Path) {
    furnish(folder);
    succeeds(&mut shell(folder, &format!("mkdir out; {EARLIER}")));
    let before = inventory(folder);
    for writer in LARGE_WRITERS {
        let message = refusal(&mut shell(folder, &format!("ulimit -f 1; {writer}")));
        assert_eq!(message.matches("File too large").count(), 1, "{message}");
        assert_eq!(inventory(folder), before, "{writer}");
    }
    let simulated = "ulimit -f 1000; hmtt card simulate x.trace --card out/card.toml";
    assert_says(&refusal(&mut shell(folder, simulated)), "File too large");
    assert_eq!(inventory(folder), before);
    let redirected = "ulimit -f 1; hmtt export capture --format csv >cut";
    assert_says(&refusal(&mut shell(folder, redirected)), "File too large");
}

fn own_mounts() -> Option<String> {
    let script = "unshare --map-root-user --mount mount -t tmpfs disk /tmp";
    let works = shell("/".as_ref(), script).output().is_ok_and(|out| out.status.success());
    (!works).then(|| "needs a mount namespace".into())
}

fn a_full_disk_leaves_what_was_there(folder: &Path) {
    furnish(folder);
    fs::create_dir(folder.join("out")).unwrap();
    for writer in LARGE_WRITERS {
        let script = format!(
            "mount -t tmpfs -o size=8k disk out; {EARLIER}
             {writer} 2>said && exit 1; ls -A out; cat out/*"
        );
        let mut command = shell(folder, "unshare --map-root-user --mount sh -ec \"$0\"");
        assert_eq!(succeeds(command.arg(script)), "earlier\nhmtt.1\nwhole\nwhole\n", "{writer}");
        assert_says(&read(folder, "said"), "No space left");
        assert_says(&read(folder, "said"), "out/");
    }
}

fn an_interrupt_leaves_what_was_there(folder: &Path) {
    succeeds(&mut shell(folder, "mkfifo slow.trace; mkdir scratch; echo whole >earlier"));
    let before = inventory(folder);
    for (command, signal) in [
        ("report slow.trace --html earlier", Signal::SIGINT),
        ("export slow.trace --format parquet -o earlier", Signal::SIGTERM),
        ("export slow.trace --format classic -o new", Signal::SIGHUP),
        ("import slow.trace -o new", Signal::SIGINT),
    ] {
        let script = format!("exec env --default-signal TMPDIR=scratch hmtt {command}");
        let mut child = shell(folder, &script).spawn().unwrap();
        // This returns once the command has begun its files, and turns to its input.
        let _input = File::options().write(true).open(folder.join("slow.trace")).unwrap();
        assert_ne!(inventory(folder), before, "{command}");
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal as i32), "{command}");
        assert_eq!(inventory(folder), before, "{command}");
    }
}

fn a_replaced_file_keeps_its_links_and_mode(folder: &Path) {
    scene::small(folder);
    let script = "mkdir kept; echo old >kept/page; chmod 640 kept/page; ln kept/page snapshot
        chown 12:34 kept/page 2>/dev/null || true; ln -s kept/page link; ln -s kept/new dangling";
    succeeds(&mut shell(folder, script));
    let facts = |name: &str| folder.join(name).metadata().map(|it| (it.mode(), it.uid(), it.gid()));
    let before = facts("kept/page").unwrap();
    let script = "umask 027; hmtt report capture --html link; hmtt report capture --html dangling";
    succeeds(&mut shell(folder, script));
    assert!(folder.join("link").is_symlink() && folder.join("dangling").is_symlink());
    assert_says(&read(folder, "kept/page"), "</html>");
    assert_eq!(facts("kept/page").unwrap(), before);
    assert_eq!(facts("kept/new").unwrap().0 & 0o777, 0o640);
    assert_eq!(read(folder, "snapshot"), "old\n");
}

fn pipes_and_descriptors_are_written_where_they_are(folder: &Path) {
    scene::small(folder);
    let script = "export='hmtt export capture --format ramulator --pid 200 -o'
        mkfifo pipe; cat pipe >piped & $export pipe; wait; test -p pipe
        { echo before; $export /dev/stdout; echo after; } >shared
        echo before >third; $export /dev/fd/3 3>>third
        $export /dev/null; test -c /dev/null";
    succeeds(&mut shell(folder, script));
    assert_eq!(read(folder, "piped"), "0x120000fc0 R\n");
    assert_eq!(read(folder, "shared"), "before\n0x120000fc0 R\nafter\n");
    assert_eq!(read(folder, "third"), "before\n0x120000fc0 R\n");
    let full = refusal(&mut shell(folder, "hmtt report capture --html /dev/full"));
    assert_says(&full, "cannot write /dev/full: No space left");
}

fn a_file_that_may_not_be_written_is_not_replaced(folder: &Path) {
    furnish(folder);
    let script =
        "echo whole >kept; chmod 444 kept; mkdir shut; echo whole >shut/open; chmod 555 shut";
    succeeds(&mut shell(folder, script));
    for writer in &WRITERS[..4] {
        for (name, cause) in [("kept", "with mode 444"), ("shut/open", "shut belongs to")] {
            let script = format!("in=capture; {writer} {name}");
            assert_says(&refusal(&mut unprivileged(folder, &script)), cause);
            assert_eq!(read(folder, name), "whole\n");
        }
    }
    succeeds(&mut shell(folder, "chmod 755 shut"));
}

fn a_log_grows_by_whole_lines(folder: &Path) {
    super::text::spied_on(folder);
    let script = "printf '{\"cut' >log; hmtt watch capture --log log; hmtt watch capture --log log";
    let alerts = succeeds(&mut shell(folder, script));
    assert_eq!(alerts.lines().count(), 2);
    assert_eq!(read(folder, "log"), format!("{{\"cut\n{alerts}"));
}

fn a_size_limit_stops_a_recording_with_an_error(folder: &Path) {
    let script = "ulimit -f 4
        hmtt record -o capture --heap off -- sh -c 'for _ in `seq 30`; do /bin/true; done; echo >ran'";
    assert_says(&refusal(&mut shell(folder, script)), "File too large");
    assert!(folder.join("ran").exists());
    assert_says(&succeeds(&mut shell(folder, "hmtt info capture")), "unfinished");
}

fn a_recorded_program_meets_a_size_limit_as_it_would_alone(folder: &Path) {
    let program =
        "sh -c 'grep ^SigIgn /proc/self/status | tail -c 8; ulimit -f 1; seq 9999 >big; echo $?'";
    for (setting, status) in [("--default-signal", "\n153\n"), ("--ignore-signal", "\n1\n")] {
        let run = |tracer: &str| {
            let script = format!("rm -rf capture; env {setting}=XFSZ {tracer} {program}");
            succeeds(&mut shell(folder, &script))
        };
        assert_says(&run(""), status);
        assert_eq!(run("hmtt record -o capture --"), run(""));
    }
}
