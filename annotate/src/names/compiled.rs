//! The names of code that processes have compiled while they ran.

use hmtt_protocol::event::CompiledPiece;
use hmtt_protocol::{BusRecord, Cycles, Op, VirtAddr};
use rangemap::RangeMap;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::ids::{FileId, ProcessId};

/// A virtual machine tells of its code from another thread, so that may have run for a while by then.
/// A cycle is about a nanosecond.
const LONGEST_DELAY: u64 = 500_000_000;
/// An address that has had more names counts as having had several at any time.
const MOST_NAMES: usize = 32;

/// Its numbers count into the files' texts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct CodeName {
    pub symbol: u32,
    pub function: u32,
    pub source: Option<(u32, u32)>,
}

/// The names that an address has had, each with when it was told if that is known. Empty for too many.
type History = Vec<(Option<Cycles>, CodeName)>;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct CompiledCode {
    /// Stands for all of it.
    pub file: Option<FileId>,
    by_process: FxHashMap<ProcessId, RangeMap<u64, History>>,
    /// Those that tell of their code themselves, and better than a list of it does.
    timed: FxHashSet<ProcessId>,
}

impl CompiledCode {
    pub fn add(&mut self, process: ProcessId, piece: CompiledPiece, told: Option<Cycles>) {
        let CompiledPiece { vaddr, size, symbol, function, source } = piece;
        let range = vaddr.0..vaddr.0.saturating_add(size);
        self.timed.extend(told.map(|_| process));
        if range.is_empty() || told.is_none() && self.timed.contains(&process) {
            return;
        }
        let (all, name) =
            (self.by_process.entry(process).or_default(), CodeName { symbol, function, source });
        let longer = |history: &History| match history.last() {
            Some((_, last)) if *last == name => history.clone(),
            Some(_) if history.len() < MOST_NAMES => [history, &[(told, name)][..]].concat(),
            _ => History::new(),
        };
        let known = all.overlapping(&range).map(|(own, history)| {
            (own.start.max(range.start)..own.end.min(range.end), longer(history))
        });
        let known = Vec::from_iter(known);
        all.insert(range, vec![(told, name)]);
        all.extend(known);
    }

    /// Of the instruction that made `record`. `Some(None)` if several may have lain there.
    pub fn at(
        &self,
        process: ProcessId,
        address: VirtAddr,
        record: BusRecord,
    ) -> Option<Option<CodeName>> {
        let history = self.by_process.get(&process)?.get(&address.0)?;
        let told_by = |cycle: u64| {
            history.iter().rposition(|(told, _)| told.is_none_or(|it| it.0 <= cycle)).unwrap_or(0)
        };
        let now = record.cycle.0;
        // A write-back may be of any earlier store.
        let is_dated = record.op() == Op::Read && history.iter().all(|(told, _)| told.is_some());
        let (first, last) =
            (if is_dated { told_by(now) } else { 0 }, told_by(now.saturating_add(LONGEST_DELAY)));
        Some(history.get(first).filter(|_| first == last).map(|(_, name)| *name))
    }
}

#[cfg(test)]
mod tests {
    use hmtt_protocol::PhysAddr;

    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn names(pieces: &[(u64, u64, Option<u64>)], asked: &[(u64, u64, Op)]) -> Vec<String> {
        let (mut code, process) = (CompiledCode::default(), ProcessId::from_index(0));
        for (&(start, size, told), symbol) in pieces.iter().zip(0..) {
            let piece =
                CompiledPiece { vaddr: VirtAddr(start), size, symbol, function: 0, source: None };
            code.add(process, piece, told.map(|seconds| Cycles(seconds * SECOND)));
        }
        let name = |&(address, cycle, op)| {
            let record = BusRecord::new(Cycles(cycle), PhysAddr(0), op);
            match code.at(process, VirtAddr(address), record) {
                Some(Some(name)) => name.symbol.to_string(),
                Some(None) => "several".into(),
                None => "none".into(),
            }
        };
        asked.iter().map(name).collect()
    }

    #[test]
    fn an_address_that_is_used_again_has_a_name_only_where_the_time_tells() {
        let (read, write) = (Op::Read, Op::Write);
        let timed = [(0, 100, Some(1)), (50, 100, Some(5)), (0, 1000, None)];
        let asked = [(60, 0, read), (60, 5 * SECOND - 1, read), (60, 5 * SECOND, read)];
        assert_eq!(names(&timed, &asked), ["0", "several", "1"]);
        let asked = [(60, SECOND, write), (60, 9 * SECOND, write), (49, 9 * SECOND, write)];
        assert_eq!(names(&timed, &asked), ["0", "several", "0"]);
        assert_eq!(names(&timed, &[(150, 0, read)]), ["none"]);

        let asked = [(49, 0, read), (50, 0, read), (100, 0, read)];
        assert_eq!(names(&[(0, 100, None), (50, 100, None)], &asked), ["0", "several", "1"]);
        assert_eq!(names(&[(0, 60, Some(1)); 99], &asked), ["several", "several", "none"]);
    }
}
