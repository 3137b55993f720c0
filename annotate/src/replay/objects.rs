//! Which objects lie on each page of each process, and which lay on each frame.

use std::collections::BTreeMap;
use std::ops::Range;

use hmtt_protocol::{Frame, PAGE_SIZE, VirtAddr};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::by_frame::ByFrame;
use super::former_objects::{FormerObjects, WHOLE_PAGE};
use super::pieces::{ObjectAnswer, Piece, Pieces};
use super::shared_pieces::SharedPieces;
use super::stale::Stale;
use crate::compile::{Identity, MappedPage, ObjectChange};
use crate::lines::{Line, Lines, offsets_in, page_start};
use crate::names::{ObjectId, ProcessId, SiteId};

/// A larger object is listed only on the pages that are in use, as it may span terabytes.
const SMALL: u64 = 4 * PAGE_SIZE;

/// A page that is mapped, or has small objects.
#[derive(Clone, Serialize, Deserialize)]
struct Page {
    frame: Option<Frame>,
    pieces: SharedPieces,
}

/// The objects above [`SMALL`], by the logarithm of their size and their start, so that those which
/// overlap a page are quick to find.
#[derive(Clone, Default, Serialize, Deserialize)]
struct LargeObjects {
    all: BTreeMap<(u32, u64, ObjectId), (u64, Identity)>,
    /// A bit for each logarithm that was ever used.
    sizes: u64,
}

impl LargeObjects {
    fn key(range: &Range<u64>, object: ObjectId) -> (u32, u64, ObjectId) {
        ((range.end - range.start).max(SMALL).ilog2(), range.start, object)
    }

    fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Identity)> {
        let first = ObjectId::from_index(0);
        let sizes = (SMALL.ilog2()..u64::BITS - self.sizes.leading_zeros())
            .filter(|size| self.sizes >> size & 1 == 1);
        let near = sizes.flat_map(move |size| {
            let from = range.start.saturating_sub((1_u64 << size).saturating_mul(2));
            self.all.range((size, from, first)..(size, range.end, first))
        });
        near.map(|(key, &(end, identity))| (key.1..end, identity))
            .filter(move |(own, _)| own.end > range.start)
    }

    fn pieces_on(&self, page: u64) -> Pieces {
        let mut pieces = Pieces::default();
        for (range, identity) in self.overlapping(page..page.saturating_add(PAGE_SIZE)) {
            pieces.insert(Piece::new(offsets_in(page, &range), identity));
        }
        pieces
    }

    fn add(&mut self, range: Range<u64>, identity: Identity) {
        if !range.is_empty() {
            let key = Self::key(&range, identity.object);
            self.sizes |= 1 << key.0;
            self.all.insert(key, (range.end, identity));
        }
    }

    fn cut(&mut self, range: &Range<u64>, object: ObjectId) {
        let parts = self.overlapping(range.clone()).filter(|(_, own)| own.object == object);
        for (own, identity) in parts.collect::<Vec<_>>() {
            self.all.remove(&Self::key(&own, object));
            self.add(own.start..range.start, identity);
            self.add(range.end..own.end, identity);
        }
    }
}

/// The addresses about which events were lost.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Doubts {
    /// With the index of the first object that began after the loss.
    past: RangeMap<u64, u64>,
    under_way: Vec<Range<u64>>,
}

impl Doubts {
    #[inline]
    fn is_empty(&self) -> bool {
        self.past.is_empty() && self.under_way.is_empty()
    }

