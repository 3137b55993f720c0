//! Which objects lie on each page, and which lay on each frame and may have left dirty lines.

use std::collections::BTreeMap;
use std::ops::Range;

use hmtt_protocol::{LINE_SHIFT, PAGE_SHIFT, PAGE_SIZE};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::lines;
use crate::change::{Identity, Known, Layer, ObjectChange, Owner};
use crate::huge::{HugeMap, prefetch_entry};
use crate::{Access, ObjectId, ProcessId, SiteId, Unsure};

/// A larger object is listed only on the pages that are in use, as it may span terabytes.
const SMALL: u64 = 4 * PAGE_SIZE;

/// The part of an object that lies on one page.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Piece {
    identity: Identity,
    start: u16,
    end: u16,
}

impl Piece {
    fn new(page: u64, range: &Range<u64>, identity: Identity) -> Self {
        let (start, end) = lines::clip(page, range.start, range.end);
        Self { identity, start, end }
    }

    #[inline]
    fn lines(&self) -> u64 {
        lines::between(self.start, self.end)
    }

    /// Whether this one is the better name for what `other` has in the line at `offset`.
    fn hides(&self, other: &Self, offset: u16) -> bool {
        let (start, end) = (other.start.max(offset), other.end.min(offset + (1 << LINE_SHIFT)));
        self.identity.layer > other.identity.layer
            && (self.start <= start && end <= self.end
                || other.start <= self.start && self.end <= other.end)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Page {
    frame: Option<u64>,
    pieces: SmallVec<[Piece; 4]>,
}

/// The objects that a line may belong to.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answer {
    object: Known<ObjectId>,
    site: Known<Option<SiteId>>,
    layer: Option<Layer>,
}

impl Answer {
    const UNSURE: Self =
        Self { object: Known::Several, site: Known::Several, layer: Some(Layer::Name) };

    #[inline]
    fn add(&mut self, identity: Identity) {
        self.object.add(identity.object);
        self.site.add(identity.site);
        self.layer = self.layer.max(Some(identity.layer));
    }

    /// Of two at different times, the inner one is the better name.
    fn or(self, other: Self) -> Self {
        if self.layer != other.layer {
            return if self.layer > other.layer { self } else { other };
        }
        let object = if self.object == other.object { self.object } else { Known::Several };
        Self {
            object,
            site: if self.site == other.site { self.site } else { Known::Several },
            ..self
        }
    }

    pub fn object(self) -> Option<ObjectId> {
        self.object.one()
    }

    #[inline]
    pub fn fill(self, access: &mut Access) {
        (access.object, access.site) = (self.object.one(), self.site.one().flatten());
        let flag = u8::from(self.object == Known::Several) * Unsure::OBJECT;
        access.unsure.0 = access.unsure.0 & !Unsure::OBJECT | flag;
    }
}

/// A page's live objects.
#[derive(Clone, Copy, Default)]
pub(super) struct View<'a> {
    pieces: &'a [Piece],
    trusted_from: u64,
}

impl View<'_> {
    /// The answer for `line`, and the lines that have the same.
    #[inline]
    pub fn answer(self, line: u64) -> (Answer, u64) {
        let (mut alike, mut count, mut answer) = (u64::MAX, 0, Answer::default());
        for piece in self.pieces {
            let lines = piece.lines();
            if lines & line == 0 {
                alike &= !lines;
            } else {
                alike &= lines;
                count += 1;
                answer.add(piece.identity);
            }
        }
        if count > 1 || self.trusted_from > 0 {
            return self.answer_among_several(line, alike);
        }
        (answer, alike)
    }

    fn answer_among_several(self, line: u64, alike: u64) -> (Answer, u64) {
        let is_trusted = |piece: &&Piece| piece.identity.object.index() as u64 >= self.trusted_from;
        let present: SmallVec<[&Piece; 8]> = self
            .pieces
            .iter()
            .filter(|piece| piece.lines() & line != 0)
            .filter(is_trusted)
            .collect();
        if present.is_empty() {
            return (Answer::UNSURE, alike);
        }
        let (offset, mut answer) =
            ((line.trailing_zeros() << LINE_SHIFT) as u16, Answer::default());
        for piece in &present {
            if !present.iter().any(|other| other.hides(piece, offset)) {
                answer.add(piece.identity);
            }
        }
        // What hides what can differ only in a line where a piece starts or ends.
        let edge =
            |offset: u16| u64::from(!offset.is_multiple_of(64)) << (offset >> LINE_SHIFT & 63);
        let edges =
            present.iter().fold(0, |edges, piece| edges | edge(piece.start) | edge(piece.end));
        (answer, if edges & line == 0 { alike & !edges } else { line })
    }
}

