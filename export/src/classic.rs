//! `X.trace` and `X.kt`.
//!
//! The classic rule gives an access to the one owner that its frame has at that moment. Replaying
//! our page-table events under that rule would get shared frames and late write-backs wrong. So the
//! log is made from the answers instead: a frame changes hands just before an access that needs it.

use std::path::{Path, PathBuf};

use hmtt_annotate::{Needs, Trust};
use hmtt_capture::classic::Writer;
use hmtt_files::Output;
use hmtt_protocol::{Frame, PAGE_SIZE, VirtAddr};
use rustc_hash::FxHashMap;

use crate::{Error, Job, Result};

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
    let mut owners = Owners::default();
    let trust = job.visit(Needs::default(), |batch| {
        for access in batch.accesses() {
            let page = access.process.zip(access.vaddr()).map(|(process, vaddr)| Page {
                pid: batch.catalogue.process(process).pid,
                start: VirtAddr(vaddr.0 & !(PAGE_SIZE - 1)),
            });
            owners.give(access.paddr().frame(), page, &mut writer)?;
            writer.access(access.record)?;
        }
        Ok(())
    })?;
    writer.finish()?;
    Ok(trust)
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
