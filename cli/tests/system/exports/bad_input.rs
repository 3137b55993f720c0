use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::Stdio;

use super::{export, scene};
use crate::support::{Case, cases, fails, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        a_wrong_choice_names_the_valid_ones,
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
            "csv, parquet, arrow, perfetto, pprof, dramsim3, ramulator, ramulator2, callgrind, classic",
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
    for (format, name) in [("classic", "old"), ("csv", "old.kt")] {
        assert!(fails(&mut to(format, name)).contains("part of a capture"));
    }
    assert!(fails(&mut to("csv", "capture/manifest.json")).contains("a capture's own file"));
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
