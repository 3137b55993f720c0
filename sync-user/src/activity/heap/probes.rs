//! Places and removes uprobes, on a thread of its own: the kernel is slow at both, and the ring
//! must be drained meanwhile.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender};

use aya::programs::uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope};
use aya::programs::{ProgramError, UProbe};
use hmtt_protocol::Nanos;
use hmtt_protocol::event::Unfollowed;
use nix::sys::resource::{Resource, getrlimit};
use rustc_hash::{FxHashMap, FxHashSet};

use super::anchor::Anchor;
use super::functions::{self, Allocator};
use crate::names::{Area, Version, executable_areas, live_folder, open_regular};
use crate::target;
use crate::time::now;

/// Each slows the probes of all the others.
const MAX_PROCESSES: usize = 32;
/// A probe takes a descriptor, and the rest of the daemon needs these.
const SPARE_DESCRIPTORS: u64 = 320;
/// Past this many, what was read of files is forgotten, which bounds the memory.
const MOST_FILES: usize = 1 << 14;
/// Past this many, the processes that have ended are forgotten.
const MOST_REFUSED: usize = 1 << 10;

pub struct Request {
    pub pid: u32,
    /// If the user is to be told what the process hides from the probes.
    pub name: Option<String>,
    pub wish: Wish,
    /// When it may have begun to need the probes.
    pub since: Nanos,
    /// Dropped afterwards.
    pub done: Option<Sender<()>>,
}

/// Which files to probe in the process.
pub enum Wish {
    /// Those that it is about to map.
    Expected(Vec<PathBuf>),
    /// All that it has mapped.
    Mapped,
    /// One that it has just mapped.
    File(Area, Version),
    /// All again, if the probes are tied to this thread, which is ending.
    Leaving(u32),
    /// All again, if the probes have ended.
    Repair,
}

pub enum Outcome {
    /// The process has run without some of its probes since then.
    Gap {
        pid: u32,
        since: Nanos,
    },
    Unfollowed {
        pid: u32,
        why: Unfollowed,
    },
}

/// Device and inode, which is what the kernel ties a probe to.
type FileId = (u64, u64);

/// The probes in one file.
struct Placed {
    version: Version,
    since: Nanos,
    links: Vec<UProbeLink>,
}

/// The probes of one process, which it keeps through `exec`; or without an anchor, those of all.
#[derive(Default)]
struct Scope {
    anchor: Option<Anchor>,
    files: FxHashMap<FileId, Placed>,
}

pub struct Programs {
    pub on_entry: UProbe,
    pub on_return: UProbe,
}

pub struct Probes {
    programs: Programs,
    /// Whether a file is probed once for all processes, as opposed to once in each.
    everywhere: bool,
    wrappers: Vec<String>,
    allocators: FxHashMap<(u64, Version), Allocator>,
    /// By pid, or under 0 for all.
    scopes: FxHashMap<u32, Scope>,
    /// Removing probes is the slowest step, so it waits until their successors are in place.
    retired: Vec<Scope>,
    /// Those whose failure the user has been told of.
    refused: FxHashSet<u32>,
    outcomes: Sender<Outcome>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("the heap probes failed: {0}")]
    System(#[from] io::Error),
    #[error("the kernel refused the heap probes: {0:?}")]
    Kernel(#[from] ProgramError),
    #[error("it has ended before it could be probed")]
    Ended,
    #[error("{MAX_PROCESSES} processes had heap probes already")]
    TooMany,
    #[error("the heap probes ran out of descriptors")]
    NoDescriptors,
}

impl Failure {
    fn remedy(&self) -> &'static str {
        match self {
            Self::TooMany => "use --cgroup or -a, which have no such limit",
            Self::NoDescriptors => "raise `ulimit -n`",
            _ => "use --heap shim, or `hmtt run`",
        }
    }
}

impl Probes {
    pub fn new(
        programs: Programs,
        everywhere: bool,
        wrappers: Vec<String>,
        outcomes: Sender<Outcome>,
    ) -> Self {
        let (allocators, scopes, retired, refused) = Default::default();
        Self { programs, everywhere, wrappers, allocators, scopes, retired, refused, outcomes }
    }

