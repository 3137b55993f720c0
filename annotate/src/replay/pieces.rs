//! The objects that lie on one page, and which of them names a line.

use std::ops::Range;

use hmtt_protocol::{LINE_SIZE, PAGE_SIZE};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::compile::{Identity, Layer};
use crate::lines::Lines;
use crate::names::{ObjectId, SiteId};

const PAGE: u16 = PAGE_SIZE as u16;

/// The object that some bytes belong to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectAnswer {
    pub object: Option<ObjectId>,
    /// Known even where the object is not, if all the possible objects come from one site.
    pub site: Option<SiteId>,
    /// Whether `object` is `None` because there are several possible answers.
    pub is_unsure: bool,
    /// The innermost that any of the possible objects has.
    layer: Option<Layer>,
}

impl ObjectAnswer {
    pub(crate) const NONE: Self = Self { object: None, site: None, is_unsure: false, layer: None };
    pub(crate) const UNSURE: Self =
        Self { is_unsure: true, layer: Some(Layer::Name), ..Self::NONE };

    /// For an answer that no other will be weighed against.
    #[inline]
    pub(crate) fn settled(object: Option<ObjectId>, site: Option<SiteId>) -> Self {
        Self { object, site, ..Self::NONE }
    }

    #[inline]
    fn of(Identity { object, site, layer }: Identity) -> Self {
        Self { object: Some(object), site, is_unsure: false, layer: Some(layer) }
    }

    pub(crate) fn is_none(self) -> bool {
        self.layer.is_none()
    }

    /// It may be either. What they share stays known.
    #[inline]
    fn or(self, other: Self) -> Self {
        if self.is_none() {
            return other;
        }
        let object = self.object.filter(|_| self.object == other.object);
        let site = self.site.filter(|_| self.site == other.site);
        Self { object, site, is_unsure: object.is_none(), layer: self.layer.max(other.layer) }
    }

    /// For two pages, either of which may be meant. Having no object is one of the answers.
    pub(crate) fn shared_with(self, other: Self) -> Self {
        match [self, other].map(Self::is_none) {
            [true, true] => Self::NONE,
            [false, false] => self.or(other),
            _ => Self::UNSURE,
        }
    }

    /// For two that had the same bytes at different times. The inner one is the better name.
    pub(crate) fn or_later(self, later: Self) -> Self {
        match self.layer.cmp(&later.layer) {
            std::cmp::Ordering::Less => later,
            std::cmp::Ordering::Equal => self.or(later),
            std::cmp::Ordering::Greater => self,
        }
    }
}

/// The part of an object that lies on one page. There is one for each live object in each thread of
/// a pass, so it is packed into 12 bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Piece {
    site: Option<SiteId>,
    low_index: u32,
    /// From the lowest bit: 12 of the first offset, 12 of the last, 2 of the layer, and the 6 high
    /// bits of the object's index. The table of objects would take 8 TiB before they run out.
    rest: u32,
}

impl Piece {
    /// `offsets` is not empty.
    pub fn new(offsets: Range<u16>, Identity { object, site, layer }: Identity) -> Self {
        let (first, last) = (u32::from(offsets.start), u32::from(offsets.end - 1));
        let index = object.index() as u64;
        let rest = first | last << 12 | (layer as u32) << 24 | ((index >> 32) as u32) << 26;
        Self { site, low_index: index as u32, rest }
    }

    #[inline]
    fn start(&self) -> u16 {
        self.rest as u16 % PAGE
    }

    #[inline]
    fn end(&self) -> u16 {
        (self.rest >> 12) as u16 % PAGE + 1
    }

    #[inline]
    fn identity(&self) -> Identity {
        let index = u64::from(self.rest >> 26) << 32 | u64::from(self.low_index);
        let layer = Layer::ALL[(self.rest >> 24) as usize % Layer::ALL.len()];
        Identity { object: ObjectId::from_index(index as usize), site: self.site, layer }
    }

    fn is_whole_page(&self) -> bool {
        self.end() - self.start() == PAGE
    }

