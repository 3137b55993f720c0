//! What is known of one process, and what follows from it.

use std::ops::Range;
use std::sync::LazyLock;

use hmtt_protocol::event::{Allocator, Body, Event, KernelEvent, Mapping};
use hmtt_protocol::{Nanos, PAGE_SIZE};
use hmtt_ring_abi::{SHIM_FILE, Sign};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

use super::cause::Cause;
use super::files::{Files, Linking};
use crate::program::shim::SHIM;

/// Where the signs lie in the shim's file.
static SIGNS_OFFSET: LazyLock<u64> = LazyLock::new(|| {
    let shim = ElfFile64::<LittleEndian>::parse(SHIM).expect("the shim is an ELF file");
    let signs = shim.section_by_name(Sign::SECTION).and_then(|section| section.file_range());
    signs.expect("the shim has its signs").0
});

/// A forked child starts as a copy of its parent.
#[derive(Clone, Default)]
pub struct Process {
    pub name: String,
    pub start: Nanos,
    /// Records have been lost, so a file that has not been seen may be mapped all the same.
    pub has_gaps: bool,
    pid: u32,
    is_32_bits: bool,
    is_go: bool,
    is_set_id: bool,
    has_code: bool,
    has_loader: bool,
    /// The loader maps it after the preloads.
    has_libc: bool,
    has_musl: bool,
    has_shim: bool,
    allocators: Vec<(Linking, String)>,
    signs_address: Option<u64>,
    signs: [bool; Sign::COUNT],
    has_heap_objects: bool,
    has_pool_objects: bool,
    reported: Vec<Cause>,
}

impl Process {
    pub fn started(self, event: &Event, name: &str) -> Self {
        Self { name: name.into(), start: event.time, pid: event.pid, reported: Vec::new(), ..self }
    }

    pub fn note_object(&mut self, allocator: Allocator) {
        self.has_heap_objects |= allocator == Allocator::Heap;
        self.has_pool_objects |= allocator == Allocator::Pool;
    }

    pub fn note_mapping(&mut self, start: u64, size: u64, mapping: &Mapping, files: &mut Files) {
        self.is_32_bits |= mapping.name == "[stack]" && start < 1 << 32;
        let Some((_, file)) = mapping.name.rsplit_once('/') else { return };
        let is_any = |starts: &[&str]| starts.iter().any(|start| file.starts_with(start));
        if file.starts_with(SHIM_FILE) {
            self.has_shim = true;
            let distance = SIGNS_OFFSET.checked_sub(mapping.file_offset).filter(|it| *it < size);
            if let Some(distance) = distance.filter(|_| mapping.writable) {
                self.signs_address = Some(start + distance);
            }
        } else if file == "libc.so" || is_any(&["ld-musl-"]) {
            self.has_musl = true;
        } else if is_any(&["ld-linux", "ld-2."]) {
            self.has_loader = true;
        } else if is_any(&["libc.so.", "libc-2."]) {
            self.has_libc = true;
        } else if mapping.executable {
            self.has_code = true;
            let facts = files.inspect(&mapping.name);
            self.is_go |= facts.is_go;
            self.is_set_id |= facts.is_set_id;
            let allocator = facts.allocator.map(|linking| (linking, file.to_owned()));
            self.allocators.extend(allocator.filter(|it| !self.allocators.contains(it)));
        }
    }

    /// The process has a copy of its own of these pages.
    pub fn note_written(&mut self, pages: Range<u64>) {
        let Some(first) = self.signs_address else { return };
        for (page, sign) in (first..).step_by(PAGE_SIZE as usize).zip(&mut self.signs) {
            *sign |= pages.contains(&page);
        }
    }

    /// An event for each cause that is new.
    pub fn judge(&mut self, time: Nanos) -> Vec<Event> {
        let mut causes = self.why_no_shim().map_or_else(|| self.why_passed_by(), |only| vec![only]);
        causes.retain(|cause| !self.reported.contains(cause));
        self.reported.extend_from_slice(&causes);
        let Self { pid, .. } = *self;
        let event = |cause: &Cause| {
            let body = Body::Kernel(KernelEvent::Unfollowed(Box::new(cause.explain(&self.name))));
            Event { time, span: Nanos(0), pid, tid: pid, mark: None, body }
        };
        causes.iter().map(event).collect()
    }

    fn shows(&self, sign: Sign) -> bool {
        self.signs[sign as usize] && !self.signs[Sign::Void as usize]
    }

    /// The first cause that holds makes the others moot.
    fn why_no_shim(&self) -> Option<Cause> {
        let lacks_shim = !self.has_shim && !self.has_gaps;
        let causes = [
            (self.is_go, Cause::Go),
            (self.is_32_bits, Cause::ThirtyTwoBits),
            (self.has_musl, Cause::Musl),
            (lacks_shim && self.has_code && !self.has_loader, Cause::Static),
            (lacks_shim && self.has_libc && self.is_set_id, Cause::SetId),
            (lacks_shim && self.has_libc, Cause::NotPreloaded),
            (self.shows(Sign::Sanitizer), Cause::Sanitizer),
            (self.shows(Sign::OtherLibc), Cause::OldGlibc),
        ];
        causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause))
    }

    fn why_passed_by(&self) -> Vec<Cause> {
        // A `malloc` of the program's may only wrap the next, or declare its objects as a pool's.
        let has_own_malloc =
            self.shows(Sign::OwnMalloc) && !self.has_heap_objects && !self.has_pool_objects;
        let is_cut_off = self.shows(Sign::Seccomp) || self.shows(Sign::Unreachable);
        let signs = [
            (self.shows(Sign::Seccomp), Cause::Seccomp),
            (self.shows(Sign::Unreachable), Cause::Unreachable),
            (has_own_malloc, Cause::OwnMalloc),
            (self.shows(Sign::OwnScope), Cause::OwnScope),
        ];
        let is_hooked = self.signs[Sign::FollowsAllocator as usize] || self.has_gaps;
        let allocators = self.allocators.iter().filter_map(|(linking, file)| match linking {
            _ if has_own_malloc || is_cut_off || self.has_pool_objects => None,
            Linking::Within => Some(Cause::LinkedAllocator(file.clone())),
            Linking::Shared => (!is_hooked).then(|| Cause::LateAllocator(file.clone())),
        });
        let signs = signs.into_iter().filter_map(|(holds, cause)| holds.then_some(cause));
        signs.chain(allocators).collect()
    }
}
