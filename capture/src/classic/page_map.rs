//! The frame of each page that the kernel's log has mapped.
//!
//! The log names single pages on scattered frames, so there are no ranges to keep. With a
//! `RangeMap`, opening the benchmark's trace takes 1.6 times the CPU, and all of that on one thread.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

/// Neighbours share an entry, as a log mostly lists pages in order.
const NEIGHBOURS: usize = 16;
/// A log's frames have 24 bits.
const UNMAPPED: u32 = u32::MAX;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Page {
    pub pid: u32,
    pub huge: bool,
    pub number: u64,
}

#[derive(Default)]
pub(super) struct PageMap(FxHashMap<Page, [u32; NEIGHBOURS]>);

/// The first of the page's neighbours, and its own place among them.
fn split(page: Page) -> (Page, usize) {
    let place = page.number % NEIGHBOURS as u64;
    (Page { number: page.number - place, ..page }, place as usize)
}

fn mapped(frame: u32) -> Option<u32> {
    (frame != UNMAPPED).then_some(frame)
}

impl PageMap {
    pub fn get(&self, page: Page) -> Option<u32> {
        let (first, place) = split(page);
        mapped(self.0.get(&first)?[place])
    }

    pub fn insert(&mut self, page: Page, frame: u32) {
        let (first, place) = split(page);
        self.0.entry(first).or_insert([UNMAPPED; NEIGHBOURS])[place] = frame;
    }

    pub fn remove(&mut self, page: Page) -> Option<u32> {
        let (first, place) = split(page);
        let Entry::Occupied(mut frames) = self.0.entry(first) else { return None };
        let frame = mapped(std::mem::replace(&mut frames.get_mut()[place], UNMAPPED))?;
        if *frames.get() == [UNMAPPED; NEIGHBOURS] {
            frames.remove();
        }
        Some(frame)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Page, u32)> {
        self.0.iter().flat_map(|(&first, frames)| {
            let pages = (first.number..).map(move |number| Page { number, ..first });
            pages.zip(frames).filter_map(|(page, &frame)| Some((page, mapped(frame)?)))
        })
    }
}
