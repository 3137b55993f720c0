//! Events about what lies where in a process: its mappings, and its threads' own memory.

use std::io;
use std::ops::Range;

use hmtt_protocol::event::{FileKey, Mapping};

use super::descriptions::Descriptions;
use super::memory;
use super::numbering::Numbering;
use super::output::Output;
use super::statics::{STACK, THREAD_LOCAL};
use super::tasks::LiveProcess;
use crate::names::ProcessId;

/// A C library puts a thread's block right above its stack.
const LARGEST_THREAD_LOCAL: u64 = 1 << 30;

pub(super) struct Layout<'a> {
    pub process: ProcessId,
    pub live: &'a mut LiveProcess,
    pub descriptions: &'a mut Descriptions,
    pub numbering: &'a mut Numbering,
    pub out: &'a mut Output,
    /// Whether the capture is of a format in which stacks are objects.
    pub has_stacks: bool,
}

impl Layout<'_> {
    pub fn map(mut self, range: Range<u64>, mapping: &Mapping) -> io::Result<()> {
        let Self { process, live, descriptions, numbering, out, has_stacks } = &mut self;
        let process = *process;
        if range.is_empty() {
            return Ok(());
        }
        let build_id =
            mapping.build_id.as_deref().map(|it| numbering.build_id(&mut out.catalogue, it));
        let file = FileKey::of(mapping).map(|key| descriptions.file(&mut out.catalogue, key));
        if !memory::may_hold_heap(mapping) {
            live.heap.end_doubt(process, &range, out);
        }
        live.mappings.declare(process, range.clone(), (mapping, build_id, file), out);

        let (pid, is_tracer) =
            (out.catalogue.process(process).pid, out.catalogue.process(process).tracer);
        if is_tracer || !*has_stacks {
            return Ok(());
        }
        live.statics.unload(process, &range, mapping, out);
        if let Some(image) = file.and_then(|file| Some((file, descriptions.layout(file)?))) {
            live.statics.load(process, image, (range.start, mapping.file_offset), out)?;
        } else if mapping.name == STACK && !live.statics.grow_stack(process, &range, out) {
            let title = descriptions.of_thread(&mut out.catalogue, numbering, STACK, pid);
            live.statics.begin_stack(process, range, title, out)?;
        }
        self.begin_first_block()
    }

    pub fn first_thread(mut self, pointer: u64) -> io::Result<()> {
        self.live.statics.set_thread_pointer(pointer);
        self.begin_first_block()
    }

    fn begin_first_block(&mut self) -> io::Result<()> {
        let Self { process, live, descriptions, numbering, out, .. } = self;
        // The pointer may still have been that of the program before an `exec`.
        let is_mapped = |(range, _): &(Range<u64>, u64)| {
            live.mappings.anonymous_start(range.end).is_some() && !live.heap.has_object_in(range)
        };
        let block = live.statics.take_first_block().filter(|(range, _)| !range.is_empty());
        let Some((range, since)) = block.filter(is_mapped) else { return Ok(()) };
        let pid = out.catalogue.process(*process).pid;
        let title = descriptions.of_thread(&mut out.catalogue, numbering, THREAD_LOCAL, pid);
        live.statics.begin(*process, range, title, since, out).map(drop)
    }

    /// Without its size, a stack is taken to begin with its mapping, as it does above a guard page.
    pub fn further_thread(
        self,
        tid: u32,
        (end, size): (u64, Option<u64>),
        pointer: u64,
    ) -> io::Result<()> {
        let Self { process, live, descriptions, numbering, out, .. } = self;
        let Some(mapped) = live.mappings.anonymous_start(pointer) else { return Ok(()) };
        let start = size.map_or(mapped, |size| end.saturating_sub(size).max(mapped));
        let is_plain = start < end && pointer.wrapping_sub(end) < LARGEST_THREAD_LOCAL;
        if !is_plain
            || live.heap.has_object_in(&(start..pointer))
            || out.catalogue.process(process).tracer
        {
            return Ok(());
        }
        let parts = [(start..end, STACK), (end..pointer, THREAD_LOCAL)].map(|(range, kind)| {
            (range, descriptions.of_thread(&mut out.catalogue, numbering, kind, tid))
        });
        live.statics.begin_thread((process, tid), parts, out)
    }
}
