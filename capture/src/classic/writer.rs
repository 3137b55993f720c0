//! Writes `X.trace` and `X.kt` in variant A, with 4 KiB pages, as the classic annotator reads them.

use std::io::Write;
use std::path::Path;

use hmtt_files::Output;
use hmtt_protocol::packed::Packer;
use hmtt_protocol::{BusRecord, Cycles, Op, PAGE_SHIFT, PAGE_SIZE, PhysAddr, VirtAddr};

use super::kernel_log::{FRAME_BITS, MARKER_SIZE, PAGE_CLEARED, PAGE_SET};
use super::layout::Layout;
use super::tag::{self, Tag};
use crate::error::{Error, Result};

const BUFFER_SIZE: usize = 1 << 18;

/// Neither file gets its name before `finish`.
pub struct Writer {
    trace: Buffered,
    log: Buffered,
    layout: Layout,
    packer: Packer,
    tags: u64,
}

struct Buffered {
    output: Output,
    bytes: Vec<u8>,
}

impl Buffered {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() < BUFFER_SIZE { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        let written = self.output.file().write_all(&self.bytes);
        self.bytes.clear();
        Ok(written.map_err(|cause| hmtt_files::Error::write(self.output.path(), cause))?)
    }
}

impl Writer {
    /// Writes `trace`, and the kernel's log beside it with the extension `kt`.
    pub fn create(trace: impl AsRef<Path>, layout: Layout) -> Result<Self> {
        let (trace, log) = (trace.as_ref(), trace.as_ref().with_extension("kt"));
        Self::new([Output::replace(trace, &[])?, Output::replace(&log, &[])?], layout)
    }

    pub fn new(trace_and_log: [Output; 2], layout: Layout) -> Result<Self> {
        let [trace, log] = trace_and_log.map(|output| Buffered { output, bytes: Vec::new() });
        let mut writer = Self { trace, log, packer: Packer::new(layout.hole), layout, tags: 0 };
        b"@#&".iter().try_for_each(|&marker| writer.log.write(&[marker; MARKER_SIZE]))?;
        writer.tag(tag::DUMP)?;
        Ok(writer)
    }

    pub fn access(&mut self, record: BusRecord) -> Result<()> {
        if Tag::of(record, &self.layout).is_some() {
            let problem = format!("the read of {} would look like a tag", record.address());
            return Err(self.needs_layout(&problem));
        }
        self.pack(record)
    }

    /// Notes that `count` records are missing here. The format keeps it modulo 256.
    pub fn lose(&mut self, count: u64) {
        self.packer.skip(count);
    }

    pub fn map(&mut self, pid: u32, vaddr: VirtAddr, paddr: PhysAddr, size: u64) -> Result<()> {
        self.change((PAGE_SET, tag::PAGE_SET), pid, vaddr, paddr, size)
    }

    pub fn unmap(&mut self, pid: u32, vaddr: VirtAddr, paddr: PhysAddr, size: u64) -> Result<()> {
        self.change((PAGE_CLEARED, tag::PAGE_FREED), pid, vaddr, paddr, size)
    }

    pub fn finish(mut self) -> Result<()> {
        self.tag(tag::END)?;
        self.log.write(&[b'$'; MARKER_SIZE])?;
        self.log.flush()?;
        self.trace.flush()?;
        // A trace without its log would open, and look as if nothing had an owner.
        Ok(Output::publish_all(vec![self.log.output, self.trace.output])?)
    }

    fn change(
        &mut self,
        (magic, kind): (u8, u64),
        pid: u32,
        vaddr: VirtAddr,
        paddr: PhysAddr,
        size: u64,
    ) -> Result<()> {
        for index in 0..size.div_ceil(PAGE_SIZE) {
            let (page, frame) = ((vaddr.0 >> PAGE_SHIFT) + index, paddr.frame().0 + index);
            if frame >> FRAME_BITS != 0 || page >> (u64::BITS - FRAME_BITS) != 0 {
                let problem = format!("cannot hold {vaddr} at {paddr}: the format ends at 64 GiB");
                return Err(Error::invalid(self.log.output.path(), problem));
            }
            self.log.write(&[magic])?;
            self.log.write(&pid.to_le_bytes())?;
            self.log.write(&(page << FRAME_BITS | frame).to_le_bytes())?;
            self.tag(kind)?;
        }
        Ok(())
    }

    /// A tag takes no time: it has that of the record before it.
    fn tag(&mut self, kind: u64) -> Result<()> {
        let address = tag::kernel_address(&self.layout, kind, self.tags);
        self.tags += 1;
        self.pack(BusRecord::new(Cycles(0), address, Op::Read))
    }

    fn pack(&mut self, record: BusRecord) -> Result<()> {
        let mut written = Ok(());
        let packed = self.packer.pack(record, |packed| {
            if written.is_ok() {
                written = self.trace.write(&packed.to_bytes());
            }
        });
        packed.map_err(|cause| self.needs_layout(&cause.to_string())).and(written)
    }

    fn needs_layout(&self, problem: &str) -> Error {
        Error::invalid(self.trace.output.path(), format!("{problem}; choose another --layout"))
    }
}
