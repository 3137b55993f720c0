//! Rate, loss and free disk: one live line on a terminal, and a line now and then in a log.

use std::path::Path;
use std::time::{Duration, Instant};

use hmtt_protocol::packed::Packed;
use hmtt_receiver::{Daemon, Progress};
use indicatif::{DecimalBytes, ProgressBar};

use crate::terminal::{self, count};

pub struct Meter {
    bar: ProgressBar,
    period: Duration,
    last: (Instant, Progress),
}

impl Meter {
    pub fn new() -> Self {
        let bar = terminal::progress("Receiving", None);
        let period = Duration::from_secs(if bar.is_hidden() { 5 } else { 1 });
        Self { bar, period, last: (Instant::now(), Progress::default()) }
    }

    pub fn update(&mut self, now: Progress, daemon: Daemon, output: &Path) {
        let (since, before) = self.last;
        if since.elapsed() < self.period {
            return;
        }
        self.last = (Instant::now(), now);
        let bytes = (now.records - before.records) * Packed::SIZE as u64;
        let rate = DecimalBytes((bytes as f64 / since.elapsed().as_secs_f64()) as u64);
        let daemon = match daemon {
            Daemon::Awaited => "no daemon yet",
            Daemon::Connected => "daemon connected",
            Daemon::Away(_) | Daemon::Leaving(_) => "link down",
            Daemon::Done => "daemon done",
        };
        let line = format!("{rate}/s, {}; {daemon}", totals(now, output));
        if self.bar.is_hidden() { log::info!("{line}") } else { self.bar.set_message(line) }
    }
}

pub fn totals(progress: Progress, output: &Path) -> String {
    let free = nix::sys::statvfs::statvfs(output)
        .map(|disk| DecimalBytes(disk.blocks_available() * disk.fragment_size()).to_string());
    format!(
        "{} records ({} lost), {} events ({} lost), {} stored, {} free",
        count(progress.records),
        count(progress.lost_records),
        count(progress.events),
        count(progress.lost_events),
        DecimalBytes(progress.bytes),
        free.as_deref().unwrap_or("?"),
    )
}
