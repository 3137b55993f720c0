//! Places and removes uprobes, on a thread of its own: the kernel is slow at both, and the ring
//! must be drained meanwhile.

use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender};

use aya::programs::uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope};
use aya::programs::{ProgramError, UProbe};
use hmtt_protocol::Nanos;
use procfs::process::{MMPermissions, MMapPath, Process};
use rustc_hash::FxHashMap;

use super::functions::{self, Allocator};

/// Each costs about 20 descriptors, and slows the probes of all the others.
const MAX_PROCESSES: usize = 32;

/// To probe the allocators that a process has mapped.
pub struct Request {
    pub pid: u32,
    /// If there are any, those that it is about to map instead.
    pub files: Vec<PathBuf>,
    /// When it may have begun to call them.
    pub since: Option<Nanos>,
    /// Dropped afterwards.
    pub done: Option<Sender<()>>,
}

pub enum Outcome {
    /// The process has run without some of its probes since then.
    Gap {
        pid: u32,
        since: Nanos,
    },
    Notice {
        pid: u32,
        text: String,
    },
}

/// Device and inode, which is what the kernel ties a probe to.
type FileId = (u64, u64);

type Links = FxHashMap<FileId, Vec<UProbeLink>>;

pub struct Programs {
    pub on_entry: UProbe,
    pub on_return: UProbe,
}

pub struct Probes {
    programs: Programs,
    allocators: FxHashMap<FileId, Allocator>,
    /// Present if a file is probed once for all processes, as opposed to once in each.
    everywhere: Option<Links>,
    /// A process keeps its probes through `exec`.
    processes: FxHashMap<u32, (Process, Links)>,
    outcomes: Sender<Outcome>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    File(#[from] io::Error),
    #[error("the kernel refused them: {0:?}")]
    Kernel(#[from] ProgramError),
    #[error("it has ended before it could be probed")]
    Ended,
    #[error("{MAX_PROCESSES} processes have probes already; use --cgroup or -a for more")]
    TooMany,
}

impl Probes {
    pub fn new(programs: Programs, everywhere: bool, outcomes: Sender<Outcome>) -> Self {
        Self {
            programs,
            allocators: FxHashMap::default(),
            everywhere: everywhere.then(Links::default),
            processes: FxHashMap::default(),
            outcomes,
        }
    }

    pub fn serve(mut self, requests: &Receiver<Request>) {
        for Request { pid, files, since, done } in requests {
            let was_unprobed = match self.place(pid, files) {
                Ok(added) => added,
                Err(Failure::Ended) => {
                    self.everywhere.is_none() && !self.processes.contains_key(&pid)
                }
                Err(failure) => {
                    self.notice(pid, format!("process {pid} has no heap probes: {failure}"));
                    true
                }
            };
            if let Some(since) = since.filter(|_| was_unprobed) {
                self.outcomes.send(Outcome::Gap { pid, since }).ok();
            }
            drop(done);
        }
    }

    /// Returns whether it has added any probe.
    fn place(&mut self, pid: u32, expected: Vec<PathBuf>) -> Result<bool, Failure> {
        let process = Process::new(pid as i32).map_err(|_| Failure::Ended)?;
        let mut files = mapped_code(&process).ok_or(Failure::Ended)?;
        if !expected.is_empty() {
            files = expected.into_iter().map(|path| (path.clone(), path)).collect();
        }
        if self.everywhere.is_none() {
            self.admit(process)?;
        }
        let mut added = false;
        for (name, path) in files {
            // It may have been unmapped by now.
            let Ok(file) = File::open(path) else { continue };
            let metadata = file.metadata()?;
            let id = (metadata.dev(), metadata.ino());
            if !self.allocators.contains_key(&id) {
                let allocator = functions::find(&file);
                if let Some(reason) = allocator.blind_spot {
                    let name = name.display();
                    self.notice(pid, format!("the heap probes miss objects of {name}: {reason}"));
                }
                self.allocators.insert(id, allocator);
            }
            added |= self.probe(pid, id, &file)?;
        }
        Ok(added)
    }

    fn admit(&mut self, process: Process) -> Result<(), Failure> {
        let pid = process.pid as u32;
        if self.processes.get(&pid).is_some_and(|(known, _)| known.is_alive()) {
            return Ok(());
        }
        // Removing probes is the slowest step, so it waits until room is needed.
        if self.processes.len() >= MAX_PROCESSES {
            let ended = self.processes.iter().find(|(_, (known, _))| !known.is_alive());
            let ended = *ended.ok_or(Failure::TooMany)?.0;
            self.processes.remove(&ended);
        }
        self.processes.insert(pid, (process, Links::default()));
        Ok(())
    }

    fn probe(&mut self, pid: u32, id: FileId, file: &File) -> Result<bool, Failure> {
        let (placed, scope) = match (&mut self.everywhere, self.processes.get_mut(&pid)) {
            (Some(placed), _) => (placed, UProbeScope::AllProcesses),
            (None, process) => (
                &mut process.ok_or(Failure::Ended)?.1,
                UProbeScope::OneProcess(NonZeroU32::new(pid).ok_or(Failure::Ended)?),
            ),
        };
        let functions = &self.allocators[&id].functions;
        if functions.is_empty() || placed.contains_key(&id) {
            return Ok(false);
        }
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let mut links = Vec::new();
        for function in functions {
            // The return probe comes first, or a call could begin that never ends.
            let Programs { on_entry, on_return } = &mut self.programs;
            for program in
                function.returns_object().then_some(on_return).into_iter().chain([on_entry])
            {
                let location = function.file_offset.into();
                let point = UProbeAttachPoint { location, cookie: Some(function.call) };
                let link = program.attach(point, &path, scope)?;
                links.push(program.take_link(link)?);
            }
        }
        // They are removed in this order, which again lets every object and call end.
        links.reverse();
        placed.insert(id, links);
        Ok(true)
    }

    fn notice(&self, pid: u32, text: String) {
        self.outcomes.send(Outcome::Notice { pid, text }).ok();
    }
}

/// The name of each file, and a path that reaches it even if it is deleted or in a container.
fn mapped_code(process: &Process) -> Option<Vec<(PathBuf, PathBuf)>> {
    let maps = process.maps().ok().filter(|maps| maps.len() > 0)?;
    let code = maps.into_iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE));
    let files = code.filter_map(|map| {
        let MMapPath::Path(name) = map.pathname else { return None };
        let (start, end) = map.address;
        Some((name, format!("/proc/{}/map_files/{start:x}-{end:x}", process.pid).into()))
    });
    Some(files.collect())
}
