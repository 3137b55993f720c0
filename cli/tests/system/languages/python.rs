//! Python's lines as sites, against what the interpreter itself says.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{by_reads, line_of};
use crate::program::daemon::{Daemon, Recording, with_shim};
use crate::support::{Capture, Case, Need, cases, source, succeeds};

const LAYERS: &str = "
def descend(depth, size):
    return descend(depth - 1, size) if depth else bytearray(size)
class Copied:
    def __init__(self, size): self.size = size
    def __copy__(self): return bytearray(self.size)
";
const LARGE: u64 = 100_003;
const ARRAYS: &str = "cli/tests/system/languages/arrays.py";

pub fn cases() -> Vec<Case> {
    cases![
        sites_are_the_lines_of_debians_stripped_python: [Need::Program("/usr/bin/python3")],
        sites_are_the_lines_of_python_3_12: [Need::Custom(|| missing("3.12"))],
        sites_are_the_lines_of_python_3_13: [Need::Custom(|| missing("3.13"))],
        a_newer_python_has_native_sites_and_a_note: [Need::Custom(|| missing("3.14"))],
        python_has_native_sites_on_request: [Need::Program("/usr/bin/python3")],
        the_top_sites_of_a_numpy_job_are_the_lines_of_its_arrays:
            [Need::Guest("6.1"), Need::PythonModule("numpy"), Need::Seconds(40)],
    ]
}

fn missing(version: &str) -> Option<String> {
    let answer = Command::new(format!("python{version}")).arg("--version").output();
    (!answer.is_ok_and(|it| it.status.success())).then(|| format!("needs python{version}"))
}

/// A virtual environment that has the package `layers`.
fn environment(folder: &Path, python: &str) -> PathBuf {
    succeeds(Command::new(python).args(["-m", "venv", "--without-pip"]).arg(folder.join("env")));
    let library = fs::read_dir(folder.join("env/lib")).unwrap().next().unwrap().unwrap().path();
    fs::write(library.join("site-packages/layers.py"), LAYERS).unwrap();
    folder.join("env/bin/python")
}

/// Its objects have `size` bytes and a little more.
fn record(folder: &Path, python: &Path, size: u64, (variable, value): (&str, &str)) -> Recording {
    let mut command = Command::new(python);
    command
        .arg(source("cli/tests/system/languages/sites.py"))
        .arg(size.to_string())
        .env(variable, value);
    let recording = Daemon::spawn(folder, with_shim(folder), &mut command).finish();
    assert_eq!(recording.lost, 0);
    recording
}

/// The size, function, file and line of each object.
fn expected(recording: &Recording) -> Vec<(u64, String, String, u32)> {
    let all = Vec::from_iter(recording.output.lines().map(|it| serde_json::from_str(it).unwrap()));
    assert_eq!(all.len(), 349);
    all
}

fn assert_sites(folder: &Path, python: &str) {
    let python = environment(folder, python);
    for (allocator, size) in [("pymalloc", LARGE), ("malloc", LARGE), ("malloc", 12_003)] {
        let recording = record(folder, &python, size, ("PYTHONMALLOC", allocator));
        assert_eq!(recording.notices, [""; 0]);
        for (size, function, file, line) in expected(&recording) {
            // The interpreter's start may have made one of that size too.
            let (frames, site) = &recording.stacks[&recording.objects(size).last().unwrap().stack];
            let found = (frames[*site].function.as_ref(), frames[*site].source.as_ref());
            assert_eq!(found, (Some(&function), Some(&(file, line))), "{size}: {frames:#?}");
            let has_packages = frames.iter().any(|it| it.module.ends_with("layers.py"));
            assert!(size >= LARGE || !has_packages, "{frames:#?}");
            if function == "größe_表" && size >= LARGE {
                // `sorted` lies between the two frames of Python, and the allocator within.
                let mut kinds = Vec::from_iter(frames.iter().map(|it| it.authorship().is_some()));
                kinds.dedup();
                assert!(kinds.starts_with(&[false, true, false, true]), "{frames:#?}");
            }
        }
        // An arena serves many lines.
        let arenas = recording.objects(1 << 20);
        assert!(arenas.iter().all(|it| recording.site(it.stack).authorship().is_none()));
        assert_eq!(arenas.is_empty(), allocator == "malloc");
    }
}

fn sites_are_the_lines_of_debians_stripped_python(folder: &Path) {
    assert_sites(folder, "/usr/bin/python3");
}

fn sites_are_the_lines_of_python_3_12(folder: &Path) {
    assert_sites(folder, "python3.12");
}

fn sites_are_the_lines_of_python_3_13(folder: &Path) {
    assert_sites(folder, "python3.13");
}

fn a_newer_python_has_native_sites_and_a_note(folder: &Path) {
    let recording = record(folder, &environment(folder, "python3.14"), LARGE, ("HMTT_SITES", ""));
    assert!(
        recording.notices[0].contains("Python 3.14 has native sites"),
        "{:?}",
        recording.notices
    );
    assert_native_sites(&recording);
}

fn python_has_native_sites_on_request(folder: &Path) {
    let python = environment(folder, "/usr/bin/python3");
    assert_native_sites(&record(folder, &python, LARGE, ("HMTT_SITES", "native")));
}

fn assert_native_sites(recording: &Recording) {
    for (size, ..) in expected(recording) {
        assert!(!recording.site(recording.objects(size)[0].stack).module.ends_with(".py"));
    }
}

fn the_top_sites_of_a_numpy_job_are_the_lines_of_its_arrays(folder: &Path) {
    fs::copy(source(ARRAYS), folder.join("arrays.py")).unwrap();
    // NumPy may be installed without its bytecode, and compiling it would outweigh an array.
    let job = "-X pycache_prefix=bytecode arrays.py";
    let mut python = Command::new("python3");
    succeeds(python.args(job.split(' ')).env_remove("PYTHONDONTWRITEBYTECODE").current_dir(folder));
    let words = format!("--machine simple --llc 1M --allocator table -- python3 {job}");
    let rows = by_reads(&Capture::of(folder, "cap", &words), "report --by site");
    let sites = rows.iter().map(|(name, _)| name.clone()).filter(|name| name.contains(".py:"));
    let line = |text| format!("main (arrays.py:{})", line_of(ARRAYS, text));
    assert_eq!(Vec::from_iter(sites.take(2)), [line("hot ="), line("warm =")], "{rows:?}");
    assert_eq!(rows[0].0, line("hot ="));
}
