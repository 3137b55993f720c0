//! Serves the host's files to the guest, as a virtio-fs device.
//!
//! QEMU's own 9p server knows files by their names, so it fails on unlinked ones, and it refuses to
//! make sockets and FIFOs. This one holds files by descriptor. It changes the host's files at once,
//! so the program gets the host's errors, and a guest that dies loses no finished write. Data goes
//! straight into the guest's page cache, as a disk's would, and adds no copy to the trace.

mod device;
mod fuse;
mod nodes;
mod server;
mod vhost;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::error::{Error, Result};
use device::Device;
use server::Server;

/// Descriptors for files that the guest knows of, but does not have open.
const MAX_HELD: usize = 4096;

/// What may not have reached the host without the program being told: it wrote to a shared mapping.
#[derive(Debug, Default)]
pub struct Unwritten {
    /// Files that refused pages, each with the first cause.
    pub failed: Vec<(PathBuf, io::Error)>,
    /// Files that could still have had such a mapping when the guest ended.
    pub still_open: Vec<PathBuf>,
}

pub(super) struct FileService {
    thread: Option<JoinHandle<io::Result<Unwritten>>>,
    unwritten: Unwritten,
    /// As it was, for the next run's program to inherit.
    open_files: Rlimit,
}

impl FileService {
    /// Answers each byte from `lockstep` once the guest has no request left.
    pub fn start(qemu: UnixStream, lockstep: Option<UnixStream>) -> io::Result<Self> {
        // All the guest's processes together open their files through this one.
        let open_files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files })?;
        let budget = open_files.maximum.map_or(usize::MAX, |most| most as usize / 4);
        let server = Server::new(budget.min(MAX_HELD))?;
        let thread = Some(thread::spawn(move || Device::new(server).run(&qemu, lockstep)));
        Ok(Self { thread, unwritten: Unwritten::default(), open_files })
    }

    /// Without its files, a guest would wait for ever.
    pub fn check(&mut self) -> Result<()> {
        if self.thread.as_ref().is_some_and(JoinHandle::is_finished) { self.join() } else { Ok(()) }
    }

    /// Once QEMU has ended.
    pub fn finish(&mut self) -> Result<Unwritten> {
        self.join().map(|()| std::mem::take(&mut self.unwritten))
    }

    fn join(&mut self) -> Result<()> {
        if let Some(thread) = self.thread.take() {
            let outcome = thread.join().unwrap_or_else(|_| Err(io::Error::other("it panicked")));
            self.unwritten = outcome.map_err(|cause| Error::FileService(cause.to_string()))?;
        }
        Ok(())
    }
}

impl Drop for FileService {
    fn drop(&mut self) {
        let _ = setrlimit(Resource::Nofile, self.open_files);
    }
}
