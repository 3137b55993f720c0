//! Finds the tag of each entry in the kernel's log.
//!
//! The log says what changed and the trace says when. Both lists are in the kernel's order, and
//! either may have holes:
//!
//! ```text
//! tags      dump   1 set   2 free   (break)   5 set   6 free   end
//! entries          1 set   2 free   3   4     5 set
//! ```
//!
//! They are paired by number, so a hole costs nothing but itself. Entries 3 and 4 take effect in
//! the break, and tag 6 is counted as a free that we know nothing about. Numbers can mislead,
//! though, so after each break, and wherever a pair's kinds differ, `offset` checks them.

use std::ops::Range;

use super::bounds::Bounds;
use super::kernel_log::{Entry, KernelLog};
use super::offset::{Cursor, Lists};
use super::place::{Interval, Place};
use super::spool::Spool;
use super::tag::{DUMP, END, PAGE_FREED};
use super::tag_order::KernelTag;
use crate::error::Result;

pub(super) enum Change {
    Logged(Entry, Interval),
    /// A tag says that a page was freed, and no entry says which.
    UnloggedFree,
}

pub(super) struct Pairing {
    lists: Lists,
    at: Cursor,
    /// How many breaks precede the last tag that was taken.
    breaks: u64,
    /// What `next` has yet to hand out, in this order.
    dump: Entries,
    untagged: Entries,
    tagged: Option<Change>,
    overtaken_tags: u64,
    lost_tags: u64,
    lost_entries: u64,
    new_offsets: u64,
}

/// Consecutive entries that share an interval.
#[derive(Default)]
struct Entries {
    indices: Range<usize>,
    during: Interval,
}

impl Entries {
    fn next(&mut self, list: &mut Spool<Entry>) -> Result<Option<Change>> {
        let Some(index) = self.indices.next() else { return Ok(None) };
        Ok(list.get(index)?.map(|entry| Change::Logged(entry, self.during)))
    }
}

impl Pairing {
    /// The dump takes effect at its tag, and the first live entry goes with the tag after that.
    /// If the dump's tag is lost, the dump holds from the start, or from the end of a break that
    /// comes before the first tag.
    pub fn new(mut tags: Spool<KernelTag>, overtaken_tags: u64, log: KernelLog) -> Result<Self> {
        let dump_index = find_dump(&mut tags)?;
        let first = tags.get(dump_index.unwrap_or(0))?;
        let number = first.map_or(0, |tag| tag.number);
        let (next_tag, next_number, place) = match (dump_index, first) {
            (Some(index), _) => (
                index + 1,
                number + 1,
                Bounds::of(&mut tags, index, overtaken_tags > 0)?.own.latest,
            ),
            (None, Some(first)) if first.slot.breaks > 0 => {
                (0, number, first.slot.recent_breaks.latest)
            }
            (None, _) => (0, number, Place::default()),
        };
        let dump = Entries { indices: 0..log.dump.len(), during: Interval::at(place) };
        let mut lists = Lists::new(tags, log);
        Ok(Self {
            at: lists.first_cursor(next_tag, next_number)?,
            lists,
            breaks: first.map_or(0, |tag| tag.slot.breaks),
            dump,
            untagged: Entries::default(),
            tagged: None,
            overtaken_tags,
            lost_tags: dump_index.is_none().into(),
            lost_entries: 0,
            new_offsets: 0,
        })
    }

    /// In the log's order.
    pub fn next(&mut self) -> Result<Option<Change>> {
        if let Some(change) = self.dump.next(&mut self.lists.log.dump)? {
            return Ok(Some(change));
        }
        loop {
            let untagged = self.untagged.next(&mut self.lists.log.live)?;
            if let Some(change) = untagged.or_else(|| self.tagged.take()) {
                return Ok(Some(change));
            }
            let Some(tag) = self.lists.tags.get(self.at.tag)? else { return Ok(None) };
            self.check_offset(&tag)?;
            self.pair(&tag)?;
        }
    }

    fn check_offset(&mut self, tag: &KernelTag) -> Result<()> {
        let follows_break = tag.slot.breaks > self.breaks;
        self.breaks = tag.slot.breaks;
        let mut trial = self.at;
        let entry = self.lists.entry_for(tag, &mut trial)?;
        if follows_break || entry.is_some_and(|entry| entry.kind() != tag.kind) {
            let offset = self.lists.best_offset(self.at, follows_break)?;
            self.new_offsets += u64::from(offset != self.at.offset);
            self.at.offset = offset;
        }
        Ok(())
    }

    /// Moves past the tag and its entry. The entries skipped on the way have lost their tags.
    fn pair(&mut self, tag: &KernelTag) -> Result<()> {
        let bounds = Bounds::of(&mut self.lists.tags, self.at.tag, self.overtaken_tags > 0)?;
        let first_untagged = self.at.entry;
        let entry = self.lists.entry_for(tag, &mut self.at)?;
        if tag.kind == END {
            self.at.entry = self.lists.log.live.len();
        }
        self.untagged = Entries { indices: first_untagged..self.at.entry, during: bounds.missing };
        self.lost_tags += self.untagged.indices.len() as u64;
        match entry.filter(|entry| entry.kind() == tag.kind) {
            Some(entry) => {
                self.tagged = Some(Change::Logged(entry, bounds.own));
                self.at.entry += 1;
            }
            None => {
                self.tagged = (tag.kind == PAGE_FREED).then_some(Change::UnloggedFree);
                self.lost_entries += u64::from(!matches!(tag.kind, END | DUMP));
            }
        }
        self.at.tag += 1;
        Ok(())
    }

    /// Changes that lack their time or their contents.
    pub fn lost(&self) -> u64 {
        self.lost_tags + self.lost_entries + self.lists.log.lost_in_dump
    }

    /// What did not fit, once `next` has handed out everything.
    pub fn notes(&self) -> Vec<String> {
        let log = &self.lists.log;
        let notes = [
            (
                self.lost_tags,
                "Kernel tags missing from the trace; their changes lie between the neighbouring tags",
            ),
            (
                self.overtaken_tags,
                "Kernel tags that later ones overtook; their changes lie between the neighbouring tags",
            ),
            (
                self.lost_entries,
                "Kernel tags without a record in the .kt file; a frame may have kept a former owner",
            ),
            (
                self.new_offsets,
                "Places where tags and .kt records were matched anew, by their kinds",
            ),
            (
                (log.live.len() - self.at.entry) as u64,
                "Records of the .kt file after the trace's last tag, which were left out",
            ),
            (log.unreadable_bytes, "Unreadable bytes in the .kt file"),
        ];
        let notes = notes.into_iter().filter(|(count, _)| *count > 0);
        notes.map(|(count, what)| format!("{what}: {count}.")).collect()
    }
}

fn find_dump(tags: &mut Spool<KernelTag>) -> Result<Option<usize>> {
    for index in 0..tags.len() {
        if tags.get(index)?.is_some_and(|tag| tag.kind == DUMP) {
            return Ok(Some(index));
        }
    }
    Ok(None)
}
