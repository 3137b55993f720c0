//! Guests that were saved once booted and with their hooks loaded, so that later runs start in a fraction of a second.
//!
//! The file is a row of pieces, each an offset, a length and that many bytes. They are memory, then
//! the kernel's symbols, and last QEMU's state. A CRC-32C of all that follows them.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crc32c::{Crc32cReader, Crc32cWriter};
use hmtt_protocol::PAGE_SIZE;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use crate::Machine;
use crate::error::{Result, in_cache};
use crate::host::{cache_folder, memory_file, version_of};
use crate::initramfs::Initramfs;
use crate::qemu::Version;

/// Each takes about 200 MB.
const KEPT: usize = 8;
const SYMBOLS_OFFSET: u64 = u64::MAX - 1;
const STATE_OFFSET: u64 = u64::MAX;
const MAX_PIECE: u64 = 256 << 10;

/// All of a guest but its memory.
#[derive(PartialEq)]
pub(crate) struct Rest {
    pub symbols: Vec<u8>,
    pub state: Vec<u8>,
}

/// Named after all that went into the guest, so a stale one is never found.
pub(crate) fn path(machine: &Machine, qemu: &Version, initramfs: &Initramfs) -> Result<PathBuf> {
    let image = version_of(&machine.kernel.image)?;
    let recipe = format!("{} {:?} {image}", qemu.text, machine.hardware(qemu));
    let hash = Sha256::new_with_prefix(recipe).chain_update(initramfs.version()?).finalize();
    Ok(cache_folder("guests")?.join(&format!("{hash:x}")[..24]))
}

/// A file, so that the file service can reach it too. Only pages that are touched take room.
pub(crate) fn empty_memory(machine: &Machine) -> Result<File> {
    let memory = memory_file()?;
    memory.set_len(machine.memory)?;
    Ok(memory)
}

pub(crate) fn write(file: &File, memory: &File, rest: &Rest) -> io::Result<()> {
    let mut output = Crc32cWriter::new(BufWriter::new(file));
    let mut piece = |offset: u64, bytes: &[u8]| {
        output.write_all([offset, bytes.len() as u64].as_bytes())?;
        output.write_all(bytes)
    };
    let (mut buffer, mut offset) = (vec![0; MAX_PIECE as usize], 0);
    loop {
        offset = match seek(memory, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            found => found?,
        };
        let count = memory.read_at(&mut buffer, offset)?;
        let pages: Vec<&[u8]> = buffer[..count].chunks(PAGE_SIZE as usize).collect();
        let is_empty = |page: &[u8]| page == [0; PAGE_SIZE as usize];
        for run in pages.chunk_by(|one, next| is_empty(one) == is_empty(next)) {
            if !is_empty(run[0]) {
                piece(offset, &run.concat())?;
            }
            offset += run.len() as u64 * PAGE_SIZE;
        }
    }
    piece(SYMBOLS_OFFSET, &rest.symbols)?;
    piece(STATE_OFFSET, &rest.state)?;
    let checksum = output.crc32c();
    output.write_all(checksum.as_bytes())?;
    output.flush()
}

/// Fills `memory`.
pub(crate) fn read(file: File, memory: &File) -> io::Result<Rest> {
    let damaged = || io::Error::other("it is damaged");
    let _ = file.set_modified(SystemTime::now());
    let (mut input, mut bytes, mut symbols) = (Crc32cReader::new(file), Vec::new(), Vec::new());
    let size = memory.metadata()?.len();
    loop {
        let mut head = [0u64; 2];
        input.read_exact(head.as_mut_bytes()).map_err(|_| damaged())?;
        let [offset, length] = head;
        bytes.clear();
        (&mut input).take(length).read_to_end(&mut bytes)?;
        match offset {
            STATE_OFFSET => break,
            SYMBOLS_OFFSET => symbols = std::mem::take(&mut bytes),
            _ if offset.saturating_add(length) > size => return Err(damaged()),
            _ => memory.write_all_at(&bytes, offset)?,
        }
    }
    let (checksum, mut stored) = (input.crc32c(), 0u32);
    input.read_exact(stored.as_mut_bytes()).map_err(|_| damaged())?;
    if stored == checksum { Ok(Rest { symbols, state: bytes }) } else { Err(damaged()) }
}

/// Removes the guests that have gone unused for longest.
pub(crate) fn make_room(folder: &Path) -> Result<()> {
    let mut guests: Vec<_> = fs::read_dir(folder).map_err(in_cache(folder))?.flatten().collect();
    guests.sort_by_cached_key(|guest| Reverse(guest.metadata().and_then(|m| m.modified()).ok()));
    let mut unused = guests.iter().skip(KEPT).map(fs::DirEntry::path);
    unused.try_for_each(|guest| fs::remove_file(&guest).map_err(in_cache(guest)))
}

#[cfg(test)]
mod tests {
    use std::io::Seek;

    use proptest::prelude::*;

    use super::*;

    fn file_of(bytes: &[u8], size: u64) -> File {
        let file = memory_file().unwrap();
        file.set_len(size).unwrap();
        file.write_all_at(bytes, 0).unwrap();
        file
    }

    fn bytes_of(mut file: &File) -> Vec<u8> {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        bytes
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 40,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_guest_comes_back_whole_or_not_at_all(
            stores in prop::collection::vec((0..1u64 << 20, 0..3u8), 0..300),
            spot: prop::sample::Index,
        ) {
            let (memory, saved) = (file_of(&[], 1 << 20), file_of(&[], 0));
            stores.iter().for_each(|&(at, byte)| memory.write_all_at(&[byte], at).unwrap());
            let rest = Rest { symbols: b"symbols".into(), state: b"state".into() };
            write(&saved, &memory, &rest).unwrap();
            let restored = |saved: &[u8]| {
                let memory = file_of(&[], 1 << 20);
                read(file_of(saved, 0), &memory).ok().map(|state| (state, bytes_of(&memory)))
            };
            let mut saved = bytes_of(&saved);
            assert!(restored(&saved) == Some((rest, bytes_of(&memory))));
            let spot = spot.index(saved.len());
            assert!(restored(&saved[..spot]).is_none());
            saved[spot] ^= 4;
            assert!(restored(&saved).is_none());
        }
    }
}