    /// `None` if no loss concerns these offsets of the page.
    #[inline]
    fn first_sure(&self, page: u64, offsets: &Range<u16>) -> Option<u64> {
        if self.is_empty() {
            return None;
        }
        let range = page + u64::from(offsets.start)..page.saturating_add(offsets.end.into());
        match self.under_way.iter().any(|it| it.start < range.end && range.start < it.end) {
            true => Some(u64::MAX),
            false => self.past.overlapping(&range).map(|(_, &first)| first).max(),
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct ProcessObjects {
    /// By their start.
    pages: FxHashMap<u64, Page>,
    large: LargeObjects,
    doubts: Doubts,
}

fn pages_of(range: &Range<u64>) -> impl Iterator<Item = u64> + use<> {
    (page_start(range.start)..range.end).step_by(PAGE_SIZE as usize)
}

impl ProcessObjects {
    fn list(&mut self, page: u64) -> &mut Page {
        let new = || Page { frame: None, pieces: self.large.pieces_on(page).into() };
        self.pages.entry(page).or_insert_with(new)
    }

    /// The listed pages of `range`, found through the range or the list, whichever is shorter.
    fn listed(&self, range: &Range<u64>) -> SmallVec<[u64; 8]> {
        if (range.end - range.start) / PAGE_SIZE <= self.pages.capacity() as u64 {
            pages_of(range).filter(|page| self.pages.contains_key(page)).collect()
        } else {
            let starts = page_start(range.start)..range.end;
            self.pages.keys().copied().filter(|page| starts.contains(page)).collect()
        }
    }

    fn begin(&mut self, range: Range<u64>, identity: Identity, stale: &mut impl FnMut(Stale)) {
        let mut add = |this: &mut Self, start: u64| {
            let page = this.list(start);
            page.pieces.insert(Piece::new(offsets_in(start, &range), identity));
            page.frame.into_iter().for_each(|frame| stale(Stale::ObjectsOf(frame)));
        };
        if range.end - range.start <= SMALL {
            pages_of(&range).for_each(|start| add(self, start));
        } else {
            self.listed(&range).into_iter().for_each(|start| add(self, start));
            self.large.add(range, identity);
        }
    }

    /// An unmapped page is worth keeping only for its small objects.
    fn forget_if_unused(&mut self, start: u64) {
        let large = || self.large.overlapping(start..start.saturating_add(PAGE_SIZE)).count();
        let is_unused = |page: &Page| page.frame.is_none() && page.pieces.len() == large();
        if self.pages.get(&start).is_some_and(is_unused) {
            self.pages.remove(&start);
        }
    }
}

/// What an object has of one page.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectPart {
    pub object: ObjectId,
    pub site: Option<SiteId>,
    pub bytes: Range<VirtAddr>,
    /// False if the event of its end may have been lost.
    pub is_sure: bool,
}

/// One page's live objects.
#[derive(Clone, Copy)]
pub(crate) struct PageObjects<'a> {
    start: u64,
    page: &'a Page,
    doubts: &'a Doubts,
}

impl<'a> PageObjects<'a> {
    #[inline]
    pub fn prefetch(&self, line: Line) {
        self.page.pieces.prefetch(line.offsets().start);
    }

    #[inline]
    pub fn answer(&self, offsets: Range<u16>) -> ObjectAnswer {
        let first_sure = self.doubts.first_sure(self.start, &offsets);
        self.page.pieces.answer(offsets, first_sure)
    }

    pub fn parts(self, offsets: Range<u16>) -> impl Iterator<Item = ObjectPart> + use<'a> {
        let first_sure = self.doubts.first_sure(self.start, &offsets).unwrap_or(0);
        let address = move |offset: u16| VirtAddr(self.start.saturating_add(offset.into()));
        self.page.pieces.touching(offsets).map(move |(own, Identity { object, site, .. })| {
            let is_sure = object.index() as u64 >= first_sure;
            ObjectPart { object, site, bytes: address(own.start)..address(own.end), is_sure }
        })
    }

    fn is_in_doubt(&self) -> bool {
        self.doubts.first_sure(self.start, &WHOLE_PAGE).is_some()
    }

    /// Whether all lines have one answer, until a [`Stale`] names the frame.
    #[inline]
    pub fn is_uniform_on(&self, frame: Frame) -> bool {
        self.page.pieces.is_uniform() && self.page.frame == Some(frame) && !self.is_in_doubt()
    }

