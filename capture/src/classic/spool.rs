//! A list that lies in a temporary file, so that memory does not grow with the trace.

use std::fs::File;
use std::os::unix::fs::FileExt;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::error::{At, Result};

const PAGE_ITEMS: usize = 1 << 12;

pub(super) struct Spool<T> {
    file: File,
    full_pages: usize,
    tail: Vec<T>,
    /// Readers look a little ahead and then go back, so an even and an odd page are kept.
    cache: [(usize, Vec<T>); 2],
}

impl<T: Copy + FromBytes + IntoBytes + Immutable> Spool<T> {
    pub fn new() -> Result<Self> {
        let file = tempfile::tempfile().at(&std::env::temp_dir())?;
        let cache = [(); 2].map(|()| (usize::MAX, Vec::new()));
        Ok(Self { file, full_pages: 0, tail: Vec::new(), cache })
    }

    pub fn len(&self) -> usize {
        self.full_pages * PAGE_ITEMS + self.tail.len()
    }

    pub fn push(&mut self, item: T) -> Result<()> {
        self.tail.push(item);
        if self.tail.len() == PAGE_ITEMS {
            let offset = Self::offset(self.full_pages);
            self.file.write_all_at(self.tail.as_bytes(), offset).at(&std::env::temp_dir())?;
            self.full_pages += 1;
            self.tail.clear();
        }
        Ok(())
    }

    pub fn get(&mut self, index: usize) -> Result<Option<T>> {
        let page = index / PAGE_ITEMS;
        if page >= self.full_pages {
            return Ok(self.tail.get(index - self.full_pages * PAGE_ITEMS).copied());
        }
        let (cached, items) = &mut self.cache[page % 2];
        if *cached != page {
            items.resize(PAGE_ITEMS, T::new_zeroed());
            let bytes = items.as_mut_bytes();
            self.file.read_exact_at(bytes, Self::offset(page)).at(&std::env::temp_dir())?;
            *cached = page;
        }
        Ok(Some(items[index % PAGE_ITEMS]))
    }

    pub fn last(&mut self) -> Result<Option<T>> {
        self.get(self.len().saturating_sub(1))
    }

    fn offset(page: usize) -> u64 {
        (page * PAGE_ITEMS * size_of::<T>()) as u64
    }
}
