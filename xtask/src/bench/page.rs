//! The HTML report of real captures, and of the largest. `cli/benches/page.rs` makes those pages and opens them.

use anyhow::Result;

use super::{Bench, figures_of, real_captures, show};
use crate::install;

pub fn run(bench: &Bench) -> Result<()> {
    for capture in real_captures::all(bench)? {
        for (what, flags, runs, target) in [
            ("", &[][..], 3, &*capture.at_most(12)),
            (", all analyses", &["--all-analyses"], 1, ""),
        ] {
            let write = || {
                let mut command = bench.hmtt();
                command.env("HMTT_LOG", "warn").arg("report").arg(&capture.path).args(flags);
                command.arg("--html").arg(bench.scratch.join("page.html"));
                Ok(command)
            };
            // The first command on a capture makes its index.
            bench.ask(&["info"], &capture.path)?;
            show(
                &format!("the page of {}{what}, to md5sum", capture.name),
                &bench.ratio(runs, write, || capture.md5sum())?,
                target,
            );
        }
    }
    install::packages(&["chromium", "python3-venv"])?;
    let path = install::path_with_python()?;
    for figures in figures_of("page", |cargo| _ = cargo.env("PATH", path))? {
        let figure = |key| figures[key].as_f64().unwrap_or(f64::NAN);
        let what = format!("the page of {}", figures["what"].as_str().unwrap_or_default());
        show(&what, &format!("{:.2} MB", figure("bytes") / 1e6), "5 MB");
        show("  written in", &format!("{:.1} s", figure("writing_s")), "");
        show("  drawn in", &format!("{:.2} s", figure("drawn_ms") / 1e3), "2 s");
    }
    Ok(())
}
