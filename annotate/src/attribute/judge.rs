//! The rules of attribution: whose page a read or a write of one line went to, given the state.
//!
//! There are three kinds of access. A device's goes to whoever has the frame. A write by a CPU is
//! an eviction, and comes from whoever could have written the line since it last crossed the bus. A
//! read comes from whoever is running. Each rule gathers the pages that are possible, and
//! [`Judge::among`] says what they have in common.

use hmtt_protocol::{BusRecord, Frame, Op, VirtAddr};
use smallvec::SmallVec;

use super::last_store::LastStore;
use super::owner::{Class, Made, ObjectSource, Owner};
use crate::compile::{KernelUse, MappedPage, NamedUse};
use crate::lines::{Line, Lines};
use crate::names::{Catalogue, Source, kernel};
use crate::replay::{FormerUse, Holder, Next, State};

/// Only the zero page has more holders. Beyond this many, they are not listed.
const MAX_CANDIDATES: usize = 1 << 10;

/// The kernel has copied a page within so long of taking it away.
const MOVING_MS: u32 = 2;

pub(super) type Pages = SmallVec<[MappedPage; 4]>;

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
    const UNKNOWN: Self = Self::without_page(Owner::UNKNOWN);

    const fn without_page(owner: Owner) -> Self {
        Self { owner, page: VirtAddr(0), lasts: Lasts::UntilSwitch }
    }

    fn of(page: MappedPage, made: Made) -> Self {
        Self { owner: Owner::of(page, made), page: page.vaddr(), lasts: Lasts::UntilSwitch }
    }
}