    pub fn serve(mut self, requests: &Receiver<Request>) {
        for request in requests {
            let Request { pid, since, .. } = request;
            let was_probed = self.grant(&request).unwrap_or_else(|failure| {
                if !matches!(failure, Failure::Ended) && self.refused.insert(pid) {
                    self.report(&request, &failure.to_string(), failure.remedy());
                }
                false
            });
            if !was_probed && request.done.is_none() {
                self.outcomes.send(Outcome::Gap { pid, since }).ok();
                // A forked child is late too, but most call `exec` before they allocate.
                if matches!(request.wish, Wish::File(..)) && self.refused.insert(pid) {
                    self.report(&request, "its heap probes came late", self.cure_for_lateness());
                }
            }
            drop(request);
            self.retired.clear();
            if self.refused.len() >= MOST_REFUSED.max(self.refused.capacity()) {
                self.refused.retain(|pid| target::exists(*pid));
            }
            if self.allocators.len() > MOST_FILES {
                self.allocators.clear();
            }
        }
    }

    fn cure_for_lateness(&self) -> &'static str {
        if self.everywhere {
            "name the path of its program or allocator in the command"
        } else {
            "record it by itself, or use `hmtt run --heap uprobes`"
        }
    }

    fn report(&self, request: &Request, cause: &str, remedy: &str) {
        let pid = request.pid;
        let Some(name) = request.name.clone() else {
            return log::debug!("process {pid}: {cause}");
        };
        let why = Unfollowed { name, cause: cause.into(), remedy: remedy.into() };
        self.outcomes.send(Outcome::Unfollowed { pid, why }).ok();
    }

    /// Returns whether the process has had those probes for as long as it has needed them.
    fn grant(&mut self, request: &Request) -> Result<bool, Failure> {
        let key = if self.everywhere { 0 } else { request.pid };
        let folder = live_folder(request.pid);
        let anchor = self.scopes.get_mut(&key).and_then(|scope| scope.anchor.as_mut());
        let is_cut = anchor.is_some_and(|anchor| match request.wish {
            Wish::Leaving(tid) => anchor.is_left_by(tid),
            // Without a successor, the whole process is ending.
            _ => anchor.has_ended() && anchor.successor().is_some(),
        });
        let mapped = || {
            let open_all = |folder| {
                let areas = executable_areas(folder)?;
                Some(areas.iter().filter_map(|area| area.open(folder)).collect::<Vec<_>>())
            };
            folder.as_deref().and_then(open_all).ok_or(Failure::Ended)
        };
        let mut files = Vec::new();
        match &request.wish {
            Wish::Expected(paths) => {
                files.extend(paths.iter().filter_map(|path| open_regular(path, |_| true)));
            }
            Wish::File(area, version) => match area.open(folder.as_deref(), *version) {
                Some(file) => {
                    if let Some((cause, remedy)) = self.allocator(&file)?.blind_spot {
                        self.report(request, cause, remedy);
                    }
                    // The kernel takes the probes from a process that gains rights.
                    let gains_rights =
                        file.metadata()?.mode() & (libc::S_ISUID | libc::S_ISGID) != 0;
                    if gains_rights && folder.is_none() && !self.everywhere {
                        return Err(Failure::Ended);
                    }
                    files.push(file);
                }
                None if folder.is_none() => return Ok(self.had(key, *version, request.since)),
                None => files = mapped()?,
            },
            // A forked child's own mappings will tell what it lacked.
            Wish::Mapped if self.everywhere => files = mapped().unwrap_or_default(),
            Wish::Mapped => files = mapped()?,
            Wish::Leaving(_) | Wish::Repair => {}
        }
        if is_cut {
            files.extend(mapped()?);
            let old = self.scopes.remove(&key).unwrap_or_default();
            let anchor = old.anchor.as_ref().and_then(Anchor::successor);
            self.retired.push(old);
            let anchor = Some(anchor.ok_or(Failure::Ended)?);
            self.scopes.insert(key, Scope { anchor, ..Scope::default() });
        }
        let mut was_probed = !is_cut;
        for file in files {
            was_probed &= match self.probe(key, &file) {
                Err(Failure::Kernel(_)) if live_folder(request.pid).is_none() => {
                    Err(Failure::Ended)
                }
                since => since,
            }? <= request.since;
        }
        Ok(was_probed)
    }

    /// For a file that can no longer be opened.
    fn had(&self, key: u32, version: Version, since: Nanos) -> bool {
        let mut placed = self.scopes.get(&key).into_iter().flat_map(|scope| scope.files.values());
        placed.any(|placed| placed.version == version && placed.since <= since)
            || self
                .allocators
                .iter()
                .any(|((_, it), found)| *it == version && found.points.is_empty())
    }

    fn allocator(&mut self, file: &File) -> io::Result<&Allocator> {
        let (metadata, file) = (file.metadata()?, file.try_clone()?);
        let known = self.allocators.entry((metadata.dev(), (&metadata).into()));
        Ok(known.or_insert_with(|| functions::find(file.into(), &self.wrappers)))
    }

    /// Returns since when the file has had all the probes that it needs.
    fn probe(&mut self, key: u32, file: &File) -> Result<Nanos, Failure> {
        let metadata = file.metadata()?;
        let (id, version) = ((metadata.dev(), metadata.ino()), Version::from(&metadata));
        if let Some(scope) = self.scopes.get_mut(&key) {
            match scope.files.get(&id) {
                Some(placed) if placed.version == version => return Ok(placed.since),
                // It has been written over, so the old probes are in the wrong places.
                _ => drop(scope.files.remove(&id)),
            }
        }
        let points = self.allocator(file)?.points.clone();
        if points.is_empty() {
            return Ok(Nanos(0));
        }
        self.make_room(key, 2 * points.len())?;
        if !self.scopes.contains_key(&key) {
            let anchor = (!self.everywhere).then(|| Anchor::in_process(key).ok_or(Failure::Ended));
            self.scopes.insert(key, Scope { anchor: anchor.transpose()?, ..Scope::default() });
        }
        let scope = self.scopes.entry(key).or_default();
        let whose = scope.anchor.as_ref().map(|anchor| UProbeScope::OneProcess(anchor.tid));
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let mut links = Vec::new();
        for point in points {
            // The return probe comes first, or a call could begin that never ends.
            let Programs { on_entry, on_return } = &mut self.programs;
            for program in
                point.needs_return_probe().then_some(on_return).into_iter().chain([on_entry])
            {
                let (location, cookie) = (point.file_offset.into(), Some(point.call.to_cookie()));
                let whose = whose.unwrap_or(UProbeScope::AllProcesses);
                let link = program.attach(UProbeAttachPoint { location, cookie }, &path, whose)?;
                links.push(program.take_link(link)?);
            }
        }
        // They are removed in this order, which again lets every object and call end.
        links.reverse();
        let since = now();
        scope.files.insert(id, Placed { version, since, links });
        Ok(since)
    }

    /// The probes of a process that has ended stay until their room is needed.
    fn make_room(&mut self, key: u32, descriptors: usize) -> Result<(), Failure> {
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_err(io::Error::from)?.0;
        loop {
            let files = self.scopes.values().flat_map(|scope| scope.files.values());
            let used: usize = files.map(|placed| placed.links.len()).sum();
            let lack = if self.scopes.len() >= MAX_PROCESSES && !self.scopes.contains_key(&key) {
                Failure::TooMany
            } else if (used + descriptors) as u64 + SPARE_DESCRIPTORS > limit {
                Failure::NoDescriptors
            } else {
                return Ok(());
            };
            let has_ended = |scope: &Scope| scope.anchor.as_ref().is_some_and(Anchor::has_ended);
            let ended = self.scopes.iter().find(|(pid, scope)| **pid != key && has_ended(scope));
            let ended = *ended.ok_or(lack)?.0;
            self.scopes.remove(&ended);
        }
    }
}
