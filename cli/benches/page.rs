//! The size of the page for a million objects and for a billion accesses, and the time that
//! Chromium takes to draw it. Prints one JSON object for each, for `cargo xtask bench page`.

#[path = "../tests/system/page/many_objects.rs"]
mod many_objects;

use std::process::Command;

use anyhow::ensure;

const OPENINGS: usize = 3;

fn main() -> anyhow::Result<()> {
    measure("a million objects", 1_000_000, 10_000_000, 1)?;
    measure("a billion accesses", 10_000, 1_000_000_000, 250)
}

fn measure(what: &str, objects: u64, accesses: u64, burst: u64) -> anyhow::Result<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let (capture, page) = (folder.path().join("capture"), folder.path().join("page.html"));
    many_objects::save(&capture, objects, accesses, burst)?;
    let mut report = Command::new(env!("CARGO_BIN_EXE_hmtt"));
    let began = std::time::Instant::now();
    let written = report.arg("report").arg(capture).arg("--html").arg(&page).output()?;
    let writing_s = began.elapsed().as_secs_f64();
    ensure!(written.status.success(), "{}", String::from_utf8_lossy(&written.stderr));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/page/browser.py");
    let mut slowest = 0;
    for _ in 0..OPENINGS {
        let drawn = Command::new("python3").args([script, "time"]).arg(&page).output()?;
        ensure!(drawn.status.success(), "{}", String::from_utf8_lossy(&drawn.stderr));
        slowest = String::from_utf8(drawn.stdout)?.trim().parse::<u64>()?.max(slowest);
    }
    let bytes = page.metadata()?.len();
    println!(
        "{}",
        serde_json::json!({"what": what, "bytes": bytes, "drawn_ms": slowest, "writing_s": writing_s})
    );
    Ok(())
}
