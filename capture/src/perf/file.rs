//! Opens `perf.data` in either of its two forms: a file with sections, or what went to a pipe.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;

use linux_perf_data::{PerfFile, PerfFileReader, PerfRecordIter};
use zerocopy::little_endian::U64;
use zerocopy::{FromZeros, IntoBytes};

use crate::error::At;
use crate::{Error, Result};

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const PIPE_HEADER_SIZE: u64 = 16;

pub(crate) fn is_perf_data(path: &Path) -> bool {
    path.is_file() && File::open(path).and_then(|file| words(&file, 0)).is_ok_and(|[m]| m == MAGIC)
}

pub(super) fn open(path: &Path) -> Result<(PerfFile, PerfRecordIter<BufReader<File>>)> {
    let file = File::open(path).at(path)?;
    let [_, header_size] = words(&file, 0).map_err(|cause| damaged(path, &cause))?;
    let reader = if header_size == PIPE_HEADER_SIZE {
        PerfFileReader::parse_pipe(BufReader::new(file))
    } else {
        check_sections(&file).map_err(|cause| damaged(path, &cause))?;
        PerfFileReader::parse_file(BufReader::new(file))
    };
    let reader = reader.map_err(|cause| damaged(path, &cause))?;
    Ok((reader.perf_file, reader.record_iter))
}

pub(super) fn damaged(path: &Path, cause: &dyn std::fmt::Display) -> Error {
    Error::invalid(path, format!("is damaged, or perf did not finish it ({cause})"))
}

/// The parser allocates what a section claims before it reads it.
fn check_sections(file: &File) -> io::Result<()> {
    let length = file.metadata()?.len();
    let end = |[offset, size]: [u64; 2]| {
        let end = offset.checked_add(size).filter(|&end| end <= length);
        end.ok_or_else(|| io::Error::other("a section lies past its end"))
    };
    let [attributes, data, types] = [24, 40, 56].map(|at| words(file, at).and_then(end));
    let (table, _) = (data?, (attributes?, types?));
    let features: u32 = words::<4>(file, 72)?.iter().map(|bits| bits.count_ones()).sum();
    (0..u64::from(features)).try_for_each(|n| words(file, table + 16 * n).and_then(end).map(drop))
}

fn words<const N: usize>(file: &File, offset: u64) -> io::Result<[u64; N]> {
    let mut words = [U64::new_zeroed(); N];
    file.read_exact_at(words.as_mut_bytes(), offset)?;
    Ok(words.map(U64::get))
}
