//! A value for each window of time. When the windows become too many, neighbours merge.

use std::ops::Range;

use super::basics::{Merge, slot};

pub(crate) struct Timeline<T> {
    /// Where the first window starts: a multiple of the first width, fixed by the first use.
    pub start: u64,
    pub width: u64,
    pub windows: Vec<T>,
    most: usize,
    current: usize,
    current_start: u64,
}

impl<T: Merge> Timeline<T> {
    pub fn new(width: u64, most: usize) -> Self {
        let width = width.max(1);
        Self { start: 0, width, windows: Vec::new(), most, current: 0, current_start: 0 }
    }

    /// Has a window for each part of `span`, whether or not anything happens in it.
    pub fn over(span: &Range<u64>, width: u64, most: usize) -> Self {
        let mut timeline = Self::new(width, most);
        timeline.at(span.start);
        timeline.at(span.end.saturating_sub(1));
        timeline
    }

    #[inline]
    pub fn is_current(&self, time: u64) -> bool {
        time.wrapping_sub(self.current_start) < self.width && self.current < self.windows.len()
    }

    /// A time before the first counts as the first.
    #[inline]
    pub fn at(&mut self, time: u64) -> &mut T {
        if !self.is_current(time) {
            self.seek(time);
        }
        &mut self.windows[self.current]
    }

    /// Of the window that `time` lies in.
    #[inline]
    pub fn end_of_window(&mut self, time: u64) -> u64 {
        self.at(time);
        self.current_start.saturating_add(self.width)
    }

    #[cold]
    fn seek(&mut self, time: u64) {
        if self.windows.is_empty() {
            self.start = time - time % self.width;
        }
        let elapsed = time.saturating_sub(self.start);
        while elapsed / self.width >= self.most as u64 {
            self.width *= 2;
            let mut old = std::mem::take(&mut self.windows).into_iter();
            while let Some(mut window) = old.next() {
                old.next().inspect(|next| window.merge(next));
                self.windows.push(window);
            }
        }
        self.current = (elapsed / self.width) as usize;
        self.current_start = self.start_of(self.current);
        slot(&mut self.windows, self.current);
    }

    pub fn start_of(&self, window: usize) -> u64 {
        self.start.saturating_add(window as u64 * self.width)
    }
}
