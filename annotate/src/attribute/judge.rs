//! The rules of attribution: whose page a read or a write of one line went to, given the state.
//!
//! There are three kinds of access. A device's goes to whoever has the frame. A write by a CPU is
//! an eviction, and comes from whoever could have written the line since it last crossed the bus. A
//! read comes from whoever is running. Each rule gathers the pages that are possible, and
//! [`Judge::among`] says what they have in common.

use hmtt_protocol::{BusRecord, Frame, Op, VirtAddr};
use smallvec::SmallVec;

use super::last_store::LastStore;
use super::owner::{Class, Made, ObjectSource, Owner, Pages};
use crate::compile::MappedPage;
use crate::lines::{Line, Lines};
use crate::names::{Catalogue, Source};
use crate::replay::{Holder, Next, State};

/// Only the zero page has more holders. Beyond this many, they are not listed.
pub(super) const MAX_CANDIDATES: usize = 1 << 10;

/// For how long a verdict holds for the frame's other lines too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lasts {
    /// Only for these lines, and only until the next change of any kind.
    ForLines(Lines),
    /// Or until the frame changes, whichever comes first.
    UntilSwitch,
    /// No process has the frame. Until one does, or we know more or less of those that may.
    WhileUnowned,
    UntilFrameChanges,
}

pub(super) struct Verdict {
    pub owner: Owner,
    /// Where the address or the object is to be found, if the owner has either.
    pub page: VirtAddr,
    pub lasts: Lasts,
}

impl Verdict {
    pub const UNKNOWN: Self = Self::without_page(Owner::UNKNOWN);

    pub const fn without_page(owner: Owner) -> Self {
        Self { owner, page: VirtAddr(0), lasts: Lasts::UntilSwitch }
    }

    fn of(page: MappedPage, made: Made) -> Self {
        Self { owner: Owner::of(page, made), page: page.vaddr(), lasts: Lasts::UntilSwitch }
    }
}

pub(super) struct Judge<'a> {
    pub state: &'a State,
    pub names: &'a Catalogue,
    pub record: BusRecord,
    pub frame: Frame,
    /// With it, the verdict holds for this one access.
    pub last_store: Option<LastStore>,
    /// Filled where the verdict's owner has candidates.
    pub candidates: Pages,
}

impl<'a> Judge<'a> {
    pub fn new(state: &'a State, names: &'a Catalogue, record: BusRecord) -> Self {
        Self {
            state,
            names,
            record,
            frame: record.address().frame(),
            last_store: None,
            candidates: Pages::new(),
        }
    }

    pub fn is_eviction(&self) -> bool {
        self.record.op() == Op::Write && self.state.has_evictions
    }

    pub fn verdict(&mut self) -> Verdict {
        let mut verdict = self.verdict_on_page();
        if let Some(process) = verdict.owner.process {
            verdict.owner.cgroup = self.state.cgroups.of(process);
            verdict.owner.program = Some(self.names.process(process).program);
        }
        verdict
    }

    #[inline(always)]
    fn verdict_on_page(&mut self) -> Verdict {
        let State { frames, devices, activity, .. } = self.state;
        let has_buffers = devices.has_buffers_in(self.frame);
        let former = frames.former_owners(self.frame);
        let former = former.filter(|_| self.is_eviction() || self.holders().next().is_none());
        let differs_by_line = has_buffers || former.is_some();
        // Most accesses go to an anonymous page that has its frame to itself.
        if let Some(Holder { page, .. }) = frames.sole_holder(self.frame)
            && !(page.is_file() || differs_by_line)
            && activity.is_complete()
            && frames.next(self.frame).is_none()
        {
            return Verdict {
                lasts: Lasts::UntilFrameChanges,
                ..Verdict::of(page, self.made(page))
            };
        }
        let source = if has_buffers { self.source() } else { Source::Cpu };
        let mut verdict = match source {
            Source::Dma => self.transfer(),
            _ if self.is_eviction() => self.eviction(),
            _ => self.use_of_the_moment(),
        };
        if source != Source::Cpu {
            verdict.owner.source = source;
        }
        verdict.lasts = match former {
            _ if has_buffers => Lasts::ForLines(Lines::NONE),
            Some(former) => Lasts::ForLines(former.lines_like(Line::at(self.record.word))),
            None if verdict.owner.has_candidates => Lasts::ForLines(Lines::ALL),
            None => verdict.lasts,
        };
        verdict
    }

    fn source(&self) -> Source {
        let buffers = || self.state.devices.buffers_at(self.record.address());
        match () {
            _ if buffers().any(|buffer| buffer.is_transfer(self.record.op())) => Source::Dma,
            _ if buffers().any(|buffer| buffer.is_coherent) => Source::CpuOrDevice,
            _ => Source::Cpu,
        }
    }

    pub fn made(&self, page: MappedPage) -> Made {
        match self.is_eviction() {
            true => Made::Otherwise(self.state.activity.sole_thread(page.process)),
            false => Made::Now,
        }
    }

