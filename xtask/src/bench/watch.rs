//! `hmtt watch` on real captures, and behind the simulated ring. `cli/benches/watch.rs` plays the
//! writer, or the card and the daemon.

use anyhow::Result;

use super::real_captures;
use super::tools::{Bench, figures_of, show};

const RUNS: usize = 3;
const TARGET: &str = "30 M/s";

pub fn run(bench: &Bench) -> Result<()> {
    for capture in real_captures::all(bench)? {
        let rate = |seconds: f64| capture.accesses as f64 / 1e6 / seconds;
        let stored = bench.seconds(RUNS, |_| {
            let mut watch = bench.hmtt();
            watch.env("HMTT_LOG", "warn").arg("watch").arg(&capture.path);
            watch
        })?;
        let runs = figures_of("watch", |cargo| _ = cargo.env("CAPTURE", &capture.path))?;
        let live = runs.iter().flat_map(|run| run["seconds"].as_f64()).fold(f64::NAN, f64::min);
        let rates = format!("{:.0} and {:.0} M/s", rate(live), rate(stored));
        show(&format!("{}: while it is written, and stored", capture.name), &rates, TARGET);
    }
    behind_the_ring()
}

fn behind_the_ring() -> Result<()> {
    for figures in figures_of("watch", |_| ())? {
        let figure = |key| figures[key].as_f64().unwrap_or(f64::NAN);
        let offered = format!("{:.0} M accesses/s", figure("offered") / 1e6);
        let delays = format!("{:.1} ms and {:.1} ms", figure("median_ms"), figure("p99_ms"));
        show(&format!("at {offered}, median and 99% of alerts"), &delays, "99% in 10 ms");
        let [watcher, receiver] = ["watcher_per_cpu_second", "receiver_per_cpu_second"].map(figure);
        let speeds = format!("{:.0} M (receive: {:.0} M)", watcher / 1e6, receiver / 1e6);
        show("  accesses watched in a second of CPU", &speeds, "30 M");
        show("  records lost", &figures["lost_records"].to_string(), "0");
    }
    Ok(())
}
