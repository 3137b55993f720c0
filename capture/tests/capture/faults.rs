//! After any one fault, what is read is what was written, and the rest is named and counted.

use std::fs;
use std::path::{Path, PathBuf};

use hmtt_capture::Capture;
use hmtt_protocol::BusRecord;
use tempfile::{TempDir, tempdir};

use crate::contents::Contents;
use crate::storing::{create, records, tag};

const BLOCK: usize = 40;
const CARD_LOSS: u64 = 7;

struct Written {
    folder: TempDir,
    records: Vec<BusRecord>,
}

impl Written {
    fn new(blocks: usize, block: usize, finished: bool) -> Self {
        let (folder, records) = (tempdir().unwrap(), records(1, blocks * block));
        let writer = create(folder.path());
        writer.bus().lose(CARD_LOSS).unwrap();
        for (number, records) in records.chunks(block).enumerate() {
            writer.bus().write(records).unwrap();
            writer.bus().flush().unwrap();
            let tags: Vec<_> = (number * block..).take(block).map(|n| tag(n as u64)).collect();
            writer.events().write(&tags).unwrap();
            writer.events().flush().unwrap();
        }
        if finished {
            writer.finish().unwrap();
        }
        Self { folder, records }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Reads the capture with one file spoilt, and checks that nothing in it is wrong.
    fn read_with(&self, file: &Path, spoil: impl FnOnce(&mut Vec<u8>)) -> Contents {
        let whole = fs::read(file).unwrap();
        let mut spoilt = whole.clone();
        spoil(&mut spoilt);
        replace(file, &spoilt);
        let contents = self.read();
        replace(file, &whole);
        contents
    }

    fn read(&self) -> Contents {
        let contents = Contents::of(&Capture::open(self.folder.path()).unwrap());
        assert!(contents.records.iter().all(|&(n, record)| self.records[n as usize] == record));
        assert!(contents.events.iter().all(|(n, event)| *event == tag(*n)));
        contents
    }

    /// Returns how much is gone.
    fn assert_accounted(&self, contents: &Contents, file: &Path) -> u64 {
        let total = self.records.len() as u64;
        assert_eq!(contents.records.len() as u64 + contents.lost_records, total + CARD_LOSS);
        assert_eq!(contents.events.len() as u64 + contents.lost_events, total);
        assert!(contents.damage.iter().any(|d| d.path == file), "{file:?}: {:?}", contents.damage);
        let gone = contents.lost_records - CARD_LOSS + contents.lost_events;
        assert_eq!(contents.damage.iter().map(|damage| damage.count).sum::<u64>(), gone);
        gone
    }
}

/// Overwriting a file would make some file systems wait for the disk.
pub fn replace(file: &Path, bytes: &[u8]) {
    fs::remove_file(file).and_then(|()| fs::write(file, bytes)).unwrap();
}

#[test]
fn a_flipped_bit_anywhere_costs_at_most_one_block() {
    let (written, mut random) = (Written::new(6, BLOCK, true), fastrand::Rng::with_seed(2));
    for name in ["bus-000000.seg", "events-000000.seg", "manifest.json", "manifest.copy"] {
        let file = written.path(name);
        for at in (0..fs::metadata(&file).unwrap().len() as usize).step_by(3) {
            let contents = written.read_with(&file, |bytes| bytes[at] ^= 1 << random.u8(..8));
            assert!(written.assert_accounted(&contents, &file) <= BLOCK as u64, "{name} {at}");
        }
    }
}

#[test]
fn a_segment_cut_anywhere_keeps_its_whole_blocks() {
    let written = Written::new(6, BLOCK, true);
    for name in ["bus-000000.seg", "events-000000.seg"] {
        let (file, mut before) = (written.path(name), u64::MAX);
        for length in (0..fs::metadata(&file).unwrap().len() as usize).step_by(5) {
            let contents = written.read_with(&file, |bytes| bytes.truncate(length));
            let gone = written.assert_accounted(&contents, &file);
            assert!(gone <= before, "{name} {length}");
            before = gone;
        }
        assert_eq!(before, 0);
    }
}

#[test]
fn a_stretch_of_zeros_costs_only_the_blocks_that_it_touches() {
    let (written, mut random) = (Written::new(30, BLOCK, true), fastrand::Rng::with_seed(3));
    let file = written.path("bus-000000.seg");
    for _ in 0..200 {
        let contents = written.read_with(&file, |bytes| {
            let start = random.usize(..bytes.len() - 512);
            bytes[start..start + 512].fill(0);
        });
        assert!(written.assert_accounted(&contents, &file) <= 3 * BLOCK as u64);
    }
}

#[test]
fn a_missing_segment_is_counted_and_the_others_are_read() {
    let written = Written::new(2 * 8192 + 5, 1, true);
    for (name, held) in
        [("bus-000000.seg", 8192), ("bus-000001.seg", 8192), ("events-000002.seg", 5)]
    {
        let (file, away) = (written.path(name), written.path("away"));
        fs::rename(&file, &away).unwrap();
        assert_eq!(written.assert_accounted(&written.read(), &file), held);
        fs::rename(&away, &file).unwrap();
    }
}

#[test]
fn a_writer_that_dies_at_any_byte_leaves_an_unfinished_capture_of_whole_blocks() {
    let written = Written::new(6, BLOCK, false);
    assert!(!Capture::open(written.folder.path()).unwrap().manifest().finished);
    let (file, mut kept) = (written.path("bus-000000.seg"), 0);
    for length in 0..=fs::metadata(&file).unwrap().len() as usize {
        let contents = written.read_with(&file, |bytes| bytes.truncate(length));
        let ends_a_block = length == 0 || contents.records.len() == kept + BLOCK;
        assert_eq!(contents.damage.is_empty(), ends_a_block, "{length}");
        kept = contents.records.len();
    }
    assert_eq!(kept, 6 * BLOCK);
}
