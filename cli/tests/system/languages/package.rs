//! The Python package, installed from a wheel and used outside the checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::program::api::{built, story};
use crate::program::daemon::trace;
use crate::support::{Case, HMTT_BINARY, Need, cases, source, succeeds};

const BUILD: Need = Need::PythonModule("hatchling");
const PANDAS: Need = Need::PythonModule("pandas");
const GUEST: Need = Need::Guest("6.1");

pub fn cases() -> Vec<Case> {
    cases![
        the_package_marks_regions_and_names_buffers: [BUILD, Need::PythonModule("numpy")],
        the_packages_tables_equal_the_commands:
            [BUILD, GUEST, PANDAS, Need::PythonModule("polars"), Need::PythonModule("duckdb"), Need::Seconds(40)],
        the_notebook_example_plots_the_slow_line_first:
            [BUILD, GUEST, PANDAS, Need::PythonModule("matplotlib"), Need::Seconds(120)],
    ]
}

/// Returns the `bin` of a new environment, which sees the packages of the tests too.
fn install(folder: &Path) -> PathBuf {
    let python = |words: &[&str]| {
        succeeds(Command::new("python3").args(words).env("HMTT_BUILT", folder).current_dir(folder))
    };
    std::os::unix::fs::symlink(HMTT_BINARY, folder.join("hmtt")).unwrap();
    fs::copy(built().join("libhmtt_api.so"), folder.join("libhmtt_api.so")).unwrap();
    python(&["-m", "venv", "--without-pip", "env"]);
    let root = source("").display().to_string();
    python(&["-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", "wheels", &root]);
    let wheel = fs::read_dir(folder.join("wheels")).unwrap().next().unwrap().unwrap().path();
    python(&[
        "-m",
        "pip",
        "--python",
        "env/bin/python",
        "install",
        "--no-deps",
        wheel.to_str().unwrap(),
    ]);
    for name in ["hmtt", "libhmtt_api.so"] {
        fs::remove_file(folder.join(name)).unwrap();
    }
    let others = python(&["-c", "import site; print(*site.getsitepackages(), sep='\\n')"]);
    let library = fs::read_dir(folder.join("env/lib")).unwrap().next().unwrap().unwrap().path();
    fs::write(library.join("site-packages/tests.pth"), others).unwrap();
    folder.join("env/bin")
}

fn python(folder: &Path, script: &str) -> Command {
    let mut python = Command::new(install(folder).join("python"));
    python.arg(source(script)).current_dir(folder).env_remove("LD_LIBRARY_PATH");
    python
}

fn the_package_marks_regions_and_names_buffers(folder: &Path) {
    let mut python = python(folder, "cli/tests/system/languages/marks.py");
    assert_eq!(succeeds(python.env("HMTT_SOCKET", folder)), "6 double\n");
    let expected = "begin outer é|begin twice|end|end|begin fails|end|name 3000 bytes|name 800 matrix|\
                    name 728 reversed column|name 80 dates|name 4096 \\udcff";
    assert_eq!(story(&trace(folder, &mut python)).join("|"), expected);

    let mut example = Command::new(folder.join("env/bin/python"));
    let story = story(&trace(folder, example.arg(source("examples/regions.py")).arg("4096")));
    assert_eq!(story, ["name 4096 haystack", "begin search", "end", "begin copy", "end"]);
}

fn the_packages_tables_equal_the_commands(folder: &Path) {
    let mut python = python(folder, "cli/tests/system/languages/tables.py");
    let mut run = Command::new(folder.join("env/bin/hmtt"));
    run.args([
        "run",
        "--output=-a cap",
        "--llc",
        "256K",
        "--",
        "sh",
        "-c",
        "seq 30000 | sort -r | sort >/dev/null",
    ]);
    succeeds(run.current_dir(folder));
    assert!(succeeds(&mut python).ends_with("OK\n"));
}

fn the_notebook_example_plots_the_slow_line_first(folder: &Path) {
    let printed = succeeds(python(folder, "examples/notebook/plot.py").arg("60000"));
    let line = super::line_of("examples/notebook/orders.py", "pd.concat(");
    assert!(printed.lines().next().unwrap().contains(&format!("(orders.py:{line})")), "{printed}");
    assert!(fs::read(folder.join("traffic.png")).unwrap().starts_with(b"\x89PNG"));
}
