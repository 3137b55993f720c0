use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};

use super::{export, scene};
use crate::support::{Case, HMTT, cases, fails, hmtt, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        a_wrong_choice_names_the_valid_ones,
        a_failed_export_leaves_what_was_there,
        an_export_replaces_an_export_but_no_capture,
        a_closed_pipe_ends_an_export_quietly,
    ]
}

fn a_wrong_choice_names_the_valid_ones(folder: &Path) {
    let (capture, _) = scene::small(folder);
    for (format, more, expected) in [
        (
            "xlsx",
            &[][..],
            "csv, parquet, perfetto, pprof, dramsim3, ramulator, ramulator2, classic",
        ),
        (
            "csv",
            &["--columns", "pid,adress"],
            "no column \"adress\"; the columns are cycle, time_ns, op",
        ),
        ("csv", &["--columns", ""], "the columns are cycle"),
        ("csv", &["--columns", "pid,PID"], "named twice"),
        ("csv", &["--shard", "0/4"], "K from 1 to N"),
        ("csv", &["--shard", "5/4"], "K from 1 to N"),
        ("csv", &["--from", "soon"], "such as 1.5s"),
        ("csv", &["--from", "1s"], "µs"),
        ("csv", &["--from", "2us", "--to", "1us"], "µs"),
        ("csv", &["--pid", "7"], "100 (sort)"),
        ("csv", &["--region", "marge"], "\"merge\""),
        ("ramulator", &["--columns", "pid"], "only for csv, parquet"),
        ("parquet", &[], "add -o"),
    ] {
        let message = fails(export(&capture, format).args(more));
        assert!(message.contains(expected), "{message}");
    }
}

fn a_failed_export_leaves_what_was_there(folder: &Path) {
    let capture = scene::busy(folder, 20);
    succeeds(hmtt().arg("report").arg(&capture));
    let out = folder.join("out");
    fs::create_dir(&out).unwrap();
    fs::write(out.join("earlier"), "an earlier export").unwrap();
    for format in ["csv", "parquet", "perfetto", "classic"] {
        // With the signal ignored, a write past the limit fails as it would on a full disk.
        let mut limited = Command::new("sh");
        limited.args(["-c", "trap '' XFSZ; ulimit -f 8; exec \"$@\"", "sh", HMTT]);
        limited.args(export(&capture, format).get_args()).arg("-o").arg(out.join("earlier"));
        let message = fails(&mut limited);
        assert!(
            message.contains("File too large") && message.contains("earlier"),
            "{format}: {message}"
        );
        assert_eq!(fs::read_dir(&out).unwrap().count(), 1);
        assert_eq!(fs::read(out.join("earlier")).unwrap(), b"an earlier export");
    }
}

fn an_export_replaces_an_export_but_no_capture(folder: &Path) {
    let (capture, _) = scene::small(folder);
    let to = |format, name: &str| {
        let mut command = export(&capture, format);
        command.current_dir(folder).args(["-o", name]);
        command
    };
    succeeds(&mut to("csv", "out"));
    succeeds(&mut to("ramulator", "out"));
    assert!(fs::read_to_string(folder.join("out")).unwrap().starts_with("0x100040 R\n"));
    succeeds(&mut to("classic", "old.trace"));
    for (format, name) in [("classic", "old"), ("csv", "old.kt"), ("csv", "capture/manifest.json")]
    {
        assert!(fails(&mut to(format, name)).contains("part of a capture"));
    }
    assert!(fails(&mut to("csv", "capture")).contains("is a directory"));
    assert!(succeeds(&mut to("ramulator", "/dev/stdout")).starts_with("0x100040 R\n"));
}

fn a_closed_pipe_ends_an_export_quietly(folder: &Path) {
    let mut export = export(&scene::busy(folder, 20), "csv");
    let mut child = export.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}
