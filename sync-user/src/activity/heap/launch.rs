//! Holds a command between `fork` and `exec` until its probes are in place, so that even its
//! first object is seen.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use hmtt_protocol::Nanos;

use super::probes::{Request, Wish};

/// After this long the command runs anyway, and is probed late.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn hold_until_probed(
    command: &mut Command,
    files: Vec<PathBuf>,
    requests: Sender<Request>,
) -> io::Result<()> {
    let (mut ours, mut theirs) = UnixStream::pair()?;
    theirs.set_read_timeout(Some(PATIENCE))?;
    let wait_for_probes = move || {
        let asked = theirs.write_all(&process::id().to_ne_bytes());
        asked.and_then(|()| theirs.read_exact(&mut [0])).ok();
        Ok(())
    };
    // SAFETY: the closure makes three system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(wait_for_probes) };
    thread::spawn(move || -> io::Result<()> {
        let mut pid = [0; 4];
        ours.read_exact(&mut pid)?;
        place_and_wait(&requests, u32::from_ne_bytes(pid), Wish::Expected(files));
        ours.write_all(&[0])
    });
    Ok(())
}

pub fn place_and_wait(requests: &Sender<Request>, pid: u32, wish: Wish) {
    let (done, finished) = mpsc::channel();
    let (name, since) = (None, Nanos(u64::MAX));
    requests.send(Request { pid, name, wish, since, done: Some(done) }).ok();
    finished.recv().ok();
}
