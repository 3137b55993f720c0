//! A command, and all that it would inherit if it ran on the host.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs};

use hmtt_sync_user::Detail;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::{Mode, fstat, umask};
use nix::unistd::{self, AccessFlags, Whence, lseek};
use serde::{Deserialize, Serialize};

use super::error::{JobError, cannot};

/// The job must fit into the port of a guest that stands still.
const MAX_REPEATABLE_SIZE: usize = 128 << 10;
/// The start of 2030: later than the files that a program will see.
const REPEATABLE_TIME: Duration = Duration::from_secs(1_893_456_000);

/// Those that change how a program behaves. Limits on memory were meant for QEMU's host.
pub const LIMITS: [Resource; 5] = [
    Resource::RLIMIT_CORE,
    Resource::RLIMIT_FSIZE,
    Resource::RLIMIT_MEMLOCK,
    Resource::RLIMIT_NOFILE,
    Resource::RLIMIT_STACK,
];

/// Paths travel as `OsString`, because serde refuses a `PathBuf` that is not UTF-8.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub(crate) command: Vec<OsString>,
    pub(crate) environment: Vec<(OsString, OsString)>,
    pub(crate) directory: OsString,
    pub(crate) writable: Vec<OsString>,
    pub(crate) user: User,
    pub(crate) hostname: OsString,
    pub(crate) since_1970: Duration,
    pub(crate) streams: Streams,
    pub(crate) tracing: Option<Tracing>,
    pub(crate) is_verbose: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub umask: u32,
    /// Soft and hard, in the order of [`LIMITS`].
    pub limits: Vec<(u64, u64)>,
    pub ignored_signals: Vec<i32>,
}

#[derive(Serialize, Deserialize)]
pub struct Streams {
    pub input: Input,
    pub output_is_terminal: bool,
    pub error_is_terminal: bool,
    /// As after `2>&1`: one stream, so that the order of writes is kept.
    pub error_is_output: bool,
    /// Rows and columns.
    pub terminal_size: (u16, u16),
}

#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    /// Opened again in the guest, so that the program can seek in it and map it.
    File {
        path: OsString,
        offset: u64,
    },
    Pipe,
    Terminal,
}

/// `init.sh` loads it, if it is there.
pub const MARKER_MODULE_FILE: &str = "/hmtt/hmtt_shim.ko";
pub const HOOK_CHOICE_FILE: &str = "/hmtt/hook-choice";

/// What must be known to load the hooks. Each choice has a saved guest of its own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HookChoice {
    pub channel_mask: u64,
    pub follows_all: bool,
    pub dma: bool,
    pub heap_uprobes: bool,
    pub exact_heap: bool,
    pub exact_futexes: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Tracing {
    pub detail: Detail,
    /// Whether the card wants to read the kernel's structures.
    pub needs_kernel_layout: bool,
    pub is_repeatable: bool,
    /// Whether the tracer's work stays out of the modelled machine.
    pub is_hidden: bool,
    /// `None` for the simple one.
    pub machine: Option<VisibleMachine>,
}

/// What programs can see of a modelled machine.
#[derive(Serialize, Deserialize)]
pub struct VisibleMachine {
    /// Those for data, from the first level on.
    pub caches: [hmtt_machine::spec::CacheSpec; 3],
    pub huge_pages: String,
}

impl Job {
    /// `ignored_signals` are those that the command would inherit as ignored.
    pub fn new(
        command: &[OsString],
        more_writable: &[PathBuf],
        ignored_signals: Vec<i32>,
    ) -> Result<Self, JobError> {
        let directory = env::current_dir().map_err(cannot("find the working directory"))?;
        let mut writable = vec![directory.clone()];
        writable.extend(
            [Path::new("/tmp"), &env::temp_dir()].map(fs::canonicalize).into_iter().flatten(),
        );
        writable.retain(|path| is_shared(path) || *path == directory);
        for path in more_writable {
            let failure = cannot(format!("make {} writable", path.display()));
            writable.push(fs::canonicalize(path).map_err(failure)?);
        }
        if let Some(path) = writable.iter().find(|path| !is_shared(path)) {
            return Err(JobError::NotShared(path.clone()));
        }
        for argument in command {
            let descriptor = argument.to_str().and_then(|text| text.strip_prefix("/dev/fd/"));
            if descriptor.is_some_and(|number| number.parse().is_ok_and(|n: u32| n > 2)) {
                log::warn!(
                    "{} stays on the host: only the standard streams reach the guest",
                    argument.display()
                );
            }
        }
        Ok(Self {
            command: command.into(),
            environment: env::vars_os().collect(),
            directory: directory.into(),
            writable: writable.into_iter().map(OsString::from).collect(),
            user: User::current(ignored_signals)?,
            hostname: unistd::gethostname()?,
            since_1970: SystemTime::UNIX_EPOCH.elapsed().map_err(io::Error::other)?,
            streams: Streams::current(),
            tracing: None,
            is_verbose: log::log_enabled!(log::Level::Debug),
        })
    }

