//! A value for each frame of physical memory, held only for the parts that are used.

use hmtt_protocol::{Frame, PAGE_SIZE, PhysAddr};
use rustc_hash::FxHashMap;

use super::basics::slot;

const CHUNK: usize = 64;
/// Chunks below 1 TiB are found by index, and the rest by hash.
const NEAR_CHUNKS: u64 = (1 << 28) / CHUNK as u64;

/// No machine maps more at once, so a damaged size cannot keep us busy for ever.
const LONGEST_RUN: u64 = 1 << 40;

/// The frames that `size` bytes from `start` lie in.
pub(crate) fn frames_of(start: PhysAddr, size: u64) -> impl Iterator<Item = Frame> {
    (start.frame().0..start.0.saturating_add(size.min(LONGEST_RUN)).div_ceil(PAGE_SIZE)).map(Frame)
}

#[derive(Default)]
pub(crate) struct FrameTable<T> {
    /// An index into `chunks`, plus one.
    near: Vec<u32>,
    far: FxHashMap<u64, u32>,
    chunks: Vec<Box<[T; CHUNK]>>,
    numbers: Vec<u64>,
}

impl<T: Default> FrameTable<T> {
    #[inline]
    fn find(&self, frame: Frame) -> Option<usize> {
        let number = frame.0 / CHUNK as u64;
        let place = match self.near.get(number as usize) {
            Some(place) => place,
            None => self.far.get(&number)?,
        };
        (*place as usize).checked_sub(1)
    }

    #[cold]
    fn add_chunk(&mut self, frame: Frame) -> usize {
        let number = frame.0 / CHUNK as u64;
        self.chunks.push(Box::new(std::array::from_fn(|_| T::default())));
        self.numbers.push(number);
        let place = match number {
            ..NEAR_CHUNKS => slot(&mut self.near, number as usize),
            _ => self.far.entry(number).or_default(),
        };
        *place = self.chunks.len() as u32;
        self.chunks.len() - 1
    }

    #[inline]
    pub fn entry(&mut self, frame: Frame) -> &mut T {
        let chunk = self.find(frame).unwrap_or_else(|| self.add_chunk(frame));
        &mut self.chunks[chunk][frame.0 as usize % CHUNK]
    }

    /// `None` only where the value would be the default.
    #[inline]
    pub fn get_mut(&mut self, frame: Frame) -> Option<&mut T> {
        self.find(frame).map(|chunk| &mut self.chunks[chunk][frame.0 as usize % CHUNK])
    }

    /// Lets the processor fetch the frame's value while it works on others.
    #[inline]
    pub fn prefetch(&self, frame: Frame) {
        if let Some(chunk) = self.find(frame) {
            prefetch_index::prefetch_index(&self.chunks[chunk][..], frame.0 as usize % CHUNK);
        }
    }

    /// In no particular order, with some defaults among them.
    pub fn iter(&self) -> impl Iterator<Item = (Frame, &T)> {
        self.numbers
            .iter()
            .zip(&self.chunks)
            .flat_map(|(number, chunk)| (number * CHUNK as u64..).map(Frame).zip(chunk.iter()))
    }
}
