//! `hmtt watch` behind the simulated ring. `cli/benches/watch.rs` plays the card and the daemon.

use anyhow::Result;

use super::{Bench, figures_of, show};

pub fn run(_: &Bench) -> Result<()> {
    for figures in figures_of("watch", |_| ())? {
        let figure = |key| figures[key].as_f64().unwrap_or(f64::NAN);
        let offered = format!("{:.0} M accesses/s", figure("offered") / 1e6);
        let delays = format!("{:.1} ms and {:.1} ms", figure("median_ms"), figure("p99_ms"));
        show(&format!("at {offered}, median and 99% of alerts"), &delays, "99% in 10 ms");
        let [watcher, receiver] = ["watcher_per_cpu_second", "receiver_per_cpu_second"].map(figure);
        let speeds = format!("{:.0} M (receive: {:.0} M)", watcher / 1e6, receiver / 1e6);
        show("  accesses watched in a second of CPU", &speeds, "50 M");
        show("  records lost", &figures["lost_records"].to_string(), "0");
    }
    Ok(())
}
