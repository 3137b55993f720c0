//! What can keep a guest from starting. Each message names the next step.

use std::io;
use std::path::{Path, PathBuf};

use hmtt_distribution::Distribution;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{what} is missing: {fix}")]
    NotInstalled { what: &'static str, fix: String },
    #[error("Linux {release} is not in the cache yet: fetch it with `{command}`")]
    KernelNotFetched { release: String, command: String },
    #[error(
        "there is no Linux {wanted} for the guest ({}): {fix}, or name an image with `--kernel FILE`",
        reasons.join("; ")
    )]
    NoKernel { wanted: String, reasons: Vec<String>, fix: String },
    #[error(
        "apt cannot download Linux {release}: if its lists are old, run `sudo apt-get update`\n\
         {output}"
    )]
    Download { release: String, output: String },
    #[error("{0} hold no image, or no modules: choose another kernel with `--kernel`")]
    IncompletePackages(String),
    #[error(
        "Linux {release} has no module {name}: run `depmod` if its modules are new, or choose \
         another kernel with `--kernel`"
    )]
    NoModule { release: String, name: String },
    #[error("{} is not an x86 Linux kernel image, such as /boot/vmlinuz-…", .0.display())]
    NotAKernel(PathBuf),
    #[error("{0:?} is not supported: the virtual card needs QEMU 7.2 or later")]
    QemuVersion(String),
    #[error("{version} lacks {lack}: {fix}")]
    QemuUnfit { version: String, lack: String, fix: String },
    #[error(
        "{mebibytes} MiB is too little memory for the guest: give it at least --memory {least}M"
    )]
    TooLittleMemory { mebibytes: u64, least: u64 },
    #[error("a guest can have at most {most_gibibytes} GiB of memory")]
    TooMuchMemory { most_gibibytes: u64 },
    #[error("`{command}` failed: {output}")]
    Tool { command: String, output: String },
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{}: {cause}; XDG_CACHE_HOME names another place for the cache", path.display())]
    Cache { path: PathBuf, cause: io::Error },
    #[error("cannot serve the host's files to the guest: {0}")]
    FileService(String),
    #[error("neither XDG_CACHE_HOME nor HOME is set, so there is no place for the guest kernel")]
    NoCacheFolder,
    #[error("{0}")]
    Died(String),
    #[error("the guest hangs: it has not answered for {0} s")]
    Hung(u64),
    #[error("interrupted while the guest was starting")]
    Interrupted,
    #[error("cannot run QEMU: {0}")]
    Io(#[from] io::Error),
}

/// `package` is Debian's name for it.
pub(crate) fn not_installed(what: &'static str, package: &str) -> Error {
    Error::NotInstalled { what, fix: Distribution::of_host().advice(&[package]) }
}

pub(crate) fn at(path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::File { path: path.as_ref().into(), cause }
}

/// For a failure to write there.
pub(crate) fn in_cache(path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Cache { path: path.as_ref().into(), cause }
}
