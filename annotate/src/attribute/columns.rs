//! Fills the columns of one batch: the hot loop.
//!
//! Real programs jump between frames at almost every access, so nothing is gained by looking for
//! runs. One loop gives every record its owner, from the [`FrameCache`] or else from the [`Judge`].
//! A second finds the objects of those few whose page has more than one.

use std::io;
use std::ops::Range;

use hmtt_protocol::{BusRecord, Frame, Op, VirtAddr};

use super::details::DetailSlice;
use super::frame_cache::FrameCache;
use super::judge::{Judge, Lasts};
use super::last_store::LastStore;
use super::owner::{ObjectSource, Owner, Owners};
use super::recent::{RecentVerdict, RecentVerdicts};
use super::sampled;
use crate::compile::MappedPage;
use crate::lines::{Line, Lines};
use crate::names::{Catalogue, OwnerId, Sampled, Source};
use crate::replay::{ObjectAnswer, Objects, PageObjects, Stale, State, View};

/// The most accesses in a batch: their columns fit the second-level cache.
pub(super) const MOST: usize = 1 << 10;
/// A record's entry is fetched this many records before its turn.
const AHEAD: usize = 64;
/// The pages of this many accesses are looked up together.
const PAGES_AT_ONCE: usize = 32;

pub(super) struct Columns {
    pub owners: Box<[OwnerId; MOST]>,
    pub pages: Box<[VirtAddr; MOST]>,
    pub objects: Box<[ObjectAnswer; MOST]>,
    /// Each with the position of its access, in that order.
    pub candidates: Vec<(usize, MappedPage)>,
    /// The positions of the accesses to frames that hold variables of the kernel.
    pub with_variables: Vec<usize>,
    pub known_owners: Owners,
    pub cache: FrameCache,
    recent: RecentVerdicts,
    /// The positions whose object the cache does not have, and how many there are.
    without_object: Box<[u16; MOST]>,
    without_object_count: usize,
    window: Range<Frame>,
}

pub(super) fn candidates_at(
    all: &[(usize, MappedPage)],
    position: usize,
) -> impl Iterator<Item = MappedPage> + Clone {
    let from = &all[all.partition_point(|(own, _)| *own < position)..];
    from.iter().take_while(move |(own, _)| *own == position).map(|&(_, page)| page)
}

