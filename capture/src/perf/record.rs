//! The kernel's records that matter here, as `perf_event.h` lays them out.

use std::ops::Range;

use hmtt_protocol::event::Mapping;

use super::fields::Fields;
use super::format::Formats;
use super::frames::Header;
use super::sample::Sample;

const MMAP: u32 = 1;
const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;
const LOST_SAMPLES: u32 = 13;

/// This bit of `misc` marks the name that `exec` gave, and a mapping of data.
const EXEC_OR_DATA: u16 = 1 << 13;
/// With this one, a mapping has its file's build id in place of device and inode.
const HAS_BUILD_ID: u16 = 1 << 14;
/// With this one, the samples were not lost: the BPF program of `--filter` has left them out.
const FILTERED: u16 = 1 << 15;
const PROT_WRITE: u32 = 2;
const PROT_EXEC: u32 = 4;
const MAP_SHARED: u32 = 1;

pub(super) enum Record {
    Sample(Sample),
    Task(Task),
    Lost(u64),
    /// perf reports losses as they happen, and their total again at the end.
    LostInAll(u64),
    Filtered(u64),
    Unreadable,
}

pub(super) enum Task {
    Name { pid: u32, tid: u32, name: String, is_exec: bool },
    Fork { pid: u32, parent: u32, tid: u32, parent_tid: u32 },
    Exit { pid: u32 },
    Map { pid: u32, addresses: Range<u64>, mapping: Mapping },
}

impl Record {
    /// With its time, if it has one. `None` for a kind that does not matter.
    pub fn parse(
        header: Header,
        mut fields: Fields,
        formats: &Formats,
    ) -> Option<(Option<u64>, Self)> {
        let format = formats.of(fields, header.kind == SAMPLE)?;
        let mut time = format.trailing_time(fields);
        let record = match header.kind {
            SAMPLE => {
                let sample = Sample::parse(fields, header.misc, format);
                time = sample.as_ref().map(|sample| sample.time);
                sample.map(Self::Sample)
            }
            LOST => fields.word_at(1).map(Self::Lost),
            LOST_SAMPLES if header.misc & FILTERED != 0 => fields.word().map(Self::Filtered),
            LOST_SAMPLES => fields.word().map(Self::LostInAll),
            MMAP | MMAP2 | COMM | FORK | EXIT => task(header, fields).map(Self::Task),
            _ => return None,
        };
        Some((time, record.unwrap_or(Self::Unreadable)))
    }
}

fn task(header: Header, mut fields: Fields) -> Option<Task> {
    let (pid, second) = (fields.half()?, fields.half()?);
    let is_flagged = header.misc & EXEC_OR_DATA != 0;
    Some(match header.kind {
        COMM => Task::Name { pid, tid: second, name: fields.text(), is_exec: is_flagged },
        FORK => Task::Fork { pid, parent: second, tid: fields.half()?, parent_tid: fields.half()? },
        EXIT => Task::Exit { pid },
        _ => {
            let (start, length, file_offset) = (fields.word()?, fields.word()?, fields.word()?);
            let has_build_id = header.kind == MMAP2 && header.misc & HAS_BUILD_ID != 0;
            let build_id = build_id(fields).filter(|_| has_build_id);
            let (protection, flags) = if header.kind == MMAP2 {
                fields.skip(3, 8)?;
                (fields.half()?, fields.half()?)
            } else {
                (if is_flagged { 0 } else { PROT_EXEC }, 0)
            };
            let name = Some(fields.text()).filter(|name| name != "//anon");
            let mapping = Mapping {
                file_offset: if name.is_some() { file_offset } else { 0 },
                name: name.unwrap_or_else(|| "[anon]".into()),
                writable: protection & PROT_WRITE != 0,
                executable: protection & PROT_EXEC != 0,
                version: None,
                shared: flags & MAP_SHARED != 0,
                build_id,
            };
            Task::Map { pid, addresses: start..start.saturating_add(length), mapping }
        }
    })
}

/// A length, three unused bytes, and up to 20 bytes.
fn build_id(fields: Fields) -> Option<Vec<u8>> {
    let [length, _, _, _, bytes @ ..] = fields.0.first_chunk::<24>()?;
    bytes.get(..usize::from(*length)).filter(|id| !id.is_empty()).map(Vec::from)
}
