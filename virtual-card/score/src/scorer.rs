//! Compares each answer of the annotator with what really happened.

use std::path::Path;

use hmtt_annotate::{Access, Batch, Catalogue, Class, Needs, ProcessId, Source, Trace};
use hmtt_protocol::{Op, VirtAddr};
use hmtt_vm_abi::{Cause, Truth};
use rustc_hash::FxHashMap;

use crate::Error;
use crate::accuracy::{Accuracy, Verdict};
use crate::file::TruthFile;

/// How many wrong and unknown answers `HMTT_LOG=debug` shows.
const EXAMPLES: usize = 200;

/// `None` for a capture that was made without `--truth`.
pub fn score(capture: &Path, trace: &Trace) -> Result<Option<Accuracy>, Error> {
    let damaged = |cause| Error::Read(capture.into(), cause);
    let Some(mut file) = TruthFile::open(capture).map_err(damaged)? else { return Ok(None) };
    let mut scorer = Scorer::new(trace.catalogue());
    // A filter on the answers would hide the wrong ones.
    trace.visit(Needs::default(), |batch| {
        for access in batch.every_access() {
            match file.at(access.index).map_err(damaged)? {
                Some(truth) => scorer.check(batch, &access, truth),
                None => scorer.accuracy.without_truth += 1,
            }
        }
        Ok::<_, Error>(())
    })?;
    file.verify().map_err(damaged)?;
    if scorer.accuracy.without_truth > 0 {
        log::warn!("the truth in {} is cut short, so the score is partial", capture.display());
    }
    Ok(Some(scorer.accuracy))
}

struct Scorer {
    /// Each process as the truth names it: its pid, and how many had that pid before.
    names: Vec<(u32, u16)>,
    /// The pid of the daemon, which is no traced process.
    daemon: Option<u32>,
    accuracy: Accuracy,
    examples: usize,
}

impl Scorer {
    fn new(catalogue: &Catalogue) -> Self {
        let mut lives = FxHashMap::<u32, u16>::default();
        let names = catalogue.processes().iter().map(|process| {
            let count = lives.entry(process.pid).or_default();
            (process.pid, std::mem::replace(count, count.wrapping_add(1)))
        });
        let daemon = catalogue.processes().iter().find(|process| process.tracer);
        let (names, daemon) = (names.collect(), daemon.map(|process| process.pid));
        Self { names, daemon, accuracy: Accuracy::default(), examples: 0 }
    }

    fn check(&mut self, batch: &Batch, access: &Access, truth: Truth) {
        if let Some(verdict) = judge_source(access, truth) {
            self.accuracy.dma.add(verdict);
        }
        if truth.cause != Cause::User || Some(truth.pid) == self.daemon {
            return;
        }
        let verdict = self.judge_owner(batch, access, truth);
        let frame = batch.view.frame_use(access.paddr().frame(), access.cycle());
        match access.op() {
            Op::Read => self.accuracy.reads.add(frame, verdict),
            Op::Write => self.accuracy.writes.add(frame, verdict),
        }
        if matches!(verdict, Verdict::Wrong | Verdict::Unknown) && self.examples < EXAMPLES {
            self.examples += 1;
            let owner = access.process.map(|process| self.names[process.index()]);
            let (op, paddr, cycle) = (access.op(), access.paddr(), access.cycle());
            log::debug!(
                "{verdict:?}: {op:?} of {paddr} at {cycle} is {truth:?}, not {:?} {:?} {owner:?} {:?} {:?}",
                access.class,
                access.source,
                access.vaddr(),
                batch.candidates(access).collect::<Vec<_>>()
            );
        }
    }

    fn judge_owner(&self, batch: &Batch, access: &Access, truth: Truth) -> Verdict {
        let is_true = |process: ProcessId, vaddr: VirtAddr| {
            self.names[process.index()] == (truth.pid, truth.life) && vaddr == truth.vaddr
        };
        let mut candidates = batch.candidates(access);
        match (access.class, access.process.zip(access.vaddr())) {
            (Class::Unknown, _) => Verdict::Unknown,
            // Also where the process is sure, and only the address is not.
            _ if candidates.any(|it| is_true(it.process, it.vaddr)) => Verdict::Ambiguous,
            (Class::Attributed | Class::Tracer, Some((process, vaddr)))
                if is_true(process, vaddr) =>
            {
                Verdict::Right
            }
            _ => Verdict::Wrong,
        }
    }
}

/// `None` where neither the truth nor the answer speaks of a device.
fn judge_source(access: &Access, truth: Truth) -> Option<Verdict> {
    match (truth.cause == Cause::Device, access.source) {
        (true, Source::Dma) => Some(Verdict::Right),
        (true, Source::CpuOrDevice) => Some(Verdict::Ambiguous),
        (true, _) if access.class == Class::Unknown => Some(Verdict::Unknown),
        (true, _) | (false, Source::Dma) => Some(Verdict::Wrong),
        (false, _) => None,
    }
}
