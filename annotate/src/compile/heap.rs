//! A process's live objects, in the order of its events: what a `free` ends, and a loss may have.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use hmtt_protocol::PAGE_SIZE;
use rangemap::{RangeMap, RangeSet};

use super::change::{Change, Identity, Layer, ObjectChange};
use super::output::Output;
use crate::lines::page_start;
use crate::names::{Object, ObjectId, ProcessId};

/// An object of the heap or of a pool. There are millions, so it takes two words.
#[derive(Clone, Copy)]
struct Block {
    /// The size, above the offset of its start in the page.
    extent: u64,
    object: ObjectId,
}

impl Block {
    fn new(range: &Range<u64>, object: ObjectId) -> Self {
        let size = (range.end - range.start).min(u64::MAX / PAGE_SIZE);
        Self { extent: size * PAGE_SIZE + range.start % PAGE_SIZE, object }
    }

    fn offset(&self) -> u64 {
        self.extent % PAGE_SIZE
    }

    fn range(&self, page: u64) -> Range<u64> {
        let start = page + self.offset();
        start..start.saturating_add(self.extent / PAGE_SIZE)
    }
}

/// By the page in which they start, and in order within it. Allocators work through a page at a
/// time, so most look-ups stay in the processor's cache.
#[derive(Clone, Default)]
struct Blocks(BTreeMap<u64, Vec<Block>>);

impl Blocks {
    fn get(&self, start: u64) -> Option<ObjectId> {
        let blocks = self.0.get(&page_start(start))?;
        let position = blocks.binary_search_by_key(&(start % PAGE_SIZE), Block::offset).ok()?;
        Some(blocks[position].object)
    }

    /// Returns the block that started there before, whose `free` must have been lost.
    fn insert(&mut self, range: &Range<u64>, object: ObjectId) -> Option<(Range<u64>, ObjectId)> {
        let (page, new) = (page_start(range.start), Block::new(range, object));
        let blocks = self.0.entry(page).or_default();
        match blocks.binary_search_by_key(&new.offset(), Block::offset) {
            Ok(position) => {
                let old = std::mem::replace(&mut blocks[position], new);
                Some((old.range(page), old.object))
            }
            Err(position) => {
                blocks.insert(position, new);
                None
            }
        }
    }

    fn remove(&mut self, start: u64) -> Option<(Range<u64>, ObjectId)> {
        let page = page_start(start);
        let blocks = self.0.get_mut(&page)?;
        let position = blocks.binary_search_by_key(&(start % PAGE_SIZE), Block::offset).ok()?;
        let block = blocks.remove(position);
        if blocks.is_empty() {
            self.0.remove(&page);
        }
        Some((block.range(page), block.object))
    }

    /// The last block that starts in `range`.
    fn last_in(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let pages = self.0.range(page_start(range.start)..range.end).rev();
        let blocks = pages.flat_map(|(&page, all)| all.iter().rev().map(move |it| it.range(page)));
        blocks.into_iter().find(|block| range.contains(&block.start))
    }
}

#[derive(Clone, Default)]
pub(super) struct Heap {
    blocks: Blocks,
    pooled: Blocks,
    mapped: RangeMap<u64, ObjectId>,
    named: RangeMap<u64, ObjectId>,
    has_had_loss: bool,
}

fn end(out: &mut Output, process: ProcessId, (part, object): (Range<u64>, ObjectId)) {
    let change = ObjectChange::End { start: part.start, end: part.end, object };
    out.at_latest(Change::Object { process, change });
}

/// Ends what `objects` has in `range`, and returns the last object that had a part there.
fn cut(
    objects: &mut RangeMap<u64, ObjectId>,
    range: &Range<u64>,
    process: ProcessId,
    out: &mut Output,
) -> Option<ObjectId> {
    if objects.is_empty() || range.is_empty() {
        return None;
    }
    let mut last = None;
    for (own, &object) in objects.overlapping(range) {
        end(out, process, (own.start.max(range.start)..own.end.min(range.end), object));
        last = Some(object);
    }
    objects.remove(range.clone());
    last
}

