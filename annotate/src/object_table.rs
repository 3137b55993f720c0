//! Every object of a capture, by id. Full chunks live in a file, so that memory does not grow
//! with the number of allocations.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::{NameId, StackId};
use memmap2::{Mmap, MmapOptions};

use crate::{ObjectId, ProcessId};

const ENTRY: usize = 32;
const CHUNK: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    pub process: ProcessId,
    pub vaddr: VirtAddr,
    pub size: u64,
    /// For a named range, the stack of the allocation that it starts in.
    pub stack: Option<StackId>,
    pub name: Option<NameId>,
}

#[derive(Default)]
pub(crate) struct ObjectTable {
    file: Option<File>,
    chunks: Vec<Mmap>,
    tail: Vec<u8>,
    /// Takes the place of a file that has turned out to be damaged.
    replacement: OnceLock<Box<Self>>,
}

impl ObjectTable {
    /// Opens the objects in `file`, and appends to it.
    pub fn in_file(file: File) -> io::Result<Self> {
        let length = file.metadata()?.len() as usize;
        let mut tail = vec![0; length % CHUNK];
        file.read_exact_at(&mut tail, (length - length % CHUNK) as u64)?;
        let chunks =
            (0..length / CHUNK).map(|chunk| map(&file, chunk)).collect::<Result<_, _>>()?;
        Ok(Self { file: Some(file), chunks, tail, replacement: OnceLock::new() })
    }

    pub fn len(&self) -> usize {
        (self.chunks.len() * CHUNK + self.tail.len()) / ENTRY
    }

    /// The count, and a checksum.
    pub fn seal(&self) -> (usize, u32) {
        let parts = self.chunks.iter().map(|chunk| &chunk[..]).chain([&self.tail[..]]);
        (self.len(), parts.fold(0, crc32c::crc32c_append))
    }

    pub fn replace(&self, whole: Self) {
        self.replacement.get_or_init(|| Box::new(whole));
    }

    pub fn push(&mut self, object: Object) -> io::Result<ObjectId> {
        let id = ObjectId::from_index(self.len());
        let optional = |number: Option<u32>| u64::from(number.unwrap_or(u32::MAX));
        let names =
            optional(object.stack.map(|id| id.0)) | optional(object.name.map(|id| id.0)) << 32;
        for word in [object.process.index() as u64, object.vaddr.0, object.size, names] {
            self.tail.extend_from_slice(&word.to_le_bytes());
        }
        if self.tail.len() == CHUNK {
            let chunk = self.chunks.len();
            let full = map(self.save()?, chunk)?;
            self.chunks.push(full);
            self.tail.clear();
        }
        Ok(id)
    }

    pub fn save(&mut self) -> io::Result<&File> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        let file = self.file.insert(file);
        file.write_all_at(&self.tail, (self.chunks.len() * CHUNK) as u64)?;
        Ok(file)
    }

    pub fn get(&self, id: ObjectId) -> Object {
        let offset = id.index() * ENTRY;
        let Self { chunks, tail, .. } = self.replacement.get().map_or(self, |whole| whole);
        let chunk = chunks.get(offset / CHUNK).map_or(&tail[..], |chunk| &chunk[..]);
        let (words, _) = chunk[offset % CHUNK..][..ENTRY].as_chunks();
        let word = |index: usize| u64::from_le_bytes(words[index]);
        let optional = |number: u32| (number != u32::MAX).then_some(number);
        Object {
            process: ProcessId::from_index(word(0) as usize),
            vaddr: VirtAddr(word(1)),
            size: word(2),
            stack: optional(word(3) as u32).map(StackId),
            name: optional((word(3) >> 32) as u32).map(NameId),
        }
    }
}

fn map(file: &File, chunk: usize) -> io::Result<Mmap> {
    // SAFETY: a full chunk is never written again, and an index is replaced by renaming only.
    unsafe { MmapOptions::new().offset((chunk * CHUNK) as u64).len(CHUNK).map(file) }
}
