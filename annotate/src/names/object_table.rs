//! The objects of a capture, by id. Memory does not grow with the number of allocations: a stored
//! capture has them in a file, and a live pass keeps only those that an answer may yet name.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::{NameId, StackId};
use memmap2::{Mmap, MmapOptions};
use rustc_hash::FxHashMap;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::ids::{ObjectId, ProcessId};

const CHUNK_ENTRIES: usize = 1 << 17;
const CHUNK_BYTES: usize = CHUNK_ENTRIES * size_of::<Entry>();
const ABSENT: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    pub process: ProcessId,
    pub vaddr: VirtAddr,
    pub size: u64,
    /// For a named range, the stack of the allocation that it starts in.
    pub stack: Option<StackId>,
    pub name: Option<NameId>,
    /// It is a named range that does not begin where its allocation does.
    pub is_part: bool,
    /// It is what `malloc` or one of its kin has returned.
    pub is_from_heap: bool,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Entry {
    vaddr: U64,
    size: U64,
    process: U32,
    /// From the lowest bit: `is_part`, `is_from_heap`.
    flags: U32,
    stack: U32,
    name: U32,
}

impl From<Object> for Entry {
    fn from(object: Object) -> Self {
        Self {
            vaddr: object.vaddr.0.into(),
            size: object.size.into(),
            process: (object.process.index() as u32).into(),
            flags: (u32::from(object.is_part) | u32::from(object.is_from_heap) << 1).into(),
            stack: object.stack.map_or(ABSENT, |id| id.0).into(),
            name: object.name.map_or(ABSENT, |id| id.0).into(),
        }
    }
}

impl From<Entry> for Object {
    fn from(entry: Entry) -> Self {
        let optional = |number: U32| Some(number.get()).filter(|&number| number != ABSENT);
        Self {
            process: ProcessId::from_index(entry.process.get() as usize),
            vaddr: VirtAddr(entry.vaddr.get()),
            size: entry.size.get(),
            stack: optional(entry.stack).map(StackId),
            name: optional(entry.name).map(NameId),
            is_part: entry.flags.get() & 1 != 0,
            is_from_heap: entry.flags.get() & 2 != 0,
        }
    }
}

enum Earlier {
    /// The file is made when the first chunk is full.
    InFile {
        file: Option<File>,
        chunks: Vec<Mmap>,
    },
    InUse(FxHashMap<ObjectId, Entry>),
}

pub(crate) struct ObjectTable {
    earlier: Earlier,
    earlier_count: usize,
    latest: Vec<Entry>,
    /// Takes the place of a file that has turned out to be damaged.
    replacement: OnceLock<Box<Self>>,
}

impl Default for ObjectTable {
    fn default() -> Self {
        Self::new(Earlier::InFile { file: None, chunks: Vec::new() })
    }
}

impl ObjectTable {
    fn new(earlier: Earlier) -> Self {
        Self { earlier, earlier_count: 0, latest: Vec::new(), replacement: OnceLock::new() }
    }

    /// Opens the objects in `file`, and appends to it.
    pub fn in_file(file: File) -> io::Result<Self> {
        let length = file.metadata()?.len() as usize;
        let (full, rest) = (length / CHUNK_BYTES, length % CHUNK_BYTES / size_of::<Entry>());
        let mut latest = vec![<Entry as zerocopy::FromZeros>::new_zeroed(); rest];
        file.read_exact_at(latest.as_mut_bytes(), (full * CHUNK_BYTES) as u64)?;
        let chunks = (0..full).map(|chunk| map(&file, chunk)).collect::<Result<_, _>>()?;
        let earlier = Earlier::InFile { file: Some(file), chunks };
        Ok(Self { earlier_count: full * CHUNK_ENTRIES, latest, ..Self::new(earlier) })
    }

    /// One that [`keep_only`](Self::keep_only) thins out.
    pub fn in_memory() -> Self {
        Self::new(Earlier::InUse(FxHashMap::default()))
    }

    pub fn len(&self) -> usize {
        self.earlier_count + self.latest.len()
    }

    /// The count, and a checksum. It reads the file, since mapped pages would count as memory in use.
    pub fn seal(&self) -> io::Result<(usize, u32)> {
        const AT_ONCE: usize = 1 << 16;

        let (mut crc, mut bytes) = (0, vec![0; AT_ONCE]);
        if let Earlier::InFile { file: Some(file), chunks } = &self.earlier {
            for offset in (0..chunks.len() * CHUNK_BYTES).step_by(AT_ONCE) {
                file.read_exact_at(&mut bytes, offset as u64)?;
                crc = crc32c::crc32c_append(crc, &bytes);
            }
        }
        Ok((self.len(), crc32c::crc32c_append(crc, self.latest.as_bytes())))
    }

    pub fn replace(&self, whole: Self) {
        self.replacement.get_or_init(|| Box::new(whole));
    }

    pub fn push(&mut self, object: Object) -> io::Result<ObjectId> {
        let id = ObjectId::from_index(self.len());
        self.latest.push(object.into());
        if self.latest.len() == CHUNK_ENTRIES {
            self.save()?;
            if let Earlier::InFile { file: Some(file), chunks } = &mut self.earlier {
                chunks.push(map(file, chunks.len())?);
                self.earlier_count += CHUNK_ENTRIES;
                self.latest.clear();
            }
        }
        Ok(id)
    }

    pub fn save(&mut self) -> io::Result<()> {
        let Earlier::InFile { file, chunks } = &mut self.earlier else { return Ok(()) };
        let open = file.take().map_or_else(tempfile::tempfile, Ok)?;
        file.insert(open).write_all_at(self.latest.as_bytes(), (chunks.len() * CHUNK_BYTES) as u64)
    }

    /// Whether enough have come for [`keep_only`](Self::keep_only) to be worth its time.
    pub fn is_due_for_thinning(&self) -> bool {
        matches!(&self.earlier, Earlier::InUse(kept) if self.latest.len() > CHUNK_ENTRIES + kept.len())
    }

    /// Forgets all others.
    pub fn keep_only(&mut self, in_use: impl Iterator<Item = ObjectId>) {
        let kept = in_use.filter_map(|id| Some((id, self.entry(id)?))).collect();
        self.earlier = Earlier::InUse(kept);
        self.earlier_count = self.len();
        self.latest.clear();
    }

    fn entry(&self, id: ObjectId) -> Option<Entry> {
        let this = self.replacement.get().map_or(self, |whole| whole);
        match (id.index().checked_sub(this.earlier_count), &this.earlier) {
            (Some(position), _) => this.latest.get(position).copied(),
            (None, Earlier::InUse(kept)) => kept.get(&id).copied(),
            (None, Earlier::InFile { chunks, .. }) => {
                let entries =
                    <[Entry]>::ref_from_bytes(&chunks[id.index() / CHUNK_ENTRIES]).ok()?;
                Some(entries[id.index() % CHUNK_ENTRIES])
            }
        }
    }

    /// `None` for one that has been forgotten.
    pub fn get(&self, id: ObjectId) -> Option<Object> {
        self.entry(id).map(Object::from)
    }
}

fn map(file: &File, chunk: usize) -> io::Result<Mmap> {
    // SAFETY: a full chunk is never written again, and an index is replaced by renaming only.
    unsafe { MmapOptions::new().offset((chunk * CHUNK_BYTES) as u64).len(CHUNK_BYTES).map(file) }
}
