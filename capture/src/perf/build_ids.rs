//! The build ids that perf has listed at the end of its file, for the files that samples lie in.

use rustc_hash::FxHashMap;

use super::fields::Fields;

/// With this bit of `misc`, the byte after the id's 20 says how many of them count.
const HAS_LENGTH: u16 = 1 << 15;
const LONGEST_ID: usize = 20;

/// By path. One that had several ids during the run has an empty one, which no file matches.
pub(super) fn parse(mut list: &[u8]) -> FxHashMap<String, Vec<u8>> {
    let mut ids = FxHashMap::<String, Vec<u8>>::default();
    while let Some((path, id)) = next(&mut list) {
        let known = ids.entry(path).or_insert(id.clone());
        if *known != id {
            known.clear();
        }
    }
    ids
}

/// A record's header, a process id, 24 bytes for the id, and the path.
fn next(list: &mut &[u8]) -> Option<(String, Vec<u8>)> {
    let &[.., misc_low, misc_high, size_low, size_high] = list.first_chunk::<8>()?;
    let record = list.split_off(..usize::from(u16::from_le_bytes([size_low, size_high])))?;
    let (id, path) = record.get(12..)?.split_first_chunk::<24>()?;
    let has_length = u16::from_le_bytes([misc_low, misc_high]) & HAS_LENGTH != 0;
    let length = if has_length { usize::from(id[LONGEST_ID]).min(LONGEST_ID) } else { LONGEST_ID };
    Some((Fields(path).text(), id[..length].into()))
}
