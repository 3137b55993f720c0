//! Has perf sample a command that the daemon follows.
//!
//! The hooks follow every child that we start once they are loaded. So perf's process starts before
//! that, as a shell that waits for the command's id; and the command waits until perf is ready.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;

/// Each of these is worth a sample: they are few, and perf's guess of a period is poor.
const FAULTS: [&str; 4] = ["page-faults", "faults", "minor-faults", "major-faults"];
const ONCE_THE_ID_COMES: &str = r#"read -r pid && exec "$@" --pid="$pid""#;
const MOST_LINES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum SampleError {
    #[error("cannot start perf: {0}")]
    Start(#[from] io::Error),
    #[error("--sample needs perf, which is not installed")]
    NoPerf,
    #[error(
        "perf cannot sample loads and stores here. That takes Intel's PEBS or AMD's IBS, which most virtual machines lack, and Arm's SPE is not read; --sample=page-faults works anywhere. perf says:\n{0}"
    )]
    NoHardware(String),
    #[error("perf has failed, and says:\n{0}")]
    Failed(String),
}

/// Dropping it ends perf.
pub struct Sampler {
    perf: Child,
    /// perf's commands, and its answers.
    pipes: Arc<(PipeWriter, PipeReader)>,
    /// So that a command to a perf that has gone raises no signal.
    _unread: PipeReader,
    log: PathBuf,
    has_event: bool,
}

impl Sampler {
    /// Without an `event`, it samples loads and stores. What perf says goes beside `samples`.
    pub fn start(event: Option<&str>, samples: &Path) -> Result<Self, SampleError> {
        let ((unread, commands), (answers, answering)) = (io::pipe()?, io::pipe()?);
        let (log, mut perf) = (samples.with_extension("log"), Command::new("sh"));
        perf.args(["-c", ONCE_THE_ID_COMES, "sh", "perf"]);
        match event {
            None => perf.args(["mem", "record"]),
            Some(event) => {
                perf.args(["record", "--data", "--weight"]).arg(format!("--event={event}"))
            }
        };
        perf.args(event.is_some_and(|event| FAULTS.contains(&event)).then_some("--count=1"));
        perf.args(["--phys-data", "--sample-cpu", "--clockid=CLOCK_MONOTONIC", "--mmap-pages=8M"]);
        perf.args([
            "--no-buildid",
            "--no-buildid-cache",
            "--no-bpf-event",
            "--delay=-1",
            "--control=fd:0,1",
        ]);
        perf.arg("--output").arg(samples);
        // In a group of its own, Ctrl-C is the command's alone.
        perf.stdin(unread.try_clone()?)
            .stdout(answering)
            .stderr(File::create(&log)?)
            .process_group(0);
        let pipes = Arc::new((commands, answers));
        Ok(Self { perf: perf.spawn()?, pipes, _unread: unread, log, has_event: event.is_some() })
    }

    /// The command will start only once it is being sampled. If it cannot be, its start fails with
    /// an error that [`Self::has_refused`].
    pub fn watch(&self, command: &mut Command) {
        let pipes = self.pipes.clone();
        let await_perf = move || {
            writeln!(&pipes.0, "{}\nenable", std::process::id())?;
            (&pipes.1)
                .read_exact(&mut [0; "ack\n".len()])
                .map_err(|_| io::Error::from_raw_os_error(libc::ECANCELED))
        };
        // SAFETY: it only reads and writes pipes, and formats a number without allocating.
        unsafe { command.pre_exec(await_perf) };
    }

    pub fn has_refused(error: &io::Error) -> bool {
        error.raw_os_error() == Some(libc::ECANCELED)
    }

    /// Waits until the samples are written.
    pub fn finish(mut self) -> Result<(), SampleError> {
        const NOT_FOUND: i32 = 127;
        (&self.pipes.0).write_all(b"stop\n")?;
        let status = self.perf.wait()?;
        let log = String::from_utf8_lossy(&fs::read(&self.log)?).into_owned();
        let said = log.lines().map(str::trim).filter(|line| !line.is_empty()).take(MOST_LINES);
        let said = Vec::from_iter(said).join("\n");
        match status.code() {
            Some(0) => Ok(()),
            Some(NOT_FOUND) => Err(SampleError::NoPerf),
            _ if !self.has_event && said.contains("not supported") => {
                Err(SampleError::NoHardware(said))
            }
            _ => Err(SampleError::Failed(said)),
        }
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        _ = self.perf.kill();
        _ = self.perf.wait();
    }
}
