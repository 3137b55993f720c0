//! The binary formats. What a parser accepts goes on through the annotator.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail};
use hmtt_annotate::synthetic::Synthetic;
use hmtt_annotate::{Key, Options, Trace};
use hmtt_capture::{Capture, CardKind, Detail, Details, Manifest, Writer};
use hmtt_protocol::event::{Body, Event, KernelEvent};
use hmtt_protocol::wire::Request;
use hmtt_protocol::{BusRecord, Cycles, Mark, Nanos, Op, PhysAddr};

/// Stands between the files of one input.
pub const DIVIDER: &[u8] = b"<file>";
pub const SEGMENTS: [&str; 4] =
    ["bus-000000.seg", "events-000000.seg", "details-000000.seg", "uses-000000.seg"];
const HEADER: usize = 52;

pub fn annotate(path: &Path) -> Result<()> {
    let trace = Trace::open(path, &Options { threads: 1, ..Options::default() })?;
    trace.measured_report([Key::Object, Key::Field].into())?;
    trace.report([Key::Line, Key::Symbol])?;
    Ok(())
}

/// Those that the input lacks are empty.
fn files<const N: usize>(mut bytes: &[u8]) -> [&[u8]; N] {
    [(); N].map(|()| {
        let end = bytes.windows(DIVIDER.len()).position(|window| window == DIVIDER);
        let (file, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
        bytes = rest.strip_prefix(DIVIDER).unwrap_or(rest);
        file
    })
}

pub fn capture(bytes: &[u8], folder: &Path) -> Result<()> {
    Writer::create(folder, Manifest::new(CardKind::Real))?
        .amend(|manifest| manifest.details = Detail::ALL.into())?;
    for (name, segment) in SEGMENTS.iter().zip(files::<4>(bytes)) {
        let mut segment = segment.to_vec();
        set_checksums(&mut segment);
        fs::write(folder.join(name), segment)?;
    }
    let capture = Capture::open(folder)?;
    let (mut reader, mut details) = (capture.reader(), Details::default());
    for number in 0..capture.bus_blocks().len() {
        _ = reader.details(number, Detail::ALL, &mut details);
    }
    annotate(folder)
}

/// Or nearly every change would stop at one.
fn set_checksums(mut segment: &mut [u8]) {
    while let Some((header, rest)) = segment.split_first_chunk_mut::<HEADER>() {
        let length = u32::from_le_bytes([header[4], header[5], header[6], header[7]]) as usize;
        let payload;
        (payload, segment) = rest.split_at_mut(length.min(rest.len()));
        header[12..16].copy_from_slice(&crc32c::crc32c(payload).to_le_bytes());
        let checksum = crc32c::crc32c(&header[..48]);
        header[48..].copy_from_slice(&checksum.to_le_bytes());
    }
}

pub fn classic(bytes: &[u8], folder: &Path) -> Result<()> {
    let [trace, log] = files(bytes);
    fs::write(folder.join("x.trace"), trace)?;
    if !log.is_empty() {
        fs::write(folder.join("x.kt"), log)?;
    }
    annotate(&folder.join("x.trace"))
}

/// Within its limit, an event costs time and memory for each page, which would end the fuzzing.
fn is_costly(event: &Event) -> bool {
    use KernelEvent::{Dma, Map, Unmap};
    matches!(event.body, Body::Kernel(Map { size, .. } | Unmap { size, .. } | Dma { size, .. })
        if (16 << 20..=16 << 30).contains(&size))
}

/// The daemon's events, beside a bus that has their markers and reads of the seeds' frames.
pub fn wire(bytes: &[u8], folder: &Path) -> Result<()> {
    let Request::Events { mut encoded, .. } = postcard::from_bytes(bytes)? else {
        bail!("the request has no events");
    };
    let mut former = encoded;
    while Event::decode_format_1(&mut former, Nanos(0)).is_ok() {}
    let writer = Synthetic::create(folder)?;
    while let Ok(event) = Event::decode(&mut encoded, Nanos(0)) {
        if !is_costly(&event) {
            writer.events().write(&[event])?;
        }
    }
    for sequence in 0..32 {
        let marker = Synthetic::WINDOW.address(Mark { stream: 0, sequence });
        let line = PhysAddr(0x10_0000 + 64 * sequence);
        let accesses = [(marker, Op::Read), (line, Op::Read), (line, Op::Write)];
        let cycle = Cycles(2 * Synthetic::QUIET * sequence);
        writer.bus().write(&accesses.map(|(paddr, op)| BusRecord::new(cycle, paddr, op)))?;
    }
    writer.finish()?;
    annotate(folder)
}
