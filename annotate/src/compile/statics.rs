//! A process's objects that no allocator hands out: its files' variables, and its threads' stacks
//! and thread-local blocks.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::Mapping;
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::change::{Change, Identity, Layer, ObjectChange};
use super::descriptions::{Layout, Title};
use super::output::Output;
use crate::lines::page_start;
use crate::names::{FileId, Object, ObjectId, ProcessId};

pub(super) const STACK: &str = "[stack]";
pub(super) const THREAD_LOCAL: &str = "[thread-local]";

/// A file whose variables have begun.
#[derive(Clone, PartialEq)]
struct Loaded {
    file: FileId,
    /// What to add to its addresses.
    bias: u64,
    /// A page that the loader has read, and that goes when the file is unloaded.
    anchor: Option<u64>,
}

#[derive(Clone, Default)]
pub(super) struct Statics {
    objects: RangeMap<u64, ObjectId>,
    images: RangeMap<u64, Loaded>,
    /// Whether each anchor has been unmapped. No event says that a library is gone.
    anchors: BTreeMap<u64, bool>,
    first_stack: Option<(Range<u64>, ObjectId)>,
    /// What ends with each further thread.
    threads: FxHashMap<u32, Range<u64>>,
    /// The size of the program's thread-local block, and since when it has run.
    program_block: Option<(u64, u64)>,
    thread_pointer: Option<u64>,
    /// What a fork hands down replaces all that began before.
    born: u64,
}

