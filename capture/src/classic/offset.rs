//! Finds the *offset*: what to add to an entry's number to get its tag's.
//!
//! It changes where 64 tags in a row are lost, which leaves no skip in their numbers, and where
//! variant A's log loses an entry, since its entries are numbered by position. The evidence is in
//! the kinds: under the right offset, a "page set" tag meets a "page set" entry, and so on.

use super::kernel_log::{Entry, KernelLog};
use super::spool::Spool;
use super::tag::{END, SEQUENCES};
use super::tag_order::KernelTag;
use crate::error::Result;

/// Pairs that must agree for an offset to be taken without looking further.
const CONVINCING: usize = 48;
/// How many entries may be missing, or too many, in one place.
const MAX_SLIP: i64 = 8;
/// How many times 64 tags may be lost in one place.
const MAX_WRAPS: i64 = 1 << 10;
const PERIOD: i64 = SEQUENCES as i64;
/// Bounds the time that a log from another run takes: steps of search for each tag.
const EFFORT: usize = 64;

/// The indices of the next tag and the next entry, and the offset in force.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub tag: usize,
    pub entry: usize,
    pub offset: i64,
}

/// The two lists that are to be paired.
pub(super) struct Lists {
    pub tags: Spool<KernelTag>,
    pub log: KernelLog,
    /// Steps of search that are left.
    effort: usize,
}

impl Lists {
    pub fn new(tags: Spool<KernelTag>, log: KernelLog) -> Self {
        Self { effort: (1 << 22) + EFFORT * tags.len(), tags, log }
    }

    /// Starts at the tag with this index, where the first entry's tag should have `number`.
    /// Variant B's own numbers are believed instead, unless fewer pairs agree under them.
    pub fn first_cursor(&mut self, tag: usize, number: u64) -> Result<Cursor> {
        let first = self.log.live.get(0)?.filter(|_| self.log.numbered);
        let offset = number as i64 - first.map_or(0, |entry| entry.number as i64);
        let in_order = Cursor { tag, entry: 0, offset };
        let by_number =
            Cursor { offset: (offset + PERIOD / 2).div_euclid(PERIOD) * PERIOD, ..in_order };
        let trusted =
            self.log.numbered && self.agreement(by_number)? >= self.agreement(in_order)?;
        Ok(if trusted { by_number } else { in_order })
    }

    /// Moves past the entries before `tag`'s, and returns that one if it is there.
    pub fn entry_for(&mut self, tag: &KernelTag, at: &mut Cursor) -> Result<Option<Entry>> {
        let wanted = tag.number as i64 - at.offset;
        while let Some(entry) = self.log.live.get(at.entry)? {
            let ahead = wanted - entry.number as i64;
            if ahead <= 0 {
                return Ok((ahead == 0).then_some(entry));
            }
            // Numbers mostly step by one, so a long way is tried in one jump first.
            let jump = self.log.live.get(at.entry + ahead as usize)?;
            let lands = jump.is_some_and(|entry| entry.number as i64 == wanted);
            at.entry += if lands { ahead as usize } else { 1 };
            self.effort = self.effort.saturating_sub(usize::from(ahead > 1));
        }
        Ok(None)
    }

    /// The offset under which most pairs agree from `at` on. Likelier ones are tried first, and
    /// the first that is convincing wins:
    ///
    /// 1. After the trace's last break, the one that makes both files end together. Kinds often
    ///    just alternate, and then fit any number of wraps.
    /// 2. The present one.
    /// 3. *Wraps*, for each 64 lost tags, and *slips* by a few entries. A break makes wraps the
    ///    likelier, and so do numbered entries, of which 64 may be lost too.
    pub fn best_offset(&mut self, at: Cursor, follows_break: bool) -> Result<i64> {
        let breaks = |tag: Option<KernelTag>| tag.map(|tag| tag.slot.breaks);
        let is_last_break =
            follows_break && breaks(self.tags.get(at.tag)?) == breaks(self.tags.last()?);
        let by_end = self.offset_at_end()?.filter(|&offset| {
            is_last_break && offset < at.offset && (at.offset - offset) % PERIOD == 0
        });
        let slips = (1..=MAX_SLIP).flat_map(|slip| [slip, -slip]);
        let wraps = (1..=MAX_WRAPS).map(|wraps| -wraps * PERIOD);
        let shifts: Box<dyn Iterator<Item = i64>> = match (follows_break, self.log.numbered) {
            (true, _) => Box::new(wraps.chain(slips)),
            (false, true) => Box::new([PERIOD].into_iter().chain(wraps).chain(slips)),
            (false, false) => Box::new(slips.chain(wraps)),
        };
        let others = shifts.map(|shift| at.offset + shift);
        let (mut best, mut most_pairs) = (at.offset, 0);
        for offset in by_end.into_iter().chain([at.offset]).chain(others) {
            let pairs = self.agreement(Cursor { offset, ..at })?;
            // Among many candidates a few more agreeing pairs are chance.
            let needed = if most_pairs == 0 { 1 } else { most_pairs + CONVINCING / 2 };
            if pairs >= needed.min(CONVINCING) {
                best = offset;
                most_pairs = pairs;
            }
            if most_pairs == CONVINCING || self.effort == 0 {
                break;
            }
        }
        Ok(best)
    }

    /// How many pairs agree from here on, up to `CONVINCING`. Ending together is convincing.
    fn agreement(&mut self, mut at: Cursor) -> Result<usize> {
        let mut pairs = 0;
        for index in at.tag..at.tag + 2 * CONVINCING {
            let Some(tag) = self.tags.get(index)? else { break };
            self.effort = self.effort.saturating_sub(1);
            match self.entry_for(&tag, &mut at)? {
                Some(entry) if entry.kind() != tag.kind => break,
                Some(_) => pairs += 1,
                None if tag.kind == END && self.offset_at_end()? == Some(at.offset) => {
                    return Ok(CONVINCING);
                }
                None => {}
            }
        }
        Ok(pairs.min(CONVINCING))
    }

    /// The offset that makes the end tag follow the last entry.
    fn offset_at_end(&mut self) -> Result<Option<i64>> {
        let end = self.tags.last()?.filter(|tag| tag.kind == END && self.log.has_end);
        let both = end.zip(self.log.live.last()?);
        Ok(both.map(|(end, last)| end.number as i64 - 1 - last.number as i64))
    }
}
