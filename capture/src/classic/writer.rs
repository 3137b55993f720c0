//! Writes `X.trace` and `X.kt` in variant A, with 4 KiB pages, as the classic annotator reads them.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use hmtt_protocol::packed::Packer;
use hmtt_protocol::{BusRecord, Cycles, Op, PAGE_SHIFT, PAGE_SIZE, PhysAddr, VirtAddr};

use super::Layout;
use super::kernel_log::{FRAME_BITS, MARKER_SIZE, PAGE_CLEARED, PAGE_SET};
use super::tag::{self, Tag};
use crate::error::At;
use crate::{Error, Result};

pub struct Writer {
    trace: Output,
    log: Output,
    layout: Layout,
    packer: Packer,
    tags: u64,
}

struct Output {
    path: PathBuf,
    file: BufWriter<File>,
}

impl Output {
    fn create(path: PathBuf) -> Result<Self> {
        Ok(Self { file: BufWriter::with_capacity(1 << 18, File::create(&path).at(&path)?), path })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).at(&self.path)
    }
}

impl Writer {
    /// Writes `trace`, and the kernel's log beside it with the extension `kt`.
    pub fn create(trace: impl AsRef<Path>, layout: Layout) -> Result<Self> {
        let mut writer = Self {
            log: Output::create(trace.as_ref().with_extension("kt"))?,
            trace: Output::create(trace.as_ref().into())?,
            packer: Packer::new(layout.hole),
            layout,
            tags: 0,
        };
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
        [self.trace, self.log].iter_mut().try_for_each(|out| out.file.flush().at(&out.path))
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
                return Err(Error::invalid(&self.log.path, problem));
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
        Error::invalid(&self.trace.path, format!("{problem}; choose another --layout"))
    }
}
