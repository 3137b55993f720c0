use std::fs;
use std::path::Path;

use hmtt_capture::{
    AccessKind, BLOCK_RECORDS, Capture, Damage, Detail, Details, RecordDetails, Stream,
};
use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::MemoryLevel;
use tempfile::tempdir;

use crate::contents::Contents;
use crate::storing::{create, records};

const SEGMENT: &str = "details-000000.seg";
const HEADER: usize = 52;
const KINDS: [AccessKind; 5] = [
    AccessKind::Demand,
    AccessKind::Prefetch,
    AccessKind::Walk,
    AccessKind::WriteBack,
    AccessKind::Device,
];

/// Each detail is known never, rarely, mostly or always, and has values of every size.
fn details(seed: u64, count: usize) -> Vec<RecordDetails> {
    let mut random = fastrand::Rng::with_seed(seed);
    let shares = [(); 10].map(|()| [0.0, 0.001, 0.9, 1.0][random.usize(..4)]);
    let one = |_| {
        let [cpu, instruction, in_kernel, byte, kind, bytes_used, latency, weight, code, sampled] =
            shares.map(|share| {
                let word = random.u64(..) >> random.u32(..64);
                (random.f64() < share).then(|| if random.bool() { word } else { !word })
            });
        RecordDetails {
            cpu: cpu.map(|word| word as u16),
            instruction: instruction.map(VirtAddr),
            in_kernel: in_kernel.map(|word| word % 2 == 1),
            byte: byte.map(|word| word as u8 % 64),
            kind: kind.map(|word| KINDS[word as usize % KINDS.len()]),
            bytes_used: bytes_used.map(|word| word as u8 % 65),
            latency: latency.map(|word| word as u32),
            weight,
            // Half of them come again.
            code: code.map(|word| if word % 2 == 0 { word % 50 } else { word }),
            level: sampled.map(|word| MemoryLevel::ALL[word as usize % MemoryLevel::ALL.len()]),
            sampled_space: sampled.map(|word| word as u32),
            sampled_thread: sampled.map(|word| (word >> 8) as u32),
            sampled_address: sampled.map(VirtAddr),
            stored_after: weight,
            stall: latency.map(|word| (word >> 4) as u32),
        }
    };
    (0..count).map(one).collect()
}

fn on_cpu(cpu: u16) -> RecordDetails {
    RecordDetails { cpu: Some(cpu), ..RecordDetails::default() }
}

/// A finished capture with these blocks.
fn store(directory: &Path, blocks: &[&[RecordDetails]]) {
    let writer = create(directory);
    for block in blocks {
        for (record, details) in records(1, block.len()).into_iter().zip(*block) {
            writer.bus().write_detailed(record, details).unwrap();
        }
        writer.bus().flush().unwrap();
    }
    writer.finish().unwrap();
}

fn read(capture: &Capture, wanted: &[Detail]) -> (Vec<RecordDetails>, Vec<Damage>) {
    let (mut reader, mut details) = (capture.reader(), Details::default());
    let (mut all, mut damage) = (Vec::new(), Vec::from_iter(capture.damage().cloned()));
    for (number, block) in capture.bus_blocks().iter().enumerate() {
        damage.extend(reader.details(number, wanted, &mut details).err());
        assert!([0, block.count as usize].contains(&details.weight.len()));
        all.extend((0..block.count as usize).map(|position| details.get(position)));
    }
    (all, damage)
}

/// Changes the first block's payload, and keeps its checksums right.
fn rewrite(directory: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let bytes = fs::read(directory.join(SEGMENT)).unwrap();
    let mut header = bytes[..HEADER].to_vec();
    let length = u32::from_le_bytes(header[4..8].try_into().unwrap());
    let mut payload = bytes[HEADER..][..length as usize].to_vec();
    change(&mut payload);
    header[4..8].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    header[12..16].copy_from_slice(&crc32c::crc32c(&payload).to_le_bytes());
    let checksum = crc32c::crc32c(&header[..48]);
    header[48..].copy_from_slice(&checksum.to_le_bytes());
    fs::write(directory.join(SEGMENT), [header, payload].concat()).unwrap();
}

