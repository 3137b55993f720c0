//! The thread that serves the files, for as long as QEMU runs.

use std::io;
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Unwritten;
use super::device::Device;
use super::server::Server;
use crate::error::{Error, Result};

/// Descriptors for files that the guest knows of, but does not have open.
const MAX_HELD: usize = 4096;

pub struct FileService {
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
