//! What can keep a command from running to its end in a guest, on either side.

use std::error::Error as _;
use std::path::PathBuf;
use std::{io, iter};

use hmtt_protocol::event::SinkError;

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error("cannot {action}")]
    Cannot { action: String, source: io::Error },
    #[error("the guest has its own /dev, /proc and /sys, so it cannot see {}", .0.display())]
    NotShared(PathBuf),
    #[error("with --deterministic, arguments and environment can take 128 KiB at most")]
    TooLargeToRepeat,
    #[error("--deterministic needs --cpus 1: the host's timing decides when QEMU changes CPUs")]
    TooManyCpusToRepeat,
    #[error("{} exists already: choose another name with -o", .0.display())]
    CaptureExists(PathBuf),
    #[error("interrupted before a receiver came")]
    NoReceiver,
    #[error("interrupted twice, so the guest was switched off")]
    InterruptedTwice,
    #[error("this command is for the guest of `hmtt run`")]
    NotInGuest,
    #[error("the host sent no job")]
    NoJob,
    #[error("the guest's kernel needs CONFIG_DEVMEM")]
    NoMemoryDevice(#[source] io::Error),
    #[error("the guest's kernel needs CONFIG_KALLSYMS")]
    NoKernelSymbols,
    #[error("--truth needs a kernel with CONFIG_KALLSYMS_ALL and CONFIG_MEMCG")]
    NoKernelLayout,
    /// A failure, and what it meant for the user's data: a line for each.
    #[error("{}\n{}", cause.with_sources(), consequences.join("\n"))]
    WithConsequences { cause: Box<Self>, consequences: Vec<String> },
    #[error(transparent)]
    Sink(SinkError),
    #[error(transparent)]
    Guest(#[from] crate::Error),
    #[error(transparent)]
    Daemon(#[from] hmtt_sync_user::Error),
    #[error(transparent)]
    Shipping(#[from] hmtt_sync_user::ship::Error),
    #[error(transparent)]
    Receiver(#[from] hmtt_receiver::Error),
    #[error(transparent)]
    Ring(#[from] hmtt_card::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    System(#[from] nix::Error),
}

impl JobError {
    pub(crate) fn with_consequences(self, consequences: Vec<String>) -> Self {
        if consequences.is_empty() {
            return self;
        }
        Self::WithConsequences { cause: Box::new(self), consequences }
    }

    fn with_sources(&self) -> String {
        let sources = iter::successors(self.source(), |&source| source.source());
        sources.fold(self.to_string(), |text, source| format!("{text}: {source}"))
    }
}

/// For `map_err`: names what could not be done.
pub fn cannot<E: Into<io::Error>>(action: impl Into<String>) -> impl FnOnce(E) -> JobError {
    move |cause| JobError::Cannot { action: action.into(), source: cause.into() }
}