/// One block with details, in a capture that does not say how it ends.
fn store_unfinished(directory: &Path, block: &[RecordDetails]) {
    let writer = create(directory);
    for (record, details) in records(1, block.len()).into_iter().zip(block) {
        writer.bus().write_detailed(record, details).unwrap();
    }
    writer.bus().flush().unwrap();
}

#[test]
fn any_details_come_back_beside_their_records() {
    for (seed, count) in (0..).zip([1, 2, 9, 300, 300, 5000, BLOCK_RECORDS + 1]) {
        let folder = tempdir().unwrap();
        let writer = create(folder.path());
        let (mut written, mut expected) = (Vec::new(), Vec::new());
        for part in [2 * seed, 2 * seed + 1] {
            let plain = records(part, count / 2);
            writer.bus().write(&plain).unwrap();
            expected.extend(plain.iter().map(|_| RecordDetails::default()));
            written.extend(plain);
            for (record, details) in records(part + 50, count).into_iter().zip(details(part, count))
            {
                writer.bus().write_detailed(record, &details).unwrap();
                written.push(record);
                expected.push(details);
            }
            writer.bus().lose(seed % 2).unwrap();
        }
        writer.finish().unwrap();
        let capture = Capture::open(folder.path()).unwrap();
        assert!(Contents::of(&capture).plain_records() == written, "{seed}");
        assert!(read(&capture, Detail::ALL) == (expected, vec![]), "{seed}");
    }
}

#[test]
fn uses_find_their_records_however_the_blocks_are_cut() {
    let (folder, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(2));
    let writer = create(folder.path());
    for count in [10, BLOCK_RECORDS, 1, 900] {
        writer.bus().write(&records(1, count)).unwrap();
        writer.bus().flush().unwrap();
    }
    // The last eleven records get none.
    let uses = Vec::from_iter((0..BLOCK_RECORDS + 900).map(|_| random.u8(..=64)));
    [&uses[..3], &uses[3..]].into_iter().for_each(|part| writer.bus().write_uses(part).unwrap());
    writer.finish().unwrap();
    let stored = || {
        let (all, damage) = read(&Capture::open(folder.path()).unwrap(), &[Detail::BytesUsed]);
        (Vec::from_iter(all.iter().map(|it| it.bytes_used.unwrap_or(0))), damage.len())
    };
    assert!(stored() == ([&uses[..], &[0; 11]].concat(), 0));

    let path = folder.path().join("uses-000000.seg");
    let mut bytes = fs::read(&path).unwrap();
    bytes[HEADER + 5] ^= 1;
    fs::write(path, bytes).unwrap();
    let (damaged, warnings) = stored();
    assert!(damaged[..3] == [0; 3] && damaged[10..uses.len()] == uses[10..] && warnings == 1);
}

#[test]
fn absent_details_take_no_byte() {
    let (plain, empty) = (tempdir().unwrap(), tempdir().unwrap());
    let writer = create(plain.path());
    writer.bus().write(&records(1, 100)).unwrap();
    writer.finish().unwrap();
    store(empty.path(), &[&[RecordDetails::default(); 100]]);
    for entry in fs::read_dir(empty.path()).unwrap().map(Result::unwrap) {
        let other = fs::read(plain.path().join(entry.file_name())).unwrap();
        assert_eq!(fs::read(entry.path()).unwrap(), other);
    }
    assert!(!plain.path().join(SEGMENT).exists());
    assert!(!fs::read_to_string(plain.path().join("manifest.json")).unwrap().contains("detail"));
}

#[test]
fn the_manifest_lists_them_and_a_reader_takes_those_that_it_wants() {
    let folder = tempdir().unwrap();
    let late = RecordDetails { bytes_used: Some(8), ..on_cpu(2) };
    store(folder.path(), &[&[on_cpu(1)], &[RecordDetails::default()], &[late]]);
    let capture = Capture::open(folder.path()).unwrap();
    assert_eq!(capture.manifest().details, [Detail::Cpu, Detail::BytesUsed]);
    assert_eq!(read(&capture, &[Detail::Cpu]).0, [on_cpu(1), RecordDetails::default(), on_cpu(2)]);
}