impl Statics {
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.objects.iter().map(|(_, &object)| object)
    }

    /// These have just been copied for a child, which has none of the parent's threads.
    pub fn fork(&mut self, child: ProcessId, out: &mut Output) {
        self.born = out.when.latest;
        self.first_stack = None;
        self.thread_pointer = None;
        let mut threads = Vec::from_iter(self.threads.drain().map(|(_, range)| range));
        threads.sort_by_key(|range| range.start);
        threads.into_iter().for_each(|range| self.end(child, range, out.when.latest, out));
    }

    /// Ends the variables of a library that this mapping shows to be gone. Its own part without a
    /// file cannot be told from another's, except that its anchor is still there.
    pub fn unload(
        &mut self,
        process: ProcessId,
        range: &Range<u64>,
        mapping: &Mapping,
        out: &mut Output,
    ) {
        let is_gone = |(_, loaded): &(&Range<u64>, &Loaded)| {
            let is_other_file = mapping.name.starts_with('/')
                && mapping.name != out.catalogue.file(loaded.file).key.path;
            let is_unmapped =
                loaded.anchor.is_some_and(|anchor| self.anchors.get(&anchor) == Some(&true));
            is_other_file || is_unmapped && !mapping.name.starts_with('/')
        };
        let gone = self.images.overlapping(range).filter(is_gone).map(|(own, _)| own.clone());
        gone.collect::<Vec<_>>().into_iter().for_each(|own| self.end_image(process, own, out));
    }

    fn end_image(&mut self, process: ProcessId, range: Range<u64>, out: &mut Output) {
        self.anchors.retain(|anchor, _| !range.contains(anchor));
        self.images.remove(range.clone());
        self.end(process, range, out.when.earliest, out);
    }

    #[inline]
    pub fn note_pages(&mut self, start: VirtAddr, size: u64, are_unmapped: bool) {
        let anchors = self.anchors.range_mut(start.0..start.0.saturating_add(size));
        anchors.for_each(|(_, is_unmapped)| *is_unmapped = are_unmapped);
    }

    /// The file's code is mapped at `start`, from `offset` on.
    pub fn load(
        &mut self,
        process: ProcessId,
        (file, Layout { image, variables }): (FileId, &Layout),
        (start, offset): (u64, u64),
        out: &mut Output,
    ) -> io::Result<()> {
        let has_it = |it: &&hmtt_protocol::event::Segment| {
            (page_start(it.offset)..it.offset.saturating_add(it.size)).contains(&offset)
        };
        let Some(segment) = image.code.iter().find(has_it) else { return Ok(()) };
        let bias =
            start.wrapping_sub(offset).wrapping_add(segment.offset).wrapping_sub(segment.address);
        let range =
            page_start(image.addresses.0.wrapping_add(bias))..image.addresses.1.wrapping_add(bias);
        let loaded = Loaded {
            file,
            bias,
            anchor: image.dynamic.map(|it| page_start(it.wrapping_add(bias))),
        };
        if range.is_empty() || self.images.get(&range.start) == Some(&loaded) {
            return Ok(());
        }
        let replaced = Vec::from_iter(self.images.overlapping(&range).map(|(own, _)| own.clone()));
        replaced.into_iter().for_each(|own| self.end_image(process, own, out));
        self.anchors.extend(loaded.anchor.map(|anchor| (anchor, false)));
        self.images.insert(range.clone(), loaded);
        if let Some(size) = image.thread_local_size {
            self.program_block = Some((size, out.when.earliest));
        }
        for &(address, size, title) in variables {
            let own = address.wrapping_add(bias)..address.wrapping_add(bias).saturating_add(size);
            if range.start <= own.start && own.end <= range.end {
                self.begin(process, own, title, out.when.earliest, out)?;
            }
        }
        Ok(())
    }

    /// Takes in a mapping of the first thread's stack, and says whether that one has only grown.
    pub fn grow_stack(&mut self, process: ProcessId, range: &Range<u64>, out: &mut Output) -> bool {
        let is_same = |(own, _): &&mut (Range<u64>, ObjectId)| {
            range.start <= own.end && own.start <= range.end
        };
        let Some((own, object)) = self.first_stack.as_mut().filter(is_same) else { return false };
        let (more, object) = (range.start..own.start, *object);
        if !more.is_empty() {
            own.start = more.start;
            out.catalogue.grown.insert(object, own.clone());
            self.place(process, more, object, out.when.earliest, out);
        }
        true
    }

    pub fn begin_stack(
        &mut self,
        process: ProcessId,
        range: Range<u64>,
        title: Title,
        out: &mut Output,
    ) -> io::Result<()> {
        let object = self.begin(process, range.clone(), title, out.when.earliest, out)?;
        self.first_stack = object.map(|object| (range, object));
        Ok(())
    }

    pub fn set_thread_pointer(&mut self, pointer: u64) {
        self.thread_pointer = Some(pointer);
    }

    /// The first thread's block and when it began, as soon as both halves of that are known.
    pub fn take_first_block(&mut self) -> Option<(Range<u64>, u64)> {
        let (size, since) = self.program_block?;
        self.thread_pointer.take().map(|pointer| (pointer.saturating_sub(size)..pointer, since))
    }

    /// `parts` follow each other. A stack that the program has made of a variable keeps that name.
    pub fn begin_thread(
        &mut self,
        (process, tid): (ProcessId, u32),
        parts: [(Range<u64>, Title); 2],
        out: &mut Output,
    ) -> io::Result<()> {
        let all = parts[0].0.start..parts[1].0.end;
        if all.is_empty() || self.images.overlaps(&all) {
            return Ok(());
        }
        self.threads.insert(tid, all);
        parts.into_iter().try_for_each(|(range, title)| {
            self.begin(process, range, title, out.when.earliest, out).map(drop)
        })
    }

    pub fn end_thread(&mut self, process: ProcessId, tid: u32, out: &mut Output) {
        if let Some(range) = self.threads.remove(&tid) {
            self.end(process, range, out.when.latest, out);
        }
    }

    pub fn begin(
        &mut self,
        process: ProcessId,
        range: Range<u64>,
        Title { stack, name }: Title,
        at: u64,
        out: &mut Output,
    ) -> io::Result<Option<ObjectId>> {
        if range.is_empty() {
            return Ok(None);
        }
        let (vaddr, size) = (VirtAddr(range.start), range.end - range.start);
        let object = Object {
            process,
            vaddr,
            size,
            stack: Some(stack),
            name: Some(name),
            is_part: false,
            is_from_heap: false,
        };
        let object = out.catalogue.objects.push(object)?;
        self.place(process, range, object, at, out);
        Ok(Some(object))
    }

    fn place(
        &mut self,
        process: ProcessId,
        range: Range<u64>,
        object: ObjectId,
        at: u64,
        out: &mut Output,
    ) {
        self.end(process, range.clone(), at, out);
        let site = out.catalogue.object(object).stack.and_then(|it| out.catalogue.stack(it)?.site);
        let identity = Identity { object, site, layer: Layer::Mmap };
        let change = ObjectChange::Begin { start: range.start, end: range.end, identity };
        out.emit(at.max(self.born), Change::Object { process, change });
        self.objects.insert(range, object);
    }

    fn end(&mut self, process: ProcessId, range: Range<u64>, at: u64, out: &mut Output) {
        for (own, &object) in self.objects.overlapping(&range) {
            let change = ObjectChange::End {
                start: own.start.max(range.start),
                end: own.end.min(range.end),
                object,
            };
            out.emit(at.max(self.born), Change::Object { process, change });
        }
        self.objects.remove(range);
    }
}