impl Columns {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            owners: Box::new([OwnerId::from_index(0); MOST]),
            pages: Box::new([VirtAddr(0); MOST]),
            objects: Box::new([ObjectAnswer::NONE; MOST]),
            candidates: Vec::new(),
            with_variables: Vec::new(),
            known_owners: Owners::default(),
            cache: FrameCache::for_frames(0)?,
            recent: RecentVerdicts::new(),
            without_object: Box::new([0; MOST]),
            without_object_count: 0,
            window: Frame(0)..Frame(0),
        })
    }

    /// The frames whose reads are markers, and not accesses.
    pub fn set_window(&mut self, window: Range<Frame>) {
        if window != self.window {
            self.window = window;
            self.cache.drop_stale(Stale::Everything);
        }
    }

    #[inline]
    pub fn is_marker(&self, record: &BusRecord) -> bool {
        self.window.contains(&record.address().frame())
    }

    pub fn count_before_marker(&self, records: &[BusRecord]) -> usize {
        records.iter().position(|record| self.is_marker(record)).unwrap_or(records.len())
    }

    /// Fills them for samples that one thread took.
    pub fn fill_sampled(
        &mut self,
        known: (&State, &Catalogue),
        taker: Option<Sampled>,
        records: &[BusRecord],
        details: DetailSlice,
    ) {
        self.candidates.clear();
        for (position, record) in records.iter().enumerate() {
            let (owner, page, object) =
                sampled::verdict(known, taker, record, details.sampled_address(position));
            self.owners[position] = self.known_owners.id(owner);
            self.pages[position] = page;
            self.objects[position] = object;
        }
    }

    /// Fills them for up to `count` of `records`, and stops before a marker. Returns for how many.
    pub fn fill(
        &mut self,
        (state, names): (&mut State, &Catalogue),
        records: &[BusRecord],
        details: DetailSlice,
        count: usize,
    ) -> usize {
        self.candidates.clear();
        self.with_variables.clear();
        self.recent.begin_batch();
        self.without_object_count = 0;
        let (count, mut done) = (count.min(MOST), 0);
        loop {
            done = match state.objects {
                Some(_) => self.copy_cached::<true>(records, done..count),
                None => self.copy_cached::<false>(records, done..count),
            };
            if done == count || self.is_marker(&records[done]) {
                break;
            }
            self.judge((state, names), &records[done], done, details);
            done += 1;
        }
        if self.without_object_count > 0 {
            self.find_objects(state, records, details);
        }
        done
    }

    /// Stops at the first record that the cache has no verdict for, and returns its position.
    #[inline(always)]
    fn copy_cached<const OBJECTS: bool>(
        &mut self,
        records: &[BusRecord],
        positions: Range<usize>,
    ) -> usize {
        let (entries, mut listed) = (self.cache.entries(), self.without_object_count);
        let (mut position, end) = (positions.start, positions.end.min(MOST).min(records.len()));
        while position < end {
            if let Some(later) = records.get(position + AHEAD) {
                entries.prefetch(later);
            }
            let Some((owner, entry)) = entries.get(&records[position]) else { break };
            self.owners[position] = owner;
            self.pages[position] = entry.page();
            if OBJECTS {
                self.objects[position] = entry.object();
                // No branch: which pages have several objects is not to be predicted.
                self.without_object[listed % MOST] = position as u16;
                listed += usize::from(!entry.has_object());
            }
            position += 1;
        }
        self.without_object_count = listed;
        position
    }

    /// For a record that the cache has no verdict for.
    #[inline(never)]
    fn judge(
        &mut self,
        (state, names): (&mut State, &Catalogue),
        record: &BusRecord,
        position: usize,
        details: DetailSlice,
    ) {
        let (frame, place) = (record.address().frame(), self.recent.place_of(record));
        let (mut lasts, listed) = (None, self.candidates.len());
        let verdict = match place {
            Some(recent) => {
                let start = self.candidates.len();
                self.candidates.extend_from_within(recent.candidates.clone());
                self.candidates[start..].iter_mut().for_each(|(own, _)| *own = position);
                recent
            }
            None => {
                let (mut judge, start) = (Judge::new(state, names, *record), self.candidates.len());
                let verdict = judge.verdict();
                self.candidates.extend(judge.candidates.into_iter().map(|page| (position, page)));
                let lines = match verdict.lasts {
                    Lasts::ForLines(lines) => lines,
                    longer => {
                        lasts = Some(longer);
                        Lines::ALL
                    }
                };
                let (owner, page) = (self.known_owners.id(verdict.owner), verdict.page);
                let candidates = start..self.candidates.len();
                place.insert(RecentVerdict { owner, page, candidates, lines })
            }
        };
        let (mut owner, mut page) = (verdict.owner, verdict.page);
        let Owner { has_candidates, objects, .. } = self.known_owners.list[owner.index()];
        if (has_candidates || objects == ObjectSource::FormerPage)
            && let Some(store) = LastStore::of(details, position, names)
        {
            let mut judge = Judge::new(state, names, *record);
            judge.last_store = Some(store);
            let closer = judge.verdict();
            (owner, page, lasts) = (self.known_owners.id(closer.owner), closer.page, None);
            self.candidates.truncate(listed);
            self.recent.forget(record);
            self.candidates.extend(judge.candidates.into_iter().map(|page| (position, page)));
        }
        self.owners[position] = owner;
        self.pages[position] = page;
        if state.objects.is_some() {
            self.without_object[self.without_object_count] = position as u16;
            self.without_object_count += 1;
        }
        // Each access to such a frame must come here, to be listed.
        if self.known_owners.list[owner.index()].has_variables {
            self.with_variables.push(position);
            lasts = None;
        }
        // Each access to a former owner's frame must come here, to clean its line.
        if state.frames.clean(frame, Line::at(record.word).into()) {
            self.recent.clean(record);
        } else if let Some(lasts) = lasts {
            self.keep(state, record, (owner, page), lasts);
        }
    }

    /// Puts the verdict into the cache, with the frame's object if all its lines have the same.
    fn keep(
        &mut self,
        state: &State,
        record: &BusRecord,
        (id, page): (OwnerId, VirtAddr),
        lasts: Lasts,
    ) {
        let (owner, frame) = (&self.known_owners.list[id.index()], record.address().frame());
        let place = |owner: &Owner, page: VirtAddr| (owner.process, owner.objects, page);
        let fits_entry = self.cache.entries().other(record).is_none_or(|(other, entry)| {
            place(&self.known_owners.list[other.index()], entry.page()) == place(owner, page)
        });
        if !fits_entry {
            return;
        }
        self.cache.keep(record, id, page, lasts);
        let Some(objects) = state.objects.as_ref().filter(|it| !it.former.has(frame)) else {
            return;
        };
        let answer = match (owner.objects, owner.process) {
            (ObjectSource::Nowhere, _) => Some(ObjectAnswer::NONE),
            (ObjectSource::Page, Some(process)) => (objects.live.on_page(process, page))
                .filter(|page| page.is_uniform_on(frame))
                .map(|page| page.answer(Line::at(record.word).offsets())),
            _ => None,
        };
        if let Some(answer) = answer.filter(|answer| !answer.is_unsure) {
            self.cache.keep_object(record, (id, page), answer);
        }
    }

    #[inline(never)]
    fn find_objects(&mut self, state: &mut State, records: &[BusRecord], details: DetailSlice) {
        // The samples of earlier formats keep their answers.
        let details = if state.has_evictions { details } else { DetailSlice::none() };
        self.weigh_candidates(View(state), records, details);
        let Some(Objects { live, former }) = &mut state.objects else { return };
        for positions in self.without_object[..self.without_object_count].chunks(PAGES_AT_ONCE) {
            // Look-ups that follow each other closely wait for memory side by side.
            let mut found: [Option<PageObjects>; PAGES_AT_ONCE] = [None; PAGES_AT_ONCE];
            for (position, page) in positions.iter().map(|&it| usize::from(it)).zip(&mut found) {
                let owner = &self.known_owners.list[self.owners[position].index()];
                let process = owner.process.filter(|_| owner.objects == ObjectSource::Page);
                *page = process.and_then(|process| live.on_page(process, self.pages[position]));
                page.inspect(|page| page.prefetch(Line::at(records[position].word)));
            }
            for (position, page) in positions.iter().map(|&it| usize::from(it)).zip(&found) {
                let (record, id) = (&records[position], self.owners[position]);
                let (frame, line) = (record.address().frame(), Line::at(record.word));
                let owner = &self.known_owners.list[id.index()];
                let present = match (owner.objects, page) {
                    (ObjectSource::Candidates, _) => self.objects[position],
                    (_, Some(page)) => {
                        let byte = details
                            .byte(position)
                            .map(|it| line.offsets().start + u16::from(it % 64));
                        page.answer(byte.map_or(line.offsets(), |byte| byte..byte + 1))
                    }
                    (_, None) => ObjectAnswer::NONE,
                };
                let is_eviction = record.op() == Op::Write
                    && owner.objects != ObjectSource::Nowhere
                    && owner.source != Source::Dma;
                let earlier = former.take(frame, line, is_eviction);
                self.objects[position] = match earlier {
                    Some(earlier) if owner.objects == ObjectSource::Candidates => {
                        if earlier.is_none() { present } else { ObjectAnswer::UNSURE }
                    }
                    Some(earlier) => earlier.or_later(present),
                    None => present,
                };
                let is_uniform = owner.objects == ObjectSource::Nowhere
                    || page.is_some_and(|page| page.is_uniform_on(frame));
                if is_uniform && earlier.is_none() && !present.is_unsure {
                    self.cache.keep_object(record, (id, self.pages[position]), present);
                }
            }
        }
    }

    /// An access to one of several pages has what all of them have there.
    fn weigh_candidates(&mut self, view: View, records: &[BusRecord], details: DetailSlice) {
        for candidates in self.candidates.chunk_by(|a, b| a.0 == b.0) {
            let position = candidates[0].0;
            let offset = records[position].address().page_offset();
            let answers = candidates.iter().map(|(_, page)| {
                let line = page.vaddr().0 | offset;
                match details.byte(position) {
                    Some(byte) => {
                        view.object_at(page.process, VirtAddr(line | u64::from(byte % 64)))
                    }
                    None => view.object_of_line(page.process, VirtAddr(line)),
                }
            });
            let owner = &self.known_owners.list[self.owners[position].index()];
            let answers = answers.take_while(|_| owner.objects == ObjectSource::Candidates);
            self.objects[position] = answers.reduce(ObjectAnswer::shared_with).unwrap_or_default();
        }
    }
}
