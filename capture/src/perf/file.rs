//! Reads `perf.data` in either of its two forms: a file with sections, or what went to a pipe.
//!
//! No length in the file is trusted with an allocation, and a file without its end keeps the records
//! that it has. `tests/capture/perf_framing.rs` shows that `linux-perf-data` does neither.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use hmtt_protocol::event::Session;
use rustc_hash::FxHashMap;
use zerocopy::little_endian::U64;
use zerocopy::{FromZeros, IntoBytes};

use super::build_ids;
use super::fields::Fields;
use super::format::{Formats, MAX_EVENTS, MAX_IDS, too_many};
use super::frames::{Frames, Header, cut_short};
use super::order::Order;
use super::record::Record;
use crate::signature::PERF_MAGIC;

const PIPE_HEADER_SIZE: u64 = 16;
/// An offset and a size.
const SECTION_SIZE: u64 = 16;
/// More than is read of any event's attributes, or of any feature but the build ids.
const MAX_PART: u64 = 512;
const MAX_BUILD_IDS: u64 = 4 << 20;

const ATTRIBUTES: u32 = 64;
const FINISHED_ROUND: u32 = 68;
const AUXTRACE_INFO: u32 = 70;
const FEATURE: u32 = 80;

/// The first field of `AUXTRACE_INFO` names the hardware.
const ARM_SPE: u32 = 4;

const BUILD_IDS: u64 = 2;
const HOSTNAME: u64 = 3;
const OS_RELEASE: u64 = 4;
const CPU_COUNTS: u64 = 7;
const CLOCK_DATA: u64 = 29;

pub(super) struct PerfFile {
    pub formats: Formats,
    pub session: Session,
    pub build_ids: FxHashMap<String, Vec<u8>>,
    /// Why the file's end could not be read.
    pub damage: Option<io::Error>,
    /// Whether Arm's profiling extension took samples, which lie in data that is passed over.
    pub has_arm_spe: bool,
    frames: Frames,
    body: Vec<u8>,
    order: Order,
    has_ended: bool,
}

impl PerfFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        if words(&file, 0)? != [PERF_MAGIC] {
            return Err(io::Error::other("it is from a big-endian machine"));
        }
        let mut session = Session { tier: "perf".into(), ..Session::default() };
        let (mut formats, mut build_ids) = Default::default();
        let [start, size] = match words(&file, 8)? {
            [PIPE_HEADER_SIZE] => [PIPE_HEADER_SIZE, 0],
            _ => read_sections(&file, &mut formats, &mut session, &mut build_ids)?,
        };
        file.seek(SeekFrom::Start(start))?;
        // perf fills the size in last, so a file that it did not finish is read to its end.
        let frames = Frames::new(file.take(if size == 0 { u64::MAX } else { size }))?;
        let mut opened = Self {
            formats,
            session,
            build_ids,
            damage: None,
            has_arm_spe: false,
            frames,
            body: Vec::new(),
            order: Order::default(),
            has_ended: false,
        };
        // In a pipe, what the sections would say comes before the first of the kernel's records.
        while opened.order.is_empty() && !opened.has_ended {
            opened.read_record();
        }
        Ok(opened)
    }

    /// In order of time.
    pub fn next(&mut self) -> Option<Record> {
        loop {
            match self.order.pop(self.has_ended) {
                None if !self.has_ended => self.read_record(),
                record => return record,
            }
        }
    }

    fn read_record(&mut self) {
        let header = self.frames.next(&mut self.body);
        let taken = header.and_then(|header| header.map(|header| self.take(header)).transpose());
        self.has_ended = !matches!(taken, Ok(Some(())));
        self.damage = taken.err();
    }

    fn take(&mut self, header: Header) -> io::Result<()> {
        let mut fields = Fields(&self.body);
        match header.kind {
            ATTRIBUTES => {
                let size = (fields.word().unwrap_or(0) >> 32) as usize;
                let (attributes, ids) = self.body.split_at(size.min(self.body.len()));
                self.formats.add(attributes, ids)?;
            }
            FEATURE => _ = fields.word().and_then(|id| learn(&mut self.session, id, fields)),
            AUXTRACE_INFO => self.has_arm_spe |= fields.half() == Some(ARM_SPE),
            FINISHED_ROUND => self.order.end_round(),
            _ => {
                if let Some((time, record)) = Record::parse(header, fields, &self.formats) {
                    self.order.push(time, record, self.body.len());
                }
            }
        }
        Ok(())
    }
}

/// Returns the section that holds the records.
fn read_sections(
    file: &File,
    formats: &mut Formats,
    session: &mut Session,
    ids: &mut FxHashMap<String, Vec<u8>>,
) -> io::Result<[u64; 2]> {
    let [entry_size, entries, entries_size, data, data_size, _, _, features] = words(file, 16)?;
    let attributes_size = entry_size.checked_sub(SECTION_SIZE);
    let attributes_size =
        attributes_size.ok_or_else(|| io::Error::other("its events are empty"))?;
    if entries_size / entry_size > MAX_EVENTS {
        return Err(too_many());
    }
    let mut all_ids = 0_u64;
    for number in 0..entries_size / entry_size {
        let entry = entries.saturating_add(number * entry_size);
        let ids @ [_, size] = words(file, entry.saturating_add(attributes_size))?;
        all_ids = all_ids.saturating_add(size / 8);
        if all_ids > MAX_IDS {
            return Err(too_many());
        }
        formats.add(&part(file, [entry, attributes_size.min(MAX_PART)])?, &part(file, ids)?)?;
    }
    // The features only describe the machine, so a file that has lost them is read without.
    let table = data.saturating_add(data_size);
    let present = (0..64).filter(|id| data_size > 0 && features >> id & 1 == 1);
    for (place, id) in (0..).zip(present) {
        let section = words(file, table.saturating_add(place * SECTION_SIZE));
        let most = if id == BUILD_IDS { MAX_BUILD_IDS } else { MAX_PART };
        match section.and_then(|[at, size]| part(file, [at, size.min(most)])) {
            Ok(bytes) if id == BUILD_IDS => *ids = build_ids::parse(&bytes),
            Ok(bytes) => _ = learn(session, id, Fields(&bytes)),
            Err(_) => {}
        }
    }
    Ok([data, data_size])
}

fn learn(session: &mut Session, feature: u64, mut fields: Fields) -> Option<()> {
    match feature {
        HOSTNAME => session.host = fields.half().map(|_| fields.text())?,
        OS_RELEASE => session.kernel = fields.half().map(|_| fields.text())?,
        // Those that are there, and those that are online.
        CPU_COUNTS => session.cpus = fields.half().and(fields.half())?.try_into().ok()?,
        CLOCK_DATA => {
            session.unix_offset_ns = fields.word_at(1)?.wrapping_sub(fields.word_at(2)?) as i64;
        }
        _ => {}
    }
    Some(())
}

fn part(file: &File, [offset, size]: [u64; 2]) -> io::Result<Vec<u8>> {
    if offset.saturating_add(size) > file.metadata()?.len() {
        return Err(cut_short(io::ErrorKind::UnexpectedEof.into()));
    }
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, offset).map(|()| bytes)
}

fn words<const N: usize>(file: &File, offset: u64) -> io::Result<[u64; N]> {
    let mut words = [U64::new_zeroed(); N];
    file.read_exact_at(words.as_mut_bytes(), offset).map_err(cut_short)?;
    Ok(words.map(U64::get))
}
