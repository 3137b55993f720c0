//! The rows by field.
//!
//! There are two sources of a type. The object's says where each byte lies. An instruction's says
//! which member it reaches for, in whatever object.

use hmtt_capture::AccessKind;
use hmtt_protocol::LINE_SIZE;
use hmtt_protocol::event::{Elements, TypeIndex};
use rustc_hash::FxHashMap;

use super::batch::Batch;
use super::keys::Key;
use super::owner::Class;
use crate::names::{Catalogue, Group, Object, Path, SiteId, Source, Term, TermId};
use crate::replay::Code;

/// An object without a type counts as one element up to this size.
const LARGEST_SINGLE: u64 = 256;
/// A stride or an offset beyond this comes of too few accesses.
const LARGEST_ELEMENT: u64 = 1 << 12;
const MOST_REMEMBERED: usize = 1 << 18;

/// For each site without a type and each instruction: the first offset that it reached in an object,
/// and the greatest common divisor of the distances to all others.
#[derive(Default)]
pub(crate) struct Strides(FxHashMap<(SiteId, u64), (u64, u64)>);

fn common_divisor(mut one: u64, mut other: u64) -> u64 {
    while other != 0 {
        (one, other) = (other, one % other);
    }
    one
}

impl Strides {
    pub fn add(&mut self, batch: &Batch) {
        for position in 0..batch.records.len() {
            if let Some(spot) = Spot::of(batch, position).filter(|it| it.elements.is_none())
                && let Some(key) = spot.stride_key(batch, position)
                && let Some(offset) = spot.byte_offset()
            {
                self.note(key, (offset, spot.object.size));
            }
        }
    }

    #[inline]
    fn note(&mut self, key: (SiteId, u64), (offset, divisor): (u64, u64)) {
        let (first, stride) = self.0.entry(key).or_insert((offset, 0));
        *stride = common_divisor(common_divisor(offset.abs_diff(*first), *stride), divisor);
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, found)| self.note(key, found));
    }

    pub fn into_divisors(self) -> FxHashMap<(SiteId, u64), u64> {
        self.0.into_iter().map(|(key, (_, stride))| (key, stride)).collect()
    }
}

/// Where an access lies in its object.
struct Spot<'a> {
    object: Object,
    site: SiteId,
    elements: Option<&'a Elements>,
    /// Of the line, which may begin before the object.
    line: i64,
    byte: Option<u8>,
}

impl<'a> Spot<'a> {
    #[inline]
    fn of(batch: &Batch<'a>, position: usize) -> Option<Self> {
        let answer = batch.objects[position];
        let (id, site) = (answer.object?, answer.site?);
        let owner = batch.owner(batch.owners[position]);
        (owner.has_address() && owner.source != Source::Preparation).then_some(())?;
        let object = Some(batch.catalogue.object(id)).filter(|object| !object.is_part)?;
        let line = batch.pages[position].0 | batch.records[position].address().page_offset();
        Some(Self {
            object,
            site,
            elements: object.stack.and_then(|stack| batch.catalogue.types.elements.get(&stack)),
            line: line.wrapping_sub(object.vaddr.0) as i64,
            byte: batch.details.byte(position),
        })
    }

    fn byte_offset(&self) -> Option<u64> {
        let offset = self.line.checked_add(self.byte?.into())?.try_into().ok()?;
        (offset < self.object.size).then_some(offset)
    }

    /// What the object holds, and where the byte lies in its element.
    fn in_element(&self, names: &Catalogue) -> Option<(&'a Elements, u64)> {
        let elements = self.elements?;
        Some((elements, names.types.within(elements, self.object.size, self.byte_offset()?)?))
    }

    fn stride_key(&self, batch: &Batch, position: usize) -> Option<(SiteId, u64)> {
        (self.object.size > LARGEST_SINGLE).then_some(())?;
        Some((self.site, batch.details.instruction_word(position)?))
    }
}

impl Batch<'_> {
    /// Whether the access is to what a process keeps in its page.
    #[inline]
    pub(super) fn is_data(&self, position: usize) -> bool {
        let owner = self.owner(self.owners[position]);
        owner.class == Class::Attributed
            && owner.source != Source::Preparation
            && self.details.kind(position) != Some(AccessKind::Walk)
    }

    #[inline(always)]
    pub(super) fn fetches_code(&self, position: usize) -> bool {
        let line = self.records[position].address().0 / LINE_SIZE;
        self.details.code(position).is_some_and(|code| code / LINE_SIZE == line)
    }
}

/// Serves one thread of one pass.
#[derive(Default)]
pub(super) struct Fields {
    of_paths: FxHashMap<Path, Option<TermId>>,
    /// By the element, where the first byte lies in it, and how many bytes there are.
    of_lines: FxHashMap<(TypeIndex, u64, u64, bool), Option<TermId>>,
    of_offsets: FxHashMap<(SiteId, u64), TermId>,
    /// By the instruction's word, until the state's next epoch.
    of_instructions: FxHashMap<u64, (u64, Option<(TypeIndex, u64)>)>,
}

