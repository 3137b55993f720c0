//! Runs the user's command for each alert, one at a time, without holding up the watcher.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;

const MOST_WAITING: usize = 1024;

pub struct Runner {
    queue: SyncSender<String>,
    /// Gives the number of failures.
    worker: JoinHandle<u64>,
    skipped: u64,
}

impl Runner {
    /// The command's output goes to standard error, or with `quiet` nowhere.
    pub fn new(command: String, quiet: bool) -> Self {
        let (queue, alerts) = mpsc::sync_channel::<String>(MOST_WAITING);
        let worker = std::thread::spawn(move || {
            let failed = |alert: &String| !succeeds(&command, alert, quiet).unwrap_or(false);
            alerts.iter().filter(failed).count() as u64
        });
        Self { queue, worker, skipped: 0 }
    }

    pub fn run(&mut self, alert: &str) {
        self.skipped += u64::from(self.queue.try_send(alert.into()).is_err());
    }

    /// Waits for the alerts that are queued.
    pub fn finish(self) {
        drop(self.queue);
        if let Ok(failures @ 1..) = self.worker.join() {
            log::warn!("the --exec command failed for {failures} of the alerts");
        }
        if self.skipped > 0 {
            log::warn!("the --exec command was too slow, and missed {} alerts", self.skipped);
        }
    }
}

fn succeeds(command: &str, alert: &str, quiet: bool) -> io::Result<bool> {
    let output = || if quiet { Stdio::null() } else { io::stderr().into() };
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).stdin(Stdio::piped()).stdout(output()).stderr(output());
    let mut child = shell.spawn()?;
    // A command need not read its input.
    drop(child.stdin.take().map(|mut input| input.write_all(alert.as_bytes())));
    Ok(child.wait()?.success())
}