/// Former objects of a frame, with disjoint sets of lines.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ghosts(Vec<(Answer, u64)>);

impl Ghosts {
    /// Remembers what `view` has in `lines`.
    fn add(&mut self, view: View, mut lines: u64) {
        while lines != 0 {
            let line = lines & lines.wrapping_neg();
            let (answer, alike) = view.answer(line);
            let (both, alike) = self.answer(answer, line, alike & lines);
            lines &= !alike;
            if answer.layer.is_some() {
                self.clean(alike);
                match self.0.iter_mut().find(|(known, _)| *known == both) {
                    Some((_, dirty)) => *dirty |= alike,
                    None => self.0.push((both, alike)),
                }
            }
        }
    }

    /// Adds the former objects of `line` to `live`, and narrows the lines that are alike.
    pub fn answer(&self, live: Answer, line: u64, alike: u64) -> (Answer, u64) {
        match self.0.iter().find(|(_, dirty)| dirty & line != 0) {
            Some(&(ghost, dirty)) => (ghost.or(live), alike & dirty),
            None => (live, self.0.iter().fold(alike, |alike, (_, dirty)| alike & !dirty)),
        }
    }

    fn clean(&mut self, lines: u64) {
        self.0.retain_mut(|(_, dirty)| {
            *dirty &= !lines;
            *dirty != 0
        });
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Space {
    pages: HugeMap<Page>,
    /// The large objects, by the logarithm of their size and their start, so that those which
    /// overlap a page are quick to find.
    large: BTreeMap<(u32, u64, ObjectId), (u64, Identity)>,
    /// A bit for each logarithm that was ever used.
    sizes: u64,
    trusted_from: u64,
}

fn pages_of(range: &Range<u64>) -> Range<u64> {
    range.start >> PAGE_SHIFT..range.end.div_ceil(PAGE_SIZE)
}

impl Space {
    fn large_in(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Identity)> {
        let first = ObjectId::from_index(0);
        let sizes = (SMALL.ilog2()..u64::BITS - self.sizes.leading_zeros())
            .filter(|size| self.sizes >> size & 1 == 1);
        let near = sizes.flat_map(move |size| {
            let from = range.start.saturating_sub((1_u64 << size).saturating_mul(2));
            self.large.range((size, from, first)..(size, range.end, first))
        });
        near.map(|(key, &(end, identity))| (key.1..end, identity))
            .filter(move |(own, _)| own.end > range.start)
    }

    fn add_large(&mut self, range: Range<u64>, identity: Identity) {
        if !range.is_empty() {
            let size = (range.end - range.start).max(SMALL).ilog2();
            self.sizes |= 1 << size;
            self.large.insert((size, range.start, identity.object), (range.end, identity));
        }
    }

    fn page(&mut self, page: u64) -> &mut Page {
        let mut pieces = SmallVec::new();
        if self.sizes != 0 && !self.pages.contains_key(&page) {
            let large =
                self.large_in(page << PAGE_SHIFT..(page << PAGE_SHIFT).saturating_add(PAGE_SIZE));
            pieces.extend(large.map(|(range, identity)| Piece::new(page, &range, identity)));
        }
        self.pages.entry(page).or_insert(Page { frame: None, pieces })
    }

    fn listed(&self, pages: Range<u64>) -> SmallVec<[u64; 8]> {
        if pages.end - pages.start <= self.pages.capacity() as u64 {
            pages.filter(|page| self.pages.contains_key(page)).collect()
        } else {
            self.pages.keys().copied().filter(|page| pages.contains(page)).collect()
        }
    }

    fn begin(&mut self, range: Range<u64>, identity: Identity) {
        let is_large = range.end - range.start > SMALL;
        let pages =
            if is_large { self.listed(pages_of(&range)) } else { pages_of(&range).collect() };
        for page in pages.into_iter().filter(|_| !range.is_empty()) {
            self.page(page).pieces.push(Piece::new(page, &range, identity));
        }
        if is_large {
            self.add_large(range, identity);
        }
    }

    fn end(
        &mut self,
        range: Range<u64>,
        object: ObjectId,
        ghosts: &mut FxHashMap<u64, Ghosts>,
        may_be_dirty: impl Fn(u64) -> bool,
    ) {
        let large: Vec<_> =
            self.large_in(range.clone()).filter(|(_, own)| own.object == object).collect();
        for (own, identity) in large {
            self.large.remove(&((own.end - own.start).max(SMALL).ilog2(), own.start, object));
            self.add_large(own.start..range.start, identity);
            self.add_large(range.end..own.end, identity);
        }
        for number in self.listed(pages_of(&range)) {
            let Some(Page { frame, pieces }) = self.pages.get_mut(&number) else { continue };
            let (start, end) = lines::clip(number, range.start, range.end);
            if let Some(frame) = frame.filter(|frame| may_be_dirty(*frame)) {
                let view = View { pieces, trusted_from: self.trusted_from };
                ghosts.entry(frame).or_default().add(view, lines::between(start, end));
            }
            let is_cut = |piece: &Piece| {
                piece.identity.object == object && piece.start < end && start < piece.end
            };
            while let Some(index) = pieces.iter().position(is_cut) {
                let piece = pieces.swap_remove(index);
                let rests = [Piece { end: start, ..piece }, Piece { start: end, ..piece }];
                pieces.extend(rests.into_iter().filter(|rest| rest.start < rest.end));
            }
            self.forget_if_unused(number);
        }
    }

    /// An unmapped page is worth keeping only for its small objects.
    fn forget_if_unused(&mut self, number: u64) {
        let Some(page) = self.pages.get(&number).filter(|page| page.frame.is_none()) else {
            return;
        };
        let start = number << PAGE_SHIFT;
        if page.pieces.len() == self.large_in(start..start.saturating_add(PAGE_SIZE)).count() {
            self.pages.remove(&number);
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Objects {
    spaces: FxHashMap<ProcessId, Space>,
    ghosts: FxHashMap<u64, Ghosts>,
}

impl Objects {
    pub(super) fn len(&self) -> usize {
        let size =
            |space: &Space| space.pages.values().map(|page| 1 + page.pieces.len()).sum::<usize>();
        self.spaces.values().map(size).sum::<usize>() + self.ghosts.len()
    }

    #[inline]
    pub(super) fn view(&self, process: ProcessId, page: u64) -> View<'_> {
        self.spaces.get(&process).map_or_else(View::default, |space| {
            let pieces = space.pages.get(&page).map_or(&[][..], |page| &page.pieces);
            View { pieces, trusted_from: space.trusted_from }
        })
    }

    /// Brings the page's objects into the cache.
    #[inline]
    pub(super) fn warm(&self, owner: Owner) {
        if let Some(space) = self.spaces.get(&owner.process) {
            prefetch_entry(&space.pages, owner.page());
        }
    }

    #[inline]
    pub(super) fn ghosts(&self, frame: u64) -> Option<&Ghosts> {
        if self.ghosts.is_empty() { None } else { self.ghosts.get(&frame) }
    }

    pub(super) fn clean(&mut self, frame: u64, lines: u64) {
        if let Some(ghosts) = self.ghosts.get_mut(&frame) {
            ghosts.clean(lines);
            if ghosts.0.is_empty() {
                self.ghosts.remove(&frame);
            }
        }
    }

    pub(super) fn map(&mut self, owner: Owner, frame: u64) {
        self.spaces.entry(owner.process).or_default().page(owner.page()).frame = Some(frame);
    }

    pub(super) fn unmap(&mut self, owner: Owner, frame: u64, may_have_written: bool) {
        let Some(space) = self.spaces.get_mut(&owner.process) else { return };
        let Some(page) = space.pages.get_mut(&owner.page()) else { return };
        if may_have_written && !page.pieces.is_empty() {
            let view = View { pieces: &page.pieces, trusted_from: space.trusted_from };
            self.ghosts.entry(frame).or_default().add(view, u64::MAX);
        }
        page.frame.take_if(|own| *own == frame);
        space.forget_if_unused(owner.page());
    }

    /// `may_be_dirty` says of a frame whether the process's stores to it may still be in the cache.
    pub(super) fn change(
        &mut self,
        process: ProcessId,
        change: ObjectChange,
        may_be_dirty: impl Fn(u64) -> bool,
    ) {
        let space = self.spaces.entry(process).or_default();
        match change {
            ObjectChange::Begin { start, end, identity } => space.begin(start..end, identity),
            ObjectChange::End { start, end, object } => {
                space.end(start..end, object, &mut self.ghosts, may_be_dirty);
            }
            ObjectChange::TrustFrom(index) => space.trusted_from = index,
            ObjectChange::Inherit { parent } => {
                let own = std::mem::take(&mut space.pages);
                let mut space = self.spaces.get(&parent).cloned().unwrap_or_default();
                space.pages.values_mut().for_each(|page| page.frame = None);
                own.into_iter().for_each(|(number, page)| space.page(number).frame = page.frame);
                self.spaces.insert(process, space);
            }
        }
    }

    pub(super) fn end(&mut self, process: ProcessId) {
        self.spaces.remove(&process);
    }
}