#[test]
fn a_follower_finds_details_that_begin_later() {
    let folder = tempdir().unwrap();
    let writer = create(folder.path());
    let mut capture = Capture::open(folder.path()).unwrap();
    writer.bus().write_detailed(records(1, 1)[0], &on_cpu(3)).unwrap();
    writer.bus().flush().unwrap();
    assert!(capture.refresh().unwrap());
    assert_eq!(read(&capture, Detail::ALL), (vec![on_cpu(3)], vec![]));
    assert_eq!(capture.manifest().details, [Detail::Cpu]);
}

#[test]
fn a_column_of_a_later_release_is_skipped() {
    let folder = tempdir().unwrap();
    store_unfinished(folder.path(), &[on_cpu(3)]);
    rewrite(folder.path(), |payload| {
        assert_eq!(payload, &[0, 0, 0, 0, 0, 1, 0, 0, 0, 3]);
        payload.splice(..0, [200, 0, 0, 0, 0, 2, 0, 0, 0, 0xff, 0xff]);
        let strange_kind = [4, 0, 0, 0, 0, 1, 0, 0, 0, 99];
        payload.extend(strange_kind);
    });
    for name in ["manifest.json", "manifest.copy"] {
        let text = fs::read_to_string(folder.path().join(name)).unwrap();
        let rest = text[text.find('\n').unwrap()..].replace("\"cpu\"", "\"colour\", \"cpu\"");
        let text = format!("{{ \"crc32c\": {},{rest}", crc32c::crc32c(rest.as_bytes()));
        fs::write(folder.path().join(name), text).unwrap();
    }
    let capture = Capture::open(folder.path()).unwrap();
    assert_eq!(capture.manifest().details, [Detail::Cpu]);
    assert_eq!(read(&capture, Detail::ALL), (vec![on_cpu(3)], vec![]));
}

#[test]
fn damaged_details_are_counted_and_cost_no_record() {
    let folder = tempdir().unwrap();
    store(folder.path(), &[&[on_cpu(1); 2], &[on_cpu(2)]]);
    let (path, unknown) = (folder.path().join(SEGMENT), RecordDetails::default());
    let check = |expected: [RecordDetails; 3], count| {
        let capture = Capture::open(folder.path()).unwrap();
        let (found, damage) = read(&capture, Detail::ALL);
        assert_eq!(found, expected);
        let costs: Vec<_> = damage.iter().map(|damage| (damage.stream, damage.count)).collect();
        assert_eq!(costs, [(Some(Stream::Details), count)]);
        let contents = Contents::of(&capture);
        assert_eq!((contents.records.len(), contents.lost_records), (3, 0));
    };
    let mut bytes = fs::read(&path).unwrap();
    bytes[HEADER + 9] ^= 1;
    fs::write(&path, bytes).unwrap();
    check([unknown, unknown, on_cpu(2)], 2);
    fs::remove_file(&path).unwrap();
    check([unknown; 3], 3);
}

#[test]
fn any_payload_gives_whole_columns_or_damage() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(7), 0);
    let folder = tempdir().unwrap();
    store_unfinished(folder.path(), &details(3, 12));
    let original = fs::read(folder.path().join(SEGMENT)).unwrap();
    for _ in 0..300 {
        fs::write(folder.path().join(SEGMENT), &original).unwrap();
        rewrite(folder.path(), |payload| {
            let at = random.usize(..payload.len());
            if random.bool() { payload[at] = random.u8(..) } else { payload.truncate(at) }
        });
        let (found, damage) = read(&Capture::open(folder.path()).unwrap(), Detail::ALL);
        assert!(damage.is_empty() || found == [RecordDetails::default(); 12]);
        refused += damage.len();
    }
    assert!((100..300).contains(&refused), "{refused}");
}
