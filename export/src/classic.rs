//! `X.trace` and `X.kt`.
//!
//! The classic rule gives an access to the one owner that its frame has at that moment. Replaying
//! our page-table events under that rule would get shared frames and late write-backs wrong. So the
//! log is made from the answers instead: a frame changes hands just before an access that needs it.

use std::path::{Path, PathBuf};

use hmtt_annotate::{Batch, Needs, Trust};
use hmtt_capture::classic::Writer;
use hmtt_files::Output;
use hmtt_protocol::{BusRecord, Frame, PAGE_SIZE, VirtAddr};
use rustc_hash::FxHashMap;

use crate::error::{Error, Result};
use crate::job::Job;
use crate::pipeline::{self, Chunk};

/// `-o X` and `-o X.trace` both mean `X.trace` and `X.kt`.
pub fn open(path: &Path, inputs: &[PathBuf]) -> Result<[Output; 2]> {
    let named = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("trace"));
    let is_stream = path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir());
    if !named && (is_stream || path == "/dev/stdout") {
        return Err(Error::NeedsFiles(path.into()));
    }
    let trace =
        if named || path.is_dir() { path.into() } else { path.with_added_extension("trace") };
    Ok([Output::replace(&trace, inputs)?, Output::replace(&trace.with_extension("kt"), inputs)?])
}

pub fn write(job: &Job, outputs: [Output; 2]) -> Result<Trust> {
    let mut writer = Writer::new(outputs, job.options.layout)?;
    let (mut owners, mut without_address) = (Owners::default(), 0);
    let trust = pipeline::run(job.trace, Needs::default(), Accesses::default, |chunk| {
        without_address += std::mem::take(&mut chunk.without_address);
        chunk.list.drain(..).try_for_each(|(record, page)| {
            owners.give(record.address().frame(), page, &mut writer)?;
            Ok(writer.access(record)?)
        })
    })?;
    writer.finish()?;
    if without_address > 0 {
        job.advise(format!(
            "classic files give a process only with an address, so these have none for the \
             accesses whose address is in doubt: {without_address}"
        ));
    }
    Ok(trust)
}

#[derive(Default)]
struct Accesses {
    list: Vec<(BusRecord, Option<Page>)>,
    /// How many of them have a process, but no page.
    without_address: u64,
}

impl Chunk for Accesses {
    const SIZE: usize = 1 << 15;

    fn add(&mut self, batch: &Batch, positions: &[usize]) {
        self.list.extend(positions.iter().map(|&at| {
            let owner = batch.owner(batch.owners[at]);
            self.without_address += u64::from(owner.process.is_some() && !owner.has_address());
            let pid = owner.process.map(|process| batch.catalogue.process(process).pid);
            let page = pid.map(|pid| Page { pid, start: batch.pages[at] });
            (batch.records[at], page.filter(|_| owner.has_address()))
        }));
    }

    /// Each record depends on those before it, so all is left to the writer.
    fn encode(&mut self) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Page {
    pid: u32,
    start: VirtAddr,
}

/// What a reader of the log so far believes.
#[derive(Default)]
struct Owners {
    pages: FxHashMap<Frame, Page>,
    frames: FxHashMap<Page, Frame>,
}

impl Owners {
    fn give(&mut self, frame: Frame, page: Option<Page>, writer: &mut Writer) -> Result<()> {
        if self.pages.get(&frame) == page.as_ref() {
            return Ok(());
        }
        self.release(frame, writer)?;
        let Some(page) = page else { return Ok(()) };
        if let Some(&earlier) = self.frames.get(&page) {
            self.release(earlier, writer)?;
        }
        self.pages.insert(frame, page);
        self.frames.insert(page, frame);
        Ok(writer.map(page.pid, page.start, frame.start(), PAGE_SIZE)?)
    }

    fn release(&mut self, frame: Frame, writer: &mut Writer) -> Result<()> {
        let Some(page) = self.pages.remove(&frame) else { return Ok(()) };
        self.frames.remove(&page);
        Ok(writer.unmap(page.pid, page.start, frame.start(), PAGE_SIZE)?)
    }
}
