//! Where the news of `hmtt watch` goes: JSON lines, a command, and the terminal view.

mod runner;
mod view;

use std::io::{self, Write};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use hmtt_watch::{News, Status};

pub use runner::Runner;
pub use view::View;

use crate::terminal::{self, count};

/// Passes every alert on, and keeps what the closing summary needs.
pub struct Log {
    outputs: Vec<Box<dyn Write>>,
    runner: Option<Runner>,
    status: Box<Status>,
}

impl Log {
    pub fn new(outputs: Vec<Box<dyn Write>>, runner: Option<Runner>) -> Self {
        Self { outputs, runner, status: Box::default() }
    }

    pub fn take(&mut self, news: &News) -> io::Result<()> {
        match news {
            News::Alert(alert) => {
                let line = terminal::json_line(alert)?;
                self.runner.iter_mut().for_each(|runner| runner.run(&line));
                self.outputs.iter_mut().try_for_each(|out| out.write_all(line.as_bytes()))?;
            }
            News::Status(status) => self.status.clone_from(status),
            News::Warning(_) => {}
        }
        Ok(())
    }

    pub fn finish(self) {
        self.runner.into_iter().for_each(Runner::finish);
        let Status { watched_ns, alerts, silenced, ref idle_rules, ref trust, .. } = *self.status;
        for rule in idle_rules {
            log::warn!("the memory of rule {rule:?} never appeared, so the rule guarded nothing");
        }
        for filter in &self.status.idle_filters {
            log::warn!("{filter} matched nothing that was watched, so it may have hidden alerts");
        }
        if let Some(losses) = losses(&self.status) {
            log::warn!("{losses}, so alerts may be missing");
        }
        if let Some(pauses) = pauses(&self.status) {
            log::info!("{pauses}, and saw no access then");
        }
        let accesses = Some(trust.accesses).filter(|accesses| *accesses > 0);
        log::info!(
            "watched {:.3?}{}; alerts: {}; repeats silenced: {}",
            Duration::from_nanos(watched_ns),
            accesses.map_or(String::new(), |accesses| format!(", {} accesses", count(accesses))),
            count(alerts),
            count(silenced),
        );
    }
}

fn losses(Status { trust, .. }: &Status) -> Option<String> {
    let (records, events) = (trust.lost_records, trust.lost_events);
    (records + events > 0).then(|| {
        format!("the capture lost {} records and {} events", count(records), count(events))
    })
}

fn pauses(Status { trust, .. }: &Status) -> Option<String> {
    let paused = Duration::from_nanos(trust.paused_ns);
    (!paused.is_zero()).then(|| format!("the card was paused for {paused:.3?}"))
}

fn backlog(records: u64) -> String {
    format!("behind by {} records: alerts are late, but the capture loses nothing", count(records))
}

/// Follows the news without a terminal view.
pub fn print(news: &Receiver<News>, log: &mut Log) -> io::Result<()> {
    for news in news {
        match &news {
            News::Warning(warning) => log::warn!("{warning}"),
            News::Status(status) => match (log.status.behind, status.behind) {
                (None, Some(records)) => log::warn!("{}", backlog(records)),
                (Some(_), None) if !status.ended => log::info!("caught up"),
                _ => {}
            },
            News::Alert(_) => {}
        }
        log.take(&news)?;
    }
    Ok(())
}