pub(super) struct Judge<'a> {
    state: &'a State,
    names: &'a Catalogue,
    record: BusRecord,
    frame: Frame,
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

    fn is_eviction(&self) -> bool {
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

    fn made(&self, page: MappedPage) -> Made {
        match self.is_eviction() {
            true => Made::Otherwise(self.state.activity.sole_thread(page.process)),
            false => Made::Now,
        }
    }

    fn holders(&self) -> impl Iterator<Item = Holder> + use<'a> {
        self.state.frames.holders(self.frame, None).take(MAX_CANDIDATES + 1)
    }

    /// The page that the kernel is filling the frame for, unless another or the kernel surely has it still.
    fn next_owner(&self) -> Option<MappedPage> {
        let Next::Page(next) = self.state.frames.next(self.frame)? else { return None };
        let is_taken = self.state.frames.taken_for(self.frame).is_some();
        (!is_taken && !self.holders().any(|holder| holder.is_sure())).then_some(next)
    }

    fn preparation(&self, page: MappedPage) -> Verdict {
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

    /// The kernel still reads a page that it has unmapped, to move it or to swap it out.
    fn read_of_free_frame(&mut self) -> Verdict {
        let (frames, line) = (&self.state.frames, Line::at(self.record.word));
        // Otherwise the kernel may have taken the frame for itself.
        let sees_kernel = self.names.session().is_some_and(|it| it.has_kernel_frames);
        let former = frames.former_owners(self.frame).filter(|_| sees_kernel);
        let last = former.and_then(|all| all.known.iter().rfind(|it| it.dirty.contains(line)));
        let verdict = self.unowned(false);
        match (frames.next(self.frame), last) {
            _ if frames.purposes.contains_key(&self.frame) => verdict,
            (Some(Next::Perhaps(next)), _) => self.preparation(next),
            (None, Some(last)) if verdict.owner.class == Class::Kernel && !last.page.is_file() => {
                let now = self.state.milliseconds(self.record.cycle);
                let is_sure = last.taken_away.is_some_and(|then| now <= then + MOVING_MS);
                self.among([last.page].into_iter().collect(), is_sure, Made::Otherwise(None))
            }
            _ => verdict,
        }
    }

    /// The line may be dirty from a holder that can write, from a former owner, or from the kernel's
    /// preparing the frame. With none of these, it is the kernel's doing in a holder's page.
    ///
    /// The time of the last store rules out those that had left by then, or were yet to come.
    fn eviction(&mut self) -> Verdict {
        let State { frames, activity, areas, .. } = self.state;
        let (line, store) = (Line::at(self.record.word), self.last_store);
        let all_former = frames.former_owners(self.frame);
        if all_former.is_some_and(|all| all.forgotten.contains(line)) {
            return Verdict::UNKNOWN;
        }
        let former = all_former.into_iter().flat_map(|all| &all.known);
        let former =
            former.filter(|it| it.dirty.contains(line) && !LastStore::is_after(store, it.until));
        let writers = self.holders().filter(|holder| areas.may_write(holder));
        let writers: Pages = writers.map(|holder| holder.page).collect();
        let mut pages = writers.clone();
        let mut is_before_next = false;
        // The oldest comes last. A process has an anonymous frame at one address at a time.
        for owner in former.clone().rev() {
            if LastStore::is_before(store, owner.until) {
                is_before_next = true;
                pages.retain(|page| page.process != owner.page.process || page.is_file());
            }
            if !pages.iter().any(|page| page.is_same_page(owner.page)) {
                pages.push(owner.page);
            }
        }
        LastStore::narrow(store, &mut pages);
        let is_present = |page: &MappedPage| writers.iter().any(|it| it.is_same_page(*page));
        let mut present = pages.iter().filter(|page| is_present(page)).count();
        let made_by =
            |page: &MappedPage| match former.clone().find(|it| it.page.is_same_page(*page)) {
                Some(owner) if !is_present(page) => Made::Otherwise(owner.thread),
                _ => self.made(*page),
            };
        let made = pages
            .iter()
            .map(made_by)
            .reduce(|one, other| if one == other { one } else { Made::Otherwise(None) });
        let former_use = self.former_use();
        is_before_next |= LastStore::is_before(store, former_use.map(|it| it.until));
        let may_be_kernels = former_use.is_some();
        let mut may_be_preparation = false;
        match (self.next_owner().filter(|_| !is_before_next), frames.next(self.frame)) {
            (None, Some(Next::Perhaps(next)))
                if pages.is_empty() && !may_be_kernels && self.is_free() =>
            {
                return self.preparation(next);
            }
            (Some(next), _) if pages.is_empty() && !may_be_kernels => {
                return self.preparation(next);
            }
            (Some(next), _) if !pages.iter().any(|page| page.is_same_page(next)) => {
                pages.push(next);
                may_be_preparation = true;
            }
            _ => {}
        }
        let is_file = self.holders().next().is_some_and(|holder| holder.page.is_file());
        if pages.is_empty() && !is_file {
            pages.extend(self.holders().map(|holder| holder.page));
            present = pages.len();
        }
        let Some(&first) = pages.first() else { return self.unowned(is_file) };
        // A process whose events are missing may have got the frame meanwhile.
        let is_cut_short = self.holders().count() > MAX_CANDIDATES;
        if is_cut_short || (present == 0 || is_file) && !activity.is_complete() {
            return Verdict::UNKNOWN;
        }
        let mut verdict = self.among(
            pages,
            !may_be_kernels || present > 0,
            made.unwrap_or_else(|| self.made(first)),
        );
        if verdict.owner.class == Class::Ambiguous && may_be_preparation {
            verdict.owner.objects = ObjectSource::Nowhere;
            verdict.owner.mapping = None;
        } else if verdict.owner.class == Class::Attributed {
            verdict.owner.objects = match present {
                _ if may_be_preparation => ObjectSource::Candidates,
                0 => ObjectSource::FormerPage,
                1 => ObjectSource::Page,
                _ => ObjectSource::Candidates,
            };
        }
        verdict
    }

    /// What the kernel had the frame for, if this is a write-back that may be of then.
    fn former_use(&self) -> Option<FormerUse> {
        let former = self.state.frames.former_owners(self.frame)?.kernel?;
        let is_dirty = self.is_eviction() && former.dirty.contains(Line::at(self.record.word));
        (is_dirty && !LastStore::is_after(self.last_store, Some(former.until))).then_some(former)
    }

    fn is_free(&self) -> bool {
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
    fn among(&mut self, pages: Pages, is_sure: bool, made: Made) -> Verdict {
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

    /// No known process can have made the access. It is the kernel's, if no other process can have.
    fn unowned(&self, is_file: bool) -> Verdict {
        let (verdict, activity) = (self.kernel(is_file), &self.state.activity);
        let has_own_use = self.state.frames.purposes.contains_key(&self.frame);
        let may_be_a_process = (verdict.owner.mapping == Some(kernel::PAGE_CACHE) || !has_own_use)
            && match self.is_eviction() {
                true => !activity.knows_all_owners(),
                false => activity.may_run_unfollowed() || activity.may_run_unlisted(None),
            };
        // Whether a holder of a file's page counts depends on who runs.
        let lasts = if is_file { Lasts::UntilSwitch } else { Lasts::WhileUnowned };
        Verdict { lasts, ..if may_be_a_process { Verdict::UNKNOWN } else { verdict } }
    }

    /// The frame's use is the present one, or else the one that may have left the line dirty, or else the next.
    fn kernel(&self, is_file: bool) -> Verdict {
        let frames = &self.state.frames;
        let former = self.former_use().map(|it| it.named);
        let named = match (frames.purposes.get(&self.frame), frames.next(self.frame)) {
            (Some(KernelUse::Tracer), _) => {
                return Verdict::without_page(Owner { class: Class::Tracer, ..Owner::UNKNOWN });
            }
            (Some(&(KernelUse::Fixed(named) | KernelUse::Taken(named))), _) => Some(named),
            (None, Some(Next::Kernel(next))) => former.or(Some(next)),
            (None, _) => former,
        };
        let NamedUse { kind, name } = match named {
            Some(named) if !is_file || named.kind == kernel::PAGE_CACHE => named,
            _ => NamedUse::of(if is_file { kernel::PAGE_CACHE } else { kernel::OTHER }),
        };
        let is_walk = kind == kernel::TABLES && self.record.op() == Op::Read;
        Verdict::without_page(Owner {
            class: Class::Kernel,
            source: if is_walk { Source::PageWalk } else { Source::Cpu },
            mapping: Some(kind),
            kernel_name: Some(name),
            has_variables: self.names.kernel_variables.lie_in(self.frame),
            ..Owner::UNKNOWN
        })
    }
}
