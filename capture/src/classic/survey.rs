//! The two passes over a chunk of a trace: one finds what interrupts the accesses, one decodes them.

use hmtt_protocol::packed::Packed;
use hmtt_protocol::{BusRecord, Cycles};

use super::layout::Layout;
use super::loops::{self, Progress, Raw, Sequence, Window};
use super::place::Place;
use super::tag::{Tag, WINDOW_SIZE};

pub(super) enum Finding {
    Tag(Tag),
    /// The sequence number jumps by this much, just before this record of the chunk.
    Break {
        lost: u8,
        record: usize,
    },
}

/// What a chunk holds. Places count from its start.
#[derive(Default)]
pub(super) struct Survey {
    pub findings: Vec<(Place, Finding)>,
    pub end: Place,
    pub records: usize,
    /// The sequence numbers of its first and last records, unless they never advance.
    pub sequences: Option<[u8; 2]>,
}

pub(super) fn survey(chunk: &[Raw], layout: &Layout) -> Survey {
    let number = |raw: &Raw| Packed::from_bytes(*raw).sequence();
    let (Some(first), Some(last)) = (chunk.first().map(number), chunk.last().map(number)) else {
        return Survey::default();
    };
    let is_numbered = chunk.iter().any(|raw| number(raw) != first);
    let mut sequence = Sequence { first, step: is_numbered.into() };
    let (window, mut progress, mut findings) = (window(layout), Progress::default(), Vec::new());
    let place = |at: Progress| Place { access: at.accesses as u64, cycle: at.cycle };
    loop {
        loops::sum(chunk, window, sequence, &mut progress);
        let record = progress.records;
        let Some(packed) = chunk.get(record).copied().map(Packed::from_bytes) else { break };
        let lost = packed.sequence().wrapping_sub(sequence.at(record));
        if lost > 0 {
            findings.push((place(progress), Finding::Break { lost, record }));
            sequence.first = sequence.first.wrapping_add(lost);
        }
        match tag(packed, layout) {
            Some(tag) => {
                progress.pass_tag(packed);
                findings.push((place(progress), Finding::Tag(tag)));
            }
            None => progress.pass(packed),
        }
    }
    let sequences = is_numbered.then_some([first, last]);
    Survey { findings, end: place(progress), records: chunk.len(), sequences }
}

/// Replaces `records` with the accesses in `chunk`, which follows `cycle`.
pub(super) fn decode(chunk: &[Raw], cycle: u64, layout: &Layout, records: &mut Vec<BusRecord>) {
    let (window, mut progress) = (window(layout), Progress { cycle, ..Progress::default() });
    records.resize(chunk.len(), BusRecord::default());
    loop {
        loops::decode(chunk, window, layout.hole, &mut progress, records);
        let Some(packed) = chunk.get(progress.records).copied().map(Packed::from_bytes) else {
            break;
        };
        match tag(packed, layout) {
            Some(_) => progress.pass_tag(packed),
            None => progress.decode(packed, layout.hole, records),
        }
    }
    records.truncate(progress.accesses);
}

/// One range around both kinds of tags, which tells most records from them with one comparison.
fn window(layout: &Layout) -> Window {
    let dimm = |base| layout.hole.dimm(base).map_or(layout.hole.start, |address| address.0);
    let (kernel, user) = (dimm(layout.kernel_tags), dimm(layout.user_tags));
    Window { start: kernel.min(user), size: kernel.abs_diff(user) + WINDOW_SIZE }
}

fn tag(packed: Packed, layout: &Layout) -> Option<Tag> {
    Tag::of(packed.unpack(Cycles(0), layout.hole), layout).filter(|_| !packed.is_idle())
}
