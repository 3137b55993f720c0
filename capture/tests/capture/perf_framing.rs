//! Why the importer frames `perf.data` itself: files that it reads and `linux-perf-data` does not.
//! If a new version of that crate fails these tests, it can take the job over.

use std::io::Cursor;
use std::panic::catch_unwind;

use hmtt_capture::Capture;
use linux_perf_data::linux_perf_event_reader::RecordType;
use linux_perf_data::{PerfFileReader, PerfFileRecord};
use tempfile::tempdir;

use crate::contents::Contents;
use crate::perf_file::{L3_LOAD, MEM, PerfFile};

const SAMPLES: usize = 5;
/// Places in the file's header.
const DATA_SIZE: usize = 48;
const FEATURES: usize = 72;

fn whole_file() -> Vec<u8> {
    let mut file = PerfFile::new(MEM, false);
    for time in 0..SAMPLES as u64 {
        file.sample(1000 + time, 10, [0x1000, 0], L3_LOAD, 1);
    }
    file.with_sections()
}

fn our_samples(bytes: &[u8]) -> usize {
    let folder = tempdir().unwrap();
    let path = folder.path().join("perf.data");
    std::fs::write(&path, bytes).unwrap();
    Contents::of(&Capture::open(path).unwrap()).records.len()
}

/// Those before its first error.
fn their_samples(bytes: &[u8]) -> usize {
    let mut reader = PerfFileReader::parse_file(Cursor::new(bytes)).unwrap();
    let mut samples = 0;
    while let Ok(Some(record)) = reader.record_iter.next_record(&mut reader.perf_file) {
        if let PerfFileRecord::EventRecord { record, .. } = record {
            samples += usize::from(record.record_type == RecordType::SAMPLE);
        }
    }
    samples
}

#[test]
fn both_read_a_whole_file() {
    let bytes = whole_file();
    assert_eq!((our_samples(&bytes), their_samples(&bytes)), (SAMPLES, SAMPLES));
}

/// perf fills in the size of the data as it ends.
#[test]
fn the_crate_finds_no_sample_if_perf_was_killed() {
    let mut bytes = whole_file();
    bytes[DATA_SIZE..][..8].fill(0);
    assert_eq!((our_samples(&bytes), their_samples(&bytes)), (SAMPLES, 0));
}

#[test]
fn the_crate_drops_whole_samples_before_a_cut() {
    let mut bytes = whole_file();
    bytes.pop();
    assert_eq!((our_samples(&bytes), their_samples(&bytes)), (SAMPLES - 1, 0));
}

/// This size makes it panic. One that is merely larger than memory would abort the process.
#[test]
fn the_crate_allocates_whatever_size_a_damaged_section_claims() {
    let mut bytes = whole_file();
    let hostname = 3;
    bytes[FEATURES] = 1 << hostname;
    bytes.extend([0, 1_u64 << 63].map(u64::to_le_bytes).as_flattened());
    assert_eq!(our_samples(&bytes), SAMPLES);
    assert!(catch_unwind(|| PerfFileReader::parse_file(Cursor::new(&bytes)).is_ok()).is_err());
}
