//! Reads the changes back, a chunk at a time.

use super::store::Extent;
use super::summary::{Chunk, Summary};
use crate::compile::{Change, Changes, Timed};

/// Gives `None` for a chunk that cannot be read.
type Load<'a> = Box<dyn Fn(Extent) -> Option<Vec<Timed>> + Send + 'a>;

pub(crate) struct Feed<'a> {
    load: Load<'a>,
    from: u64,
    has_objects: bool,
    chunks: &'a [Chunk],
    late: &'a [Timed],
    loaded: Vec<Timed>,
    next: usize,
    pub(super) has_failed: bool,
}

impl<'a> Feed<'a> {
    /// Without `has_objects`, their changes are left out, so that they cut no batch short.
    pub(super) fn new(summary: &'a Summary, from: u64, has_objects: bool, load: Load<'a>) -> Self {
        let chunks = &summary.changes[summary.changes.partition_point(|chunk| chunk.last < from)..];
        let late = &summary.late[summary.late.partition_point(|timed| timed.at < from)..];
        Self {
            load,
            from,
            has_objects,
            chunks,
            late,
            loaded: Vec::new(),
            next: 0,
            has_failed: false,
        }
    }

    pub(super) fn unread_chunks(&self) -> usize {
        self.chunks.len()
    }

    fn has_more(&self) -> bool {
        !(self.chunks.is_empty() && self.late.is_empty())
    }

    #[cold]
    fn load_next(&mut self) {
        self.loaded.clear();
        self.next = 0;
        if let Some(chunk) = self.chunks.split_off_first() {
            let Some(loaded) = (self.load)(chunk.extent) else {
                self.chunks = &[];
                self.late = &[];
                self.has_failed = true;
                return;
            };
            self.loaded = loaded;
        }
        // A late change was made after every stored one that has its time.
        let end = self.chunks.first().map(|chunk| chunk.first);
        let count = self.late.partition_point(|timed| end.is_none_or(|end| timed.at < end));
        if let Some(late) = self.late.split_off(..count).filter(|late| !late.is_empty()) {
            self.loaded.extend(late);
            self.loaded.sort_by_key(|timed| timed.at);
        }
        let is_wanted = |change| self.has_objects || !matches!(change, Change::Object { .. });
        self.loaded.retain(|timed| timed.at >= self.from && is_wanted(timed.change));
    }
}

impl Changes for Feed<'_> {
    #[inline]
    fn peek(&mut self) -> Option<&Timed> {
        while self.next == self.loaded.len() && self.has_more() {
            self.load_next();
        }
        self.loaded.get(self.next)
    }

    #[inline]
    fn skip(&mut self) {
        self.next += 1;
    }
}