    /// The stores to these bytes outlive the objects that are there now.
    fn remember(&self, bytes: Range<u16>, former: &mut FormerObjects) {
        if self.is_in_doubt() {
            former.add_each(Lines::touching(bytes), Lines::ALL, |line| self.answer(line.offsets()));
        } else if bytes == WHOLE_PAGE {
            former.add_page(&self.page.pieces);
        } else {
            former.add_bytes(&self.page.pieces, bytes);
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LiveObjects(FxHashMap<ProcessId, ProcessObjects>);

impl LiveObjects {
    #[inline]
    pub fn on_page(
        &self,
        process: ProcessId,
        VirtAddr(start): VirtAddr,
    ) -> Option<PageObjects<'_>> {
        let objects = self.0.get(&process)?;
        Some(PageObjects { start, page: objects.pages.get(&start)?, doubts: &objects.doubts })
    }

    /// Also on a page that is not mapped.
    pub fn at(&self, process: ProcessId, address: VirtAddr, offsets: Range<u16>) -> ObjectAnswer {
        let start = page_start(address.0);
        match (self.on_page(process, VirtAddr(start)), self.0.get(&process)) {
            (Some(page), _) => page.answer(offsets),
            (None, Some(all)) => {
                let first_sure = all.doubts.first_sure(start, &offsets);
                all.large.pieces_on(start).answer(offsets, first_sure)
            }
            (None, None) => ObjectAnswer::NONE,
        }
    }

    pub fn has_lost_events(&self, process: ProcessId, address: VirtAddr) -> bool {
        let (page, offsets) = (page_start(address.0), Line::at(address.0).offsets());
        self.0.get(&process).is_some_and(|all| all.doubts.first_sure(page, &offsets).is_some())
    }

    pub fn frames_of(&self, process: ProcessId, range: &Range<u64>) -> Vec<(VirtAddr, Frame)> {
        let Some(all) = self.0.get(&process).filter(|_| !range.is_empty()) else {
            return Vec::new();
        };
        let mapped = |start: u64| Some((VirtAddr(start), all.pages.get(&start)?.frame?));
        let mut frames: Vec<_> = all.listed(range).into_iter().filter_map(mapped).collect();
        frames.sort_unstable();
        frames
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct FormerByFrame(ByFrame<FormerObjects>);

impl FormerByFrame {
    #[inline(always)]
    pub fn has(&self, frame: Frame) -> bool {
        self.0.get(frame).is_some()
    }

    pub fn answer(&self, frame: Frame, line: Line) -> ObjectAnswer {
        self.0.get(frame).map_or(ObjectAnswer::NONE, |former| former.answer(line))
    }

    /// The line crosses the bus. Returns what may have left it dirty, if the frame has any such.
    #[inline]
    pub fn take(&mut self, frame: Frame, line: Line, wants_answer: bool) -> Option<ObjectAnswer> {
        let former = self.0.get_mut(frame)?;
        let answer = if wants_answer { former.answer(line) } else { ObjectAnswer::NONE };
        former.clean(line.into());
        if former.is_empty() {
            self.0.remove(frame);
        }
        Some(answer)
    }

    pub fn overwrite(&mut self, frame: Frame) {
        self.0.remove(frame);
    }

    fn remember(&mut self, frame: Frame, page: PageObjects, bytes: Range<u16>) {
        if page.page.pieces.len() > 0 || page.is_in_doubt() {
            page.remember(bytes, self.0.get_or_insert_with(frame, FormerObjects::default));
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Objects {
    pub live: LiveObjects,
    pub former: FormerByFrame,
}

impl Objects {
    pub fn len(&self) -> usize {
        let pages = self.live.0.values().flat_map(|all| all.pages.values());
        pages.map(|page| 1 + page.pieces.len()).sum::<usize>() + self.former.0.len()
    }

    /// Every object that an answer may yet name, some more than once.
    pub fn ids(&self) -> impl Iterator<Item = ObjectId> {
        let live = self.live.0.values().flat_map(|all| {
            let small = all.pages.values().flat_map(|page| page.pieces.objects());
            small.chain(all.large.all.keys().map(|key| key.2))
        });
        live.chain(self.former.0.values().flat_map(FormerObjects::objects))
    }

    pub(super) fn map(&mut self, page: MappedPage, frame: Frame, stale: &mut impl FnMut(Stale)) {
        let listed = self.live.0.entry(page.process).or_default().list(page.vaddr().0);
        listed.frame.replace(frame).into_iter().for_each(|old| stale(Stale::ObjectsOf(old)));
    }

    pub(super) fn unmap(&mut self, page: MappedPage, frame: Frame, may_have_written: bool) {
        let start = page.vaddr().0;
        let Some(all) = self.live.0.get_mut(&page.process) else { return };
        let Some(listed) = all.pages.get_mut(&start) else { return };
        if may_have_written {
            if !listed.pieces.is_uniform() {
                listed.pieces.share();
            }
            let objects = PageObjects { start, page: listed, doubts: &all.doubts };
            self.former.remember(frame, objects, WHOLE_PAGE);
        }
        listed.frame.take_if(|own| *own == frame);
        all.forget_if_unused(start);
    }

    /// `may_be_dirty` says of a frame whether the process's stores to it may still be in the cache.
    pub(super) fn change(
        &mut self,
        process: ProcessId,
        change: ObjectChange,
        may_be_dirty: impl Fn(Frame) -> bool,
        stale: &mut impl FnMut(Stale),
    ) {
        let all = self.live.0.entry(process).or_default();
        match change {
            ObjectChange::Begin { start, end, .. } | ObjectChange::End { start, end, .. }
                if start >= end => {}
            ObjectChange::Begin { start, end, identity } => all.begin(start..end, identity, stale),
            ObjectChange::End { start, end, object } => {
                all.large.cut(&(start..end), object);
                for first in all.listed(&(start..end)) {
                    let Some(page) = all.pages.get_mut(&first) else { continue };
                    let (bytes, frame) = (offsets_in(first, &(start..end)), page.frame);
                    if let Some(frame) = frame.filter(|frame| may_be_dirty(*frame)) {
                        let objects = PageObjects { start: first, page, doubts: &all.doubts };
                        self.former.remember(frame, objects, bytes.clone());
                    }
                    page.pieces.cut(bytes, object);
                    match frame {
                        Some(frame) => stale(Stale::ObjectsOf(frame)),
                        None => all.forget_if_unused(first),
                    }
                }
            }
            ObjectChange::BeginLoss { start, end } => {
                all.doubts.under_way.push(start..end);
                stale(Stale::Everything);
            }
            ObjectChange::EndLoss { start, end, first_sure } => {
                let position = all.doubts.under_way.iter().position(|it| *it == (start..end));
                position.map(|position| all.doubts.under_way.swap_remove(position));
                all.doubts.past.insert(start..end, first_sure);
            }
            ObjectChange::EndDoubt { start, end } => all.doubts.past.remove(start..end),
            ObjectChange::Inherit { parent } => self.inherit(parent, process, stale),
        }
    }

    /// The child keeps its own frames, and gets a copy of all else.
    fn inherit(&mut self, parent: ProcessId, child: ProcessId, stale: &mut impl FnMut(Stale)) {
        let mut copy = self.live.0.get(&parent).cloned().unwrap_or_default();
        copy.pages.values_mut().for_each(|page| page.frame = None);
        for range in std::mem::take(&mut copy.doubts.under_way) {
            copy.doubts.past.insert(range, u64::MAX);
        }
        for (start, own) in self.live.0.remove(&child).unwrap_or_default().pages {
            copy.list(start).frame = own.frame;
            own.frame.into_iter().for_each(|frame| stale(Stale::ObjectsOf(frame)));
        }
        self.live.0.insert(child, copy);
    }

    pub(super) fn end_process(&mut self, process: ProcessId, stale: &mut impl FnMut(Stale)) {
        let pages = self.live.0.remove(&process).unwrap_or_default().pages;
        let frames = pages.into_values().filter_map(|page| page.frame);
        frames.for_each(|frame| stale(Stale::ObjectsOf(frame)));
    }
}
