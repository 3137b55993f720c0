//! Holds a command between `fork` and `exec` until its probes are in place, so that even its
//! first object is seen.

use std::env;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use super::probes::Request;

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
        place_and_wait(&requests, u32::from_ne_bytes(pid), files);
        ours.write_all(&[0])
    });
    Ok(())
}

pub fn place_and_wait(requests: &Sender<Request>, pid: u32, files: Vec<PathBuf>) {
    let (done, finished) = mpsc::channel();
    requests.send(Request { pid, files, since: None, done: Some(done) }).ok();
    finished.recv().ok();
}

/// The executable and its libraries. The shell's are there for a script, or a wrapper such as `env`.
pub fn expected_code(program: Option<&OsStr>) -> Vec<PathBuf> {
    let name = Path::new(program.unwrap_or_default());
    let search = if name.components().count() > 1 { None } else { env::var_os("PATH") };
    let folders = env::split_paths(&search.unwrap_or_default()).collect::<Vec<_>>();
    let executable = folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file());

    let listing = Command::new("ldd").arg("--").args(&executable).arg("/bin/sh").output();
    let listing = listing.map(|output| output.stdout).unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let libraries = listing.lines().filter_map(|line| {
        let (found, _address) = line.strip_prefix('\t')?.rsplit_once(" (0x")?;
        Some(PathBuf::from(found.split_once(" => ").map_or(found, |(_, path)| path)))
    });
    executable.into_iter().chain(libraries).collect()
}