    /// Whether this one is the better name for what `other` has of `bytes`: it is of an inner layer,
    /// and covers all of that or lies within `other`.
    fn hides(&self, other: &Self, bytes: &Range<u16>) -> bool {
        let (start, end) = (other.start().max(bytes.start), other.end().min(bytes.end));
        self.identity().layer > other.identity().layer
            && (self.start() <= start && end <= self.end()
                || other.start() <= self.start() && self.end() <= other.end())
    }
}

/// The pieces that fill the page come first. The others are in the order of their starts.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Pieces {
    list: SmallVec<[Piece; 1]>,
    whole: u32,
    /// None of the others is longer, which bounds a search backwards.
    longest: u16,
}

impl Pieces {
    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.list.iter().map(|piece| piece.identity().object)
    }

    /// Whether every line has the same answer.
    #[inline]
    pub fn is_uniform(&self) -> bool {
        self.list.len() == self.whole as usize
    }

    #[inline]
    fn split(&self) -> (&[Piece], &[Piece]) {
        self.list.split_at(self.whole as usize)
    }

    /// Where a search for `offset` begins. Objects of one page tend to be of one size.
    #[inline]
    fn guess(parts: &[Piece], offset: u16) -> usize {
        parts.len() * usize::from(offset) / usize::from(PAGE)
    }

    #[inline]
    pub fn prefetch(&self, offset: u16) {
        let (_, parts) = self.split();
        prefetch_index::prefetch_index(parts, Self::guess(parts, offset));
    }

    /// How many of `parts` start before `offset`.
    #[inline]
    fn count_before(parts: &[Piece], offset: u16) -> usize {
        let mut count = Self::guess(parts, offset);
        while count > 0 && parts[count - 1].start() >= offset {
            count -= 1;
        }
        count + parts[count..].iter().take_while(|piece| piece.start() < offset).count()
    }

    #[inline]
    fn overlapping(&self, bytes: &Range<u16>) -> impl Iterator<Item = &Piece> + Clone + use<'_> {
        let ((whole, parts), start) = (self.split(), bytes.start);
        let near = parts[..Self::count_before(parts, bytes.end)].iter().rev();
        let near = near.take_while(move |piece| piece.start() + self.longest > start);
        whole.iter().chain(near.filter(move |piece| piece.end() > start))
    }

    /// The objects that have any of `bytes`, each with all that it has of the page.
    pub fn touching(&self, bytes: Range<u16>) -> impl Iterator<Item = (Range<u16>, Identity)> {
        self.overlapping(&bytes).map(|piece| (piece.start()..piece.end(), piece.identity()))
    }

    /// The answer for `bytes`. With `first_sure`, events about them were lost, and only objects from
    /// that index on are known to be there.
    #[inline]
    pub fn answer(&self, bytes: Range<u16>, first_sure: Option<u64>) -> ObjectAnswer {
        let is_sure = |piece: &&Piece| {
            first_sure.is_none_or(|first| piece.identity().object.index() as u64 >= first)
        };
        let present = self.overlapping(&bytes).filter(is_sure);
        let (mut answer, mut has_layers) = (ObjectAnswer::NONE, false);
        present.clone().for_each(|piece| {
            let own = ObjectAnswer::of(piece.identity());
            has_layers |= !answer.is_none() && own.layer != answer.layer;
            answer = answer.or(own);
        });
        if has_layers {
            let is_shown = |piece: &&Piece| !present.clone().any(|it| it.hides(piece, &bytes));
            let shown = present.clone().filter(is_shown).map(|it| ObjectAnswer::of(it.identity()));
            return shown.fold(ObjectAnswer::NONE, ObjectAnswer::or);
        }
        if answer.is_none() && first_sure.is_some() { ObjectAnswer::UNSURE } else { answer }
    }

    /// Of the lines that `bytes` touch, those whose answer may differ from the line's before.
    pub fn boundaries(&self, bytes: Range<u16>) -> Lines {
        let line_size = LINE_SIZE as u16;
        let lines = bytes.start - bytes.start % line_size..bytes.end.next_multiple_of(line_size);
        let edges = self.overlapping(&lines).flat_map(|piece| [piece.start(), piece.end()]);
        edges.filter(|&offset| offset < PAGE).fold(Lines::NONE, |all, offset| {
            let line = Lines::touching(offset..offset + 1);
            all | line | if offset % line_size == 0 { Lines::NONE } else { line.successors() }
        })
    }

    pub fn insert(&mut self, piece: Piece) {
        // Doubling would leave up to half of the memory unused. Allocators tend to fill a page
        // upwards with objects of one size.
        if self.list.len() == self.list.capacity() {
            let to_fill = usize::from((PAGE - piece.start()).div_ceil(piece.end() - piece.start()));
            let count = self.list.len();
            self.list.reserve_exact(to_fill.clamp(1 + count / 8, 8 + count));
        }
        if piece.is_whole_page() {
            self.list.insert(0, piece);
            self.whole += 1;
            return;
        }
        let (whole, parts) = self.split();
        let position = whole.len() + parts.partition_point(|it| it.start() <= piece.start());
        self.longest = self.longest.max(piece.end() - piece.start());
        self.list.insert(position, piece);
    }

    /// Takes `bytes` out of the object's pieces.
    pub fn cut(&mut self, bytes: Range<u16>, object: ObjectId) {
        let is_cut = |piece: &Piece| {
            piece.start() < bytes.end
                && bytes.start < piece.end()
                && piece.identity().object == object
        };
        loop {
            let (whole, parts) = self.split();
            let before = whole.len() + Self::count_before(parts, bytes.end);
            let reach = |piece: &&Piece| piece.start() + self.longest > bytes.start;
            let near =
                self.list[whole.len()..before].iter().rev().take_while(reach).position(is_cut);
            let found =
                near.map(|back| before - 1 - back).or_else(|| whole.iter().position(is_cut));
            let Some(position) = found else { break };
            let piece = self.list.remove(position);
            self.whole -= u32::from(piece.is_whole_page());
            for rest in [piece.start()..bytes.start, bytes.end..piece.end()] {
                if !rest.is_empty() {
                    self.insert(Piece::new(rest, piece.identity()));
                }
            }
        }
        if self.is_uniform() {
            self.longest = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_gives_back_what_was_packed_into_it() {
        let (object, site) = (ObjectId::from_index((1 << 38) - 1), Some(SiteId::from_index(7)));
        for (layer, offsets) in Layer::ALL.into_iter().zip([0..4096, 4095..4096, 0..1, 70..200]) {
            let identity = Identity { object, site, layer };
            let piece = Piece::new(offsets.clone(), identity);
            assert_eq!((piece.start()..piece.end(), piece.identity()), (offsets, identity));
        }
    }

    #[test]
    fn a_search_finds_what_a_plain_list_of_bytes_has() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut pieces, mut bytes) = (Pieces::default(), vec![Vec::new(); PAGE.into()]);
        for step in 0..600 {
            let (start, size) = (random.u16(..PAGE), 1 << random.u8(..13));
            let offsets = if size == PAGE { 0..PAGE } else { start..PAGE.min(start + size) };
            let these = &mut bytes[offsets.start.into()..offsets.end.into()];
            match these[0].first().copied() {
                Some(object) if random.u8(..4) > 0 => {
                    pieces.cut(offsets, object);
                    these.iter_mut().for_each(|all| all.retain(|it| *it != object));
                }
                _ => {
                    let object = ObjectId::from_index(step);
                    let identity = Identity { object, site: None, layer: Layer::Heap };
                    pieces.insert(Piece::new(offsets, identity));
                    these.iter_mut().for_each(|all| all.push(object));
                }
            }
            for offset in (0..20).map(|_| random.u16(..PAGE)) {
                let found =
                    pieces.overlapping(&(offset..offset + 1)).map(|it| it.identity().object);
                let mut found: Vec<_> = found.collect();
                found.sort();
                assert_eq!(found, bytes[usize::from(offset)], "step {step}, offset {offset}");
            }
        }
    }
}
