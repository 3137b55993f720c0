//! The HTML report of large captures. `cli/benches/page.rs` makes the pages and opens them.

use anyhow::Result;

use super::{Bench, figures_of, show};
use crate::install;

pub fn run(_: &Bench) -> Result<()> {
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
