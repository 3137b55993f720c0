//! A daemon in this process that follows `churn.c`, here or in a guest.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use hmtt_protocol::Nanos;
use hmtt_protocol::event::{Event, EventSink, SinkError};
use hmtt_sync_user::{Options, Recorder, Summary, Target};
use nix::time::{ClockId, clock_gettime};

use super::model::Model;
use super::oracle::Truth;
use crate::support::{compile, hmtt, succeeds};

const PATIENCE: Duration = Duration::from_secs(30);
/// Set in a guest, to the program that the host has built.
const CHURN: &str = "HMTT_TEST_CHURN";

pub fn churn(folder: &Path) -> PathBuf {
    let build = || compile::<&str>(folder, "cli/tests/system/page_tables/churn.c", &[]);
    env::var_os(CHURN).map_or_else(build, PathBuf::from)
}

/// Starts the test `name` again in a guest, where this call runs `body`.
pub fn in_guest(folder: &Path, kernel: &str, name: &str, body: impl FnOnce()) {
    if env::var_os(CHURN).is_some() {
        return body();
    }
    let mut guest = hmtt();
    guest.env(CHURN, churn(folder)).args(["boot", "--kernel", kernel, "--cpus", "2"]);
    guest.args(["--kernel-arg", "numa=fake=2", "--"]);
    guest.arg(env::current_exe().unwrap()).args(["--exact", &format!("page_tables::{name}")]);
    let output = succeeds(&mut guest);
    assert!(output.contains("ok. 1 passed"), "{output}");
}

pub fn shell(script: &str) {
    succeeds(Command::new("sh").args(["-ec", script]));
}

pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_done() {
        assert!(began.elapsed() < 2 * PATIENCE, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct Churn(pub Child);

impl Churn {
    pub fn command(program: &Path, seed: u32, folder: &Path) -> Command {
        let mut command = Command::new(program);
        command.arg(seed.to_string()).arg(folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        // Spares the oracle the empty 64 MiB of each thread's arena.
        command.env("MALLOC_ARENA_MAX", "1");
        command
    }

    pub fn ask(&mut self, what: &str) -> u64 {
        writeln!(self.0.stdin.as_mut().unwrap(), "{what}").unwrap();
        let mut answer = String::new();
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
        answer.trim().parse().expect("the workload has died")
    }
}

impl Drop for Churn {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

struct Sink(SyncSender<Vec<Event>>);

impl EventSink for Sink {
    fn send(&mut self, events: &mut [Event]) -> Result<(), SinkError> {
        Ok(self.0.send(events.to_vec())?)
    }

    fn finish(&mut self) -> Result<(), SinkError> {
        Ok(())
    }
}

pub struct Rig {
    pub model: Model,
    pub recorder: Recorder,
    batches: Receiver<Vec<Event>>,
}

impl Rig {
    pub fn options(target: Target) -> Options {
        Options { dma: false, futexes: false, ..Options::new(target) }
    }

    /// The sink blocks while `backlog` batches have not been compared.
    pub fn attach(options: Options, backlog: usize) -> Self {
        let (sink, batches) = mpsc::sync_channel(backlog);
        let recorder = Recorder::attach(options, Box::new(Sink(sink))).unwrap();
        Self { model: Model::default(), recorder, batches }
    }

    pub fn spawn(&self, program: &Path, seed: u32, folder: &Path) -> Churn {
        Churn(self.recorder.spawn(&mut Churn::command(program, seed, folder)).unwrap())
    }

    pub fn finish(mut self) -> (Summary, Model) {
        let summary = self.recorder.finish().unwrap();
        self.batches.iter().flatten().for_each(|event| self.model.apply(&event));
        (summary, self.model)
    }

    pub fn catch_up(&mut self) {
        self.follow_for(Duration::ZERO);
    }

    /// Waits without sleeping, which would make a sink with no backlog slow again.
    pub fn follow_for(&mut self, time: Duration) {
        let end = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap()) + time;
        while self.model.time < Nanos(end.as_nanos() as u64) {
            let batch = self.batches.recv_timeout(PATIENCE).expect("the daemon has fallen silent");
            batch.iter().for_each(|event| self.model.apply(event));
        }
    }

    /// Waits until the events describe exactly `processes` processes as /proc does. The kernel may
    /// be changing them at any moment, but nothing except its hooks tells the daemon.
    pub fn compare(&mut self, processes: usize, after: &str) {
        let began = Instant::now();
        loop {
            self.catch_up();
            let mut differences = Vec::new();
            if self.model.processes.len() != processes {
                differences.push(format!("{} processes", self.model.processes.len()));
            }
            for process in self.model.processes.values() {
                match Truth::of(process.pid) {
                    Ok(truth) => differences.extend(truth.differences(process)),
                    Err(error) => differences.push(format!("{}: {error}", process.pid)),
                }
            }
            if differences.is_empty() {
                return;
            }
            let shown = differences[..differences.len().min(10)].join("\n");
            let count = differences.len();
            assert!(began.elapsed() < PATIENCE, "{count} differences after {after}:\n{shown}");
            self.follow_for(began.elapsed() / 2);
        }
    }
}