    pub fn holders(&self) -> impl Iterator<Item = Holder> + use<'a> {
        self.state.frames.holders(self.frame, None).take(MAX_CANDIDATES + 1)
    }

    /// The page that the kernel is filling the frame for, unless another or the kernel surely has it still.
    pub fn next_owner(&self) -> Option<MappedPage> {
        let Next::Page(next) = self.state.frames.next(self.frame)? else { return None };
        let is_taken = self.state.frames.taken_for(self.frame).is_some();
        (!is_taken && !self.holders().any(|holder| holder.is_sure())).then_some(next)
    }

    pub fn preparation(&self, page: MappedPage) -> Verdict {
        if self.state.activity.has_missing_events(page.process) {
            return Verdict::UNKNOWN;
        }
        let mut verdict = Verdict::of(page, Made::Otherwise(None));
        verdict.owner.source = Source::Preparation;
        verdict.owner.objects = ObjectSource::Nowhere;
        verdict
    }

    /// A read comes from a holder that is on a CPU. If none is, the kernel made it: it prepares the
    /// frame, uses the page cache, or is at work on the page of a process that sleeps. And any
    /// process may read a file, so one that we know too little about casts doubt on those reads.
    fn use_of_the_moment(&mut self) -> Verdict {
        let State { frames, activity, .. } = self.state;
        let next = self.next_owner();
        let Some(first) = self.holders().next() else {
            return match next {
                Some(next) => self.preparation(next),
                None => self.read_of_free_frame(),
            };
        };
        let is_file = first.page.is_file();
        let mut found = SmallVec::<[Holder; 4]>::new();
        if !activity.may_run_anyone() {
            for process in activity.running_processes() {
                if !found.iter().any(|holder| holder.page.process == process) {
                    found
                        .extend(frames.holders(self.frame, Some(process)).take(MAX_CANDIDATES + 1));
                }
            }
        }
        let has_every_process = !found.is_empty();
        if found.is_empty() {
            match next {
                _ if activity.may_run_anyone() => {}
                Some(next) => return self.preparation(next),
                None if is_file => return self.unowned(true),
                None if activity.may_run_one_with_missing_events() => return Verdict::UNKNOWN,
                None => {}
            }
            found.extend(self.holders());
        }
        let is_cut_short = found.len() > MAX_CANDIDATES && !has_every_process;
        if is_cut_short || is_file && activity.may_run_unlisted(Some(found[0].page.process)) {
            return Verdict::UNKNOWN;
        }
        let is_sure =
            found.iter().any(Holder::is_sure) && !(is_file && activity.may_run_unfollowed());
        let pages = found.iter().map(|holder| holder.page).chain(next).collect();
        self.among(pages, is_sure, Made::Now)
    }

    pub fn is_free(&self) -> bool {
        self.holders().next().is_none() && !self.state.frames.purposes.contains_key(&self.frame)
    }

    /// A device works for the owner of an anonymous page, and otherwise for the kernel.
    fn transfer(&mut self) -> Verdict {
        let pages: Pages = self.holders().map(|holder| holder.page).collect();
        match pages.first() {
            _ if pages.len() > MAX_CANDIDATES => Verdict::UNKNOWN,
            Some(page) if !page.is_file() => self.among(pages, true, Made::Otherwise(None)),
            page => self.kernel(page.is_some()),
        }
    }

    /// What `pages`, of which there is at least one, have in common: everything, the process and
    /// perhaps the mapping, or nothing. Without `is_sure`, it may have been none of them.
    pub fn among(&mut self, pages: Pages, is_sure: bool, made: Made) -> Verdict {
        if pages.iter().any(|page| self.state.activity.has_missing_events(page.process)) {
            return Verdict::UNKNOWN;
        }
        let first = pages[0];
        let mut verdict = Verdict::of(first, made);
        if is_sure && pages.len() == 1 {
            return verdict;
        }
        let is_alike = |page: &MappedPage| page.process == first.process && !page.is_tracer();
        if is_sure && pages.iter().all(is_alike) {
            let has_one_mapping = pages.iter().all(|page| page.mapping == first.mapping);
            let is_whole_list = pages.len() <= MAX_CANDIDATES;
            verdict.owner.mapping.take_if(|_| !(has_one_mapping && is_whole_list));
            verdict.owner.objects = ObjectSource::Candidates;
        } else if pages.len() > MAX_CANDIDATES {
            return Verdict::UNKNOWN;
        } else {
            verdict.owner = self.shared_by(&pages, is_sure);
        }
        verdict.owner.has_candidates = true;
        self.candidates = pages;
        verdict
    }

    /// For pages of several processes.
    fn shared_by(&self, pages: &[MappedPage], is_sure: bool) -> Owner {
        fn common<T: PartialEq>(pages: &[MappedPage], of: impl Fn(&MappedPage) -> T) -> Option<T> {
            Some(of(&pages[0])).filter(|first| pages[1..].iter().all(|page| of(page) == *first))
        }
        let ambiguous =
            Owner { class: Class::Ambiguous, may_be_another: !is_sure, ..Owner::UNKNOWN };
        match common(pages, |page| page.is_tracer()) {
            Some(true) => Owner { class: Class::Tracer, ..Owner::UNKNOWN },
            Some(false) if is_sure => Owner {
                cgroup: common(pages, |page| self.state.cgroups.of(page.process)).flatten(),
                program: common(pages, |page| self.names.process(page.process).program),
                mapping: common(pages, |page| self.names.mapping(page.mapping).first),
                objects: ObjectSource::Candidates,
                ..ambiguous
            },
            _ => ambiguous,
        }
    }
}
