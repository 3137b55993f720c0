use std::io;
use std::path::PathBuf;

use hmtt_protocol::event::SinkError;

use crate::refusal::Refusal;

pub(crate) const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {program}")]
    Spawn { program: String, source: io::Error },
    #[error("cannot deliver events")]
    Sink(#[source] SinkError),
    #[error("loading the kernel hooks is not permitted: run as root (sudo), outside a container")]
    NoPrivileges,
    #[error(
        "cannot read the kernel's types from {}: boot a kernel built with CONFIG_DEBUG_INFO_BTF",
        BTF_PATH
    )]
    NoBtf(#[source] Cause),
    #[error("this kernel has no {0}: the hooks need Linux 6.1 or later on x86-64")]
    UnknownKernel(&'static str),
    #[error("the kernel refused the hook on {point}; `hmtt doctor` shows what it allows")]
    Hook { point: &'static str, source: Cause },
    #[error("the {0} tier cannot be had, as {1}; `hmtt doctor` shows what the kernel allows")]
    Tier(&'static str, Refusal),
    #[error("cannot {action}")]
    System { action: &'static str, source: Cause },
    #[error("there is no running process {0}")]
    NoProcess(u32),
    #[error("cannot follow {}: it must be a folder of the version 2 cgroup hierarchy", path.display())]
    Cgroup { path: PathBuf, source: io::Error },
    #[error("the marker window has streams for {streams} CPUs, not {cpus}: reserve a larger one")]
    SmallWindow { streams: u16, cpus: usize },
    #[error(transparent)]
    Window(#[from] hmtt_protocol::WindowError),
    #[error("the daemon has stopped")]
    Stopped,
}

/// For `map_err`: names what could not be done.
pub(crate) fn cannot<E: Into<Cause>>(action: &'static str) -> impl FnOnce(E) -> Error {
    move |cause| Error::System { action, source: cause.into() }
}