impl Heap {
    /// Whether a forked child has anything to inherit.
    pub fn is_empty(&self) -> bool {
        let count =
            self.blocks.0.len() + self.pooled.0.len() + self.mapped.len() + self.named.len();
        count == 0 && !self.has_had_loss
    }

    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        let blocks = self.blocks.0.values().chain(self.pooled.0.values()).flatten();
        let ranges = self.mapped.iter().chain(self.named.iter());
        blocks.map(|block| block.object).chain(ranges.map(|(_, &object)| object))
    }

    /// The innermost allocation that starts at `address`, or the `mmap` around it.
    pub fn allocation_at(&self, address: u64, out: &Output) -> Option<Object> {
        let block = self.pooled.get(address).or_else(|| self.blocks.get(address));
        Some(out.catalogue.object(block.or_else(|| self.mapped.get(&address).copied())?))
    }

    /// Ends what the new object replaces in its layer.
    pub fn begin(&mut self, new: Object, layer: Layer, out: &mut Output) -> io::Result<ObjectId> {
        let (process, range) = (new.process, new.vaddr.0..new.vaddr.0.saturating_add(new.size));
        let object = out.catalogue.objects.push(new)?;
        match layer {
            Layer::Mmap | Layer::Name => {
                let all = if layer == Layer::Mmap { &mut self.mapped } else { &mut self.named };
                cut(all, &range, process, out);
                all.insert(range.clone(), object);
            }
            Layer::Heap | Layer::Pool => {
                let all = if layer == Layer::Heap { &mut self.blocks } else { &mut self.pooled };
                if let Some(replaced) = all.insert(&range, object) {
                    end(out, process, replaced);
                }
            }
        }
        let site = new.stack.and_then(|stack| out.catalogue.stack(stack)?.site);
        let identity = Identity { object, site, layer };
        let change = ObjectChange::Begin { start: range.start, end: range.end, identity };
        out.at_earliest(Change::Object { process, change });
        Ok(object)
    }

    /// Ends the block that starts the range, or for `mmap` all that lies in it, and the names there.
    pub fn free(
        &mut self,
        process: ProcessId,
        mut range: Range<u64>,
        layer: Layer,
        out: &mut Output,
    ) -> Option<ObjectId> {
        let freed = if layer == Layer::Mmap {
            cut(&mut self.mapped, &range, process, out)
        } else {
            let all = if layer == Layer::Heap { &mut self.blocks } else { &mut self.pooled };
            let (whole, object) = all.remove(range.start)?;
            range = whole.clone();
            end(out, process, (whole, object));
            Some(object)
        };
        // A pool's name outlives the blocks that are handed out from it.
        let name = (layer == Layer::Pool).then(|| self.named.get_key_value(&range.start)).flatten();
        if name.is_some_and(|(named, _)| named.end > range.end) {
            return freed;
        }
        freed.or(cut(&mut self.named, &range, process, out))
    }

    /// Whether the program has mapped or named any part of `range` itself.
    pub fn has_object_in(&self, range: &Range<u64>) -> bool {
        self.mapped.overlaps(range)
            || self.named.overlaps(range)
            || self.pooled.last_in(range).is_some()
    }

    /// Events about `addresses` were lost. A lost `free` ended the whole block that starts there.
    pub fn lose(&mut self, process: ProcessId, addresses: &RangeSet<u64>, out: &mut Output) {
        self.has_had_loss |= !addresses.is_empty();
        for range in addresses.iter() {
            let last = [&self.blocks, &self.pooled].map(|blocks| blocks.last_in(range));
            let end = last.into_iter().flatten().fold(range.end, |end, block| end.max(block.end));
            let (start, first_sure) = (range.start, out.catalogue.object_count());
            let change = ObjectChange::BeginLoss { start, end };
            out.at_earliest(Change::Object { process, change });
            let change = ObjectChange::EndLoss { start, end, first_sure };
            out.at_latest(Change::Object { process, change });
        }
    }

    /// No allocator hands out `range`, which has just been mapped.
    pub fn end_doubt(&self, process: ProcessId, range: &Range<u64>, out: &mut Output) {
        if self.has_had_loss && !self.has_object_in(range) {
            let change = ObjectChange::EndDoubt { start: range.start, end: range.end };
            out.at_latest(Change::Object { process, change });
        }
    }
}
