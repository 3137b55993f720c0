//! The objects that lay on one frame, and whose stores may still be in the cache.

use std::ops::Range;

use hmtt_protocol::PAGE_SIZE;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::pieces::{ObjectAnswer, Pieces};
use super::shared_pieces::SharedPieces;
use crate::lines::{Line, Lines};
use crate::names::ObjectId;

pub(super) const WHOLE_PAGE: Range<u16> = 0..PAGE_SIZE as u16;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct FormerObjects {
    /// Those that have not crossed the bus since an object left them.
    dirty: Lines,
    /// No line is in two of them. What is no longer `dirty` counts for nothing.
    answers: SmallVec<[(ObjectAnswer, Lines); 1]>,
    /// In place of `answers`, a page that was unmapped with many objects on it. Most of its lines
    /// will never be asked about.
    page: Option<Box<SharedPieces>>,
}

impl FormerObjects {
    pub fn is_empty(&self) -> bool {
        self.dirty.is_empty()
    }

    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        let of_page = self.page.iter().flat_map(|pieces| pieces.objects());
        self.answers.iter().filter_map(|(answer, _)| answer.object).chain(of_page)
    }

    #[inline]
    pub fn answer(&self, line: Line) -> ObjectAnswer {
        match &self.page {
            _ if !self.dirty.contains(line) => ObjectAnswer::NONE,
            Some(pieces) => pieces.answer(line.offsets(), None),
            None => {
                let found = self.answers.iter().find(|(_, lines)| lines.contains(line));
                found.map_or(ObjectAnswer::NONE, |&(answer, _)| answer)
            }
        }
    }

    #[inline]
    pub fn clean(&mut self, lines: Lines) {
        self.dirty = self.dirty.without(lines);
    }

    pub fn add_page(&mut self, pieces: &SharedPieces) {
        if self.is_empty() && !pieces.is_uniform() {
            *self =
                Self { dirty: Lines::ALL, page: Some(Box::new(pieces.clone())), ..Self::default() };
        } else {
            self.add_bytes(pieces, WHOLE_PAGE);
        }
    }

    /// Remembers what `pieces` has in the lines that `bytes` touch.
    pub fn add_bytes(&mut self, pieces: &Pieces, bytes: Range<u16>) {
        let boundaries = pieces.boundaries(bytes.clone());
        self.add_each(Lines::touching(bytes), boundaries, |line| {
            pieces.answer(line.offsets(), None)
        });
    }

    /// Asks once for each stretch of `lines` between two `boundaries`.
    pub fn add_each(
        &mut self,
        lines: Lines,
        boundaries: Lines,
        answer: impl Fn(Line) -> ObjectAnswer,
    ) {
        if let Some(pieces) = self.page.take() {
            let (dirty, boundaries) =
                (std::mem::take(&mut self.dirty), pieces.boundaries(WHOLE_PAGE));
            let own = |line: Line| pieces.answer(line.offsets(), None);
            stretches(dirty, boundaries).for_each(|(first, all)| self.add(own(first), all));
        }
        stretches(lines, boundaries).for_each(|(first, all)| self.add(answer(first), all));
    }

    /// A line that is dirty already may hold the stores of either.
    fn add(&mut self, answer: ObjectAnswer, lines: Lines) {
        if answer.is_none() {
            return;
        }
        let mut merged = SmallVec::<[(ObjectAnswer, Lines); 4]>::new();
        merged.push((answer, lines.without(self.dirty)));
        self.answers.retain(|(earlier, own)| {
            let both = *own & self.dirty & lines;
            if !both.is_empty() {
                merged.push((earlier.or_later(answer), both));
            }
            *own = (*own & self.dirty).without(lines);
            !own.is_empty()
        });
        self.dirty = self.dirty | lines;
        for (answer, lines) in merged.into_iter().filter(|(_, lines)| !lines.is_empty()) {
            match self.answers.iter_mut().find(|(known, _)| *known == answer) {
                Some((_, own)) => *own = *own | lines,
                None => self.answers.push((answer, lines)),
            }
        }
    }
}

/// Cuts `lines` before each of the `boundaries`, and gives each part with its first line.
fn stretches(mut lines: Lines, boundaries: Lines) -> impl Iterator<Item = (Line, Lines)> {
    std::iter::from_fn(move || {
        let first = lines.first()?;
        let later_boundaries = boundaries.without(lines.before_first() | first.into());
        let stretch = lines & later_boundaries.before_first();
        lines = lines.without(stretch);
        Some((first, stretch))
    })
}