    /// Takes out what differs from run to run.
    pub(crate) fn make_repeatable(&mut self) -> Result<(), JobError> {
        if postcard::to_stdvec(self).map_err(io::Error::other)?.len() > MAX_REPEATABLE_SIZE {
            return Err(JobError::TooLargeToRepeat);
        }
        self.since_1970 = REPEATABLE_TIME;
        if !matches!(self.streams.input, Input::File { .. }) {
            // A terminal or a pipe delivers on the host's time.
            if self.streams.input == Input::Pipe {
                log::warn!("with --deterministic, standard input is empty unless it is a file");
            }
            self.streams.input = Input::File { path: "/dev/null".into(), offset: 0 };
        }
        Ok(())
    }

    /// Fails as `exec` would, without the wait for a guest.
    pub(crate) fn find_program(&self) -> io::Result<PathBuf> {
        let program = Path::new(&self.command[0]);
        let check = |path: PathBuf| {
            unistd::access(&path, AccessFlags::X_OK)?;
            if path.is_dir() { Err(io::Error::from_raw_os_error(libc::EISDIR)) } else { Ok(path) }
        };
        if self.command[0].as_encoded_bytes().contains(&b'/') {
            return check(program.into());
        }
        let path = env::var_os("PATH").unwrap_or_else(|| OsStr::new("/bin:/usr/bin").into());
        let mut found = env::split_paths(&path).map(|folder| check(folder.join(program)));
        found.find(Result::is_ok).unwrap_or(Err(io::Error::from_raw_os_error(libc::ENOENT)))
    }
}

fn is_shared(path: &Path) -> bool {
    !["/dev", "/proc", "/sys"].iter().any(|own| path.starts_with(own))
}

impl User {
    fn current(ignored_signals: Vec<i32>) -> nix::Result<Self> {
        let mask = umask(Mode::empty());
        umask(mask);
        Ok(Self {
            uid: unistd::geteuid().as_raw(),
            gid: unistd::getegid().as_raw(),
            groups: unistd::getgroups()?.iter().map(|group| group.as_raw()).collect(),
            umask: mask.bits(),
            limits: LIMITS.into_iter().map(getrlimit).collect::<Result<_, _>>()?,
            ignored_signals,
        })
    }
}

impl Streams {
    fn current() -> Self {
        let (output, error) = (io::stdout(), io::stderr());
        let mut size = libc::winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
        for stream in [error.as_raw_fd(), output.as_raw_fd()] {
            // SAFETY: the request fills in a `winsize`, or fails and leaves it alone.
            unsafe { libc::ioctl(stream, libc::TIOCGWINSZ, &mut size) };
        }
        Self {
            input: Input::current(),
            output_is_terminal: output.is_terminal(),
            error_is_terminal: error.is_terminal(),
            error_is_output: identity(&output) == identity(&error),
            terminal_size: (size.ws_row, size.ws_col),
        }
    }
}

impl Input {
    fn current() -> Self {
        let input = io::stdin();
        let reopened = || {
            let path = fs::read_link("/proc/self/fd/0").ok()?;
            (path.is_file() && is_shared(&path) || path == Path::new("/dev/null")).then_some(())?;
            (identity(fs::File::open(&path).ok()?) == identity(&input)).then_some(())?;
            let offset = lseek(&input, 0, Whence::SeekCur).ok()? as u64;
            Some(Self::File { path: path.into(), offset })
        };
        if input.is_terminal() { Self::Terminal } else { reopened().unwrap_or(Self::Pipe) }
    }
}

fn identity(file: impl AsFd) -> Option<(u64, u64)> {
    fstat(file).ok().map(|file| (file.st_dev, file.st_ino))
}