impl Fields {
    #[inline]
    pub fn group(&mut self, batch: &Batch, position: usize) -> Group {
        let owner = batch.owner(batch.owners[position]);
        match batch.is_data(position).then(|| self.term(batch, position)).flatten() {
            Some(term) => Group::Term { process: owner.process, term, is_unsure: false },
            None => batch.access(position).group(Key::Site),
        }
    }

    fn term(&mut self, batch: &Batch, position: usize) -> Option<TermId> {
        if self.of_lines.len().max(self.of_instructions.len()) > MOST_REMEMBERED {
            *self = Self::default();
        }
        let (names, spot) = (batch.catalogue, Spot::of(batch, position));
        if let Some(spot) = spot.as_ref().filter(|spot| spot.byte.is_none()) {
            return self.of_line(names, spot);
        }
        let typed = spot.as_ref().and_then(|spot| spot.in_element(names));
        if let Some((_, term)) = self.typed(batch, position, typed) {
            return Some(term);
        }
        let spot = spot?;
        let offset = match (typed, spot.stride_key(batch, position)) {
            (Some((_, offset)), _) => offset,
            // Neither a stack nor what follows a header is made of elements.
            _ if spot.elements.is_some() || names.is_of_a_thread(spot.site) => return None,
            (None, Some(key)) => {
                spot.byte_offset()?.checked_rem(*names.strides.get()?.get(&key)?)?
            }
            (None, None) => spot.byte_offset()?,
        };
        let name =
            || names.terms.id(Term::Text(format!("{} +{offset}", names.site_name(spot.site))));
        (offset < LARGEST_ELEMENT)
            .then(|| *self.of_offsets.entry((spot.site, offset)).or_insert_with(name))
    }

    /// The way to the member that the row by field is named after, if it is a single one's.
    pub fn member(&mut self, batch: &Batch, position: usize) -> Option<Path> {
        let spot = Spot::of(batch, position);
        (batch.is_data(position) && spot.as_ref().is_none_or(|it| it.byte.is_some()))
            .then_some(())?;
        let typed = spot.and_then(|spot| spot.in_element(batch.catalogue));
        Some(self.typed(batch, position, typed)?.0)
    }

    #[inline]
    fn typed(
        &mut self,
        batch: &Batch,
        position: usize,
        in_element: Option<(&Elements, u64)>,
    ) -> Option<(Path, TermId)> {
        let (names, reached) = (batch.catalogue, self.reached(batch, position));
        if let Some((elements, offset)) = in_element {
            let path = names.types.path(elements.element, offset);
            // A pointer's type may fit only the start of an object, and then the instruction knows better.
            let agrees = |(own, _): (TypeIndex, u64)| path.iter().any(|(index, _)| *index == own);
            if (!elements.is_inferred || reached.is_none_or(agrees))
                && let Some(found) = self.of_path(names, path)
            {
                return Some(found);
            }
        }
        reached.and_then(|(index, offset)| self.of_path(names, names.types.path(index, offset)))
    }

    #[inline]
    fn reached(&mut self, batch: &Batch, position: usize) -> Option<(TypeIndex, u64)> {
        let (word, epoch) = (batch.details.instruction_word(position)?, batch.view.0.epoch);
        // The miss that fetches an instruction is not that instruction's access.
        if batch.fetches_code(position) {
            return None;
        }
        // A store's code may have gone, so a write has an answer of its own.
        let key = word.rotate_left(1) ^ batch.records[position].op() as u64;
        if let Some(&(_, member)) = self.of_instructions.get(&key).filter(|known| known.0 == epoch)
        {
            return member;
        }
        let member = match batch.code(position) {
            Some(Code::File(file, offset)) => batch.catalogue.files.member(file, offset),
            _ => None,
        };
        self.of_instructions.insert(key, (epoch, member));
        member
    }

    #[inline]
    fn of_path(&mut self, names: &Catalogue, path: Path) -> Option<(Path, TermId)> {
        let name =
            |path: &Path| Some(names.terms.id(Term::Text(names.types.name([path.clone()])?)));
        let term = *self.of_paths.entry(path.clone()).or_insert_with_key(name);
        Some((path, term?))
    }

    /// Without the byte, all the members that the object has in the line.
    fn of_line(
        &mut self,
        names: &Catalogue,
        Spot { object, elements, line, .. }: &Spot,
    ) -> Option<TermId> {
        let (elements, size) = ((*elements)?, object.size);
        let start = (*line).max(0) as u64;
        let bytes = start.max(elements.start)
            ..(line.saturating_add(LINE_SIZE as i64).max(0) as u64).min(size);
        let first =
            names.types.within(elements, size, bytes.start).filter(|_| !bytes.is_empty())?;
        let is_whole = names.types.within(elements, size, bytes.end - 1).is_some();
        let key = (elements.element, first, bytes.end - bytes.start, is_whole);
        let name = || {
            Some(
                names
                    .terms
                    .id(Term::Text(names.types.name(names.types.paths(elements, size, bytes))?)),
            )
        };
        *self.of_lines.entry(key).or_insert_with(name)
    }
}
