//! Turns what the plugin says of its records into a capture's details.

use std::collections::{HashSet, VecDeque};
use std::sync::mpsc::{self, Receiver, Sender};

use hmtt_capture::{AccessKind, DetailEncoder, RecordDetails};
use hmtt_protocol::{BusRecord, Op};
use hmtt_vm_abi::Origin;

pub(crate) struct DetailQueue {
    /// Of the write-backs that are pushed next. 0 if it is not known.
    pub stored_after: u64,
    waiting: VecDeque<(Op, Origin, u32, u64)>,
    delivered: u64,
    uses: Vec<u8>,
    told_uses: u64,
    codes: HashSet<u64>,
    /// Gets `codes` in the end.
    reader: Sender<HashSet<u64>>,
}

impl DetailQueue {
    /// Once it is dropped, the receiver gets each instruction that a stored record names.
    pub fn new() -> (Self, Receiver<HashSet<u64>>) {
        let (reader, codes_in_the_end) = mpsc::channel();
        let (waiting, delivered, uses, told_uses, codes) = Default::default();
        (
            Self { stored_after: 0, waiting, delivered, uses, told_uses, codes, reader },
            codes_in_the_end,
        )
    }

    #[inline]
    pub fn push(&mut self, record: BusRecord, origin: Origin, stall_ns: u32) {
        self.waiting.push_back((record.op(), origin, stall_ns, self.stored_after));
        self.delivered += 1;
    }

    /// They are for records that have been pushed, but for some padding after the last.
    pub fn push_uses(&mut self, uses: &[u8]) {
        let uses = &uses[..uses.len().min((self.delivered - self.told_uses) as usize)];
        self.told_uses += uses.len() as u64;
        self.uses.extend_from_slice(uses);
    }

    pub fn take(&mut self, count: usize, encoder: &mut DetailEncoder) {
        for (position, (op, origin, stall_ns, after)) in self.waiting.drain(..count).enumerate() {
            encoder.push(
                position,
                &RecordDetails {
                    stall: Some(stall_ns).filter(|ns| *ns > 0),
                    stored_after: (op == Op::Write && after > 0 && origin != Origin::DEVICE)
                        .then_some(after),
                    ..details(op, origin)
                },
            );
        }
        self.codes.extend(encoder.codes());
    }

    pub fn take_uses(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.uses)
    }
}

impl Drop for DetailQueue {
    fn drop(&mut self) {
        _ = self.reader.send(std::mem::take(&mut self.codes));
    }
}

#[inline(always)]
fn details(op: Op, origin: Origin) -> RecordDetails {
    let Some(cpu) = origin.cpu() else {
        let kind = (origin == Origin::DEVICE).then_some(AccessKind::Device);
        return RecordDetails { kind, ..RecordDetails::default() };
    };
    let kind = match op {
        Op::Write => AccessKind::WriteBack,
        Op::Read if origin.is_walk() => AccessKind::Walk,
        Op::Read if origin.is_prefetch() => AccessKind::Prefetch,
        Op::Read => AccessKind::Demand,
    };
    RecordDetails {
        cpu: Some(cpu),
        code: origin.code(),
        byte: origin.byte(),
        kind: Some(kind),
        ..RecordDetails::default()
    }
}
