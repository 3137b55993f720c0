use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hmtt_capture::{BLOCK_RECORDS, BusEncoder, Capture, CardKind, Manifest, PackedEncoder, Writer};
use hmtt_protocol::event::{Body, Event, ProgramEvent};
use hmtt_protocol::packed::{Hole, PackedRun, Packer};
use hmtt_protocol::{BusRecord, Cycles, Nanos, Op, PhysAddr};
use tempfile::tempdir;

use crate::contents::Contents;

/// Steps of every size, in time and in address, forwards and backwards.
pub fn records(seed: u64, count: usize) -> Vec<BusRecord> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut cycle, mut streams) = (0_u64, [0_u64; 5]);
    let record = |_| {
        let mut step = || {
            let size = (random.u64(..) >> random.u32(..64)) << (random.u32(..3) * 5);
            if random.bool() { size } else { size.wrapping_neg() }
        };
        let (gap, jump) = (step(), step());
        cycle = cycle.wrapping_add(if random.u8(..) < 8 { gap } else { gap % 70_000 });
        let line = &mut streams[random.usize(..5)];
        *line = line.wrapping_add(jump);
        let op = if random.bool() { Op::Read } else { Op::Write };
        BusRecord::new(Cycles(cycle), PhysAddr(*line << 6), op)
    };
    (0..count).map(record).collect()
}

pub fn tag(value: u64) -> Event {
    let body = Body::Program(ProgramEvent::Tag { value });
    Event { time: Nanos(value * 7), span: Nanos(1), pid: 5, tid: 6, mark: None, body }
}

pub fn create(directory: &Path) -> Writer {
    Writer::create(directory, Manifest::new(CardKind::Real)).unwrap()
}

#[test]
fn any_records_come_back_as_they_were_written() {
    for (seed, count) in
        [0, 1, 2, 300, BLOCK_RECORDS, 3 * BLOCK_RECORDS + 1].into_iter().enumerate()
    {
        let (folder, mut written) = (tempdir().unwrap(), records(seed as u64, count));
        let writer = create(folder.path());
        writer.bus().write(&written).unwrap();
        let (mut encoder, prepared) = (BusEncoder::default(), records(99, 5000));
        encoder.encode(&prepared);
        writer.bus().append(&encoder).unwrap();
        written.extend(prepared);
        writer.finish().unwrap();

        let contents = Contents::of(&Capture::open(folder.path()).unwrap());
        assert!(contents.plain_records() == written && contents.damage.is_empty(), "{count}");
    }
}

#[test]
fn records_that_stay_packed_come_back_with_their_times() {
    for seed in 0..20 {
        let (folder, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let (hole, mut cycle) = (Hole::CLASSIC, 0);
        let mut record = |_| {
            cycle += [1, 3, 255, 256, 3000][random.usize(..5)];
            let address = PhysAddr(random.u64(64..2 << 30) + random.u64(..32) * (4 << 30));
            BusRecord::new(Cycles(cycle), address, if random.bool() { Op::Read } else { Op::Write })
        };
        let written: Vec<_> = (0..500).map(&mut record).collect();
        let (mut packer, mut packed) = (Packer::new(hole), Vec::new());
        written.iter().for_each(|&it| packer.pack(it, |it| packed.push(it.to_bytes())).unwrap());

        let (writer, mut encoder) = (create(folder.path()), PackedEncoder::default());
        let mut before = Cycles(0);
        for block in packed.chunks(random.usize(1..200)) {
            encoder.clear();
            for records in block.chunks(random.usize(1..30)) {
                let run = PackedRun::starting(records, hole, before);
                encoder.push(&run);
                before = run.after;
            }
            writer.bus().append_packed(&encoder).unwrap();
        }
        writer.finish().unwrap();
        let capture = Capture::open(folder.path()).unwrap();
        assert!(Contents::of(&capture).plain_records() == written, "{seed}");
        for block in capture.bus_blocks() {
            let own = &written[block.first as usize..][..block.count as usize];
            assert_eq!((block.start, block.end), (own[0].cycle.0, own[own.len() - 1].cycle.0));
        }
    }
}

#[test]
fn a_loss_is_kept_in_its_place() {
    let folder = tempdir().unwrap();
    let writer = create(folder.path());
    for lost in [3, 0, 500] {
        writer.bus().write(&records(lost, 10)).unwrap();
        writer.bus().lose(lost).unwrap();
    }
    writer.finish().unwrap();
    let capture = Capture::open(folder.path()).unwrap();
    let blocks: Vec<_> = capture.bus_blocks().iter().map(|b| (b.count, b.lost_before)).collect();
    assert_eq!((blocks, capture.lost_records()), (vec![(10, 0), (20, 3)], 503));
}

#[test]
fn a_reader_follows_a_growing_capture_to_its_end() {
    let folder = tempdir().unwrap();
    let writer = create(folder.path());
    let mut capture = Capture::open(folder.path()).unwrap();
    assert!(!writer.is_followed() && !capture.refresh().unwrap() && writer.is_followed());
    // More blocks than one segment holds.
    for value in 0..9000 {
        writer.events().write(&[tag(value)]).unwrap();
        writer.events().flush().unwrap();
        if value % 1000 == 0 {
            assert!(capture.refresh().unwrap() && capture.is_being_written());
            assert_eq!(capture.event_blocks().len() as u64, value + 1);
        }
    }
    writer.finish().unwrap();
    assert!(capture.refresh().unwrap() && capture.manifest().finished);
    let contents = Contents::of(&capture);
    assert!(
        contents.plain_events().into_iter().eq((0..9000).map(tag)) && contents.damage.is_empty()
    );
}

#[test]
fn a_capture_is_private_and_never_overwritten() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("capture");
    create(&path).finish().unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o700);
    let error = Writer::create(&path, Manifest::new(CardKind::None)).err().unwrap();
    assert!(error.to_string().contains("exists"), "{error}");
    assert!(Capture::open(&path).unwrap().manifest().finished);
}

#[test]
fn a_newer_format_version_is_refused() {
    let folder = tempdir().unwrap();
    create(folder.path()).finish().unwrap();
    for name in ["manifest.json", "manifest.copy"] {
        fs::write(folder.path().join(name), r#"{"version": 5, "layout": "unheard of"}"#).unwrap();
    }
    let error = Capture::open(folder.path()).err().unwrap().to_string();
    assert!(
        error.contains("format version 5") && error.contains("install a newer hmtt"),
        "{error}"
    );
}
