//! Compares each answer of the annotator with what really happened.

use std::path::Path;

use hmtt_annotate::{Access, Actor, Batch, Catalogue, Class, FrameUse, Key, Needs, Trace};
use hmtt_protocol::Op;
use hmtt_vm_abi::Cause;
use rustc_hash::FxHashMap;

use crate::accuracy::{Accuracy, Traffic, Verdict};
use crate::facts::{Fact, Held, Legend};
use crate::file::TruthFile;
use crate::objects::ObjectJudge;
use crate::owners::OwnerJudge;
use crate::{Error, actors};

/// How many answers of each score and verdict `HMTT_LOG=debug` shows, before it shows only each 256th.
const EXAMPLES: u64 = 20;

/// `None` for a capture that was made without `--truth`.
pub fn score(capture: &Path, trace: &Trace) -> Result<Option<Accuracy>, Error> {
    if !TruthFile::exists(capture) {
        return Ok(None);
    }
    let damaged = |cause| Error::Read(capture.into(), cause);
    let legend =
        Legend::new(&TruthFile::open(capture).and_then(TruthFile::legend).map_err(damaged)?);
    let mut file = TruthFile::open(capture).map_err(damaged)?;
    let mut scorer = Scorer::new(trace.catalogue(), &legend);
    // A filter on the answers would hide the wrong ones.
    trace.visit(Needs { code: true, ..Needs::OBJECTS }, |batch| {
        for (position, access) in batch.every_access().enumerate() {
            match file.at(access.index).map_err(damaged)? {
                Some(words) => scorer.check(
                    batch,
                    position,
                    &access,
                    &legend.fact(words, batch.details(position).byte),
                ),
                None => scorer.accuracy.without_truth += 1,
            }
        }
        Ok::<_, Error>(())
    })?;
    if scorer.accuracy.without_truth > 0 {
        log::warn!("the truth in {} is cut short, so the score is partial", capture.display());
    }
    Ok(Some(scorer.finish()))
}

struct Scorer<'a> {
    owners: OwnerJudge,
    objects: ObjectJudge<'a>,
    accuracy: Accuracy,
    /// Of all ambiguous answers.
    candidates: u64,
    actors: Vec<Actor>,
    examples: FxHashMap<(&'static str, Verdict), u64>,
}

impl<'a> Scorer<'a> {
    fn new(catalogue: &'a Catalogue, legend: &Legend) -> Self {
        let (owners, objects) = (OwnerJudge::new(catalogue), ObjectJudge::new(catalogue, legend));
        let (accuracy, candidates, actors, examples) = Default::default();
        Self { owners, objects, accuracy, candidates, actors, examples }
    }

    fn finish(mut self) -> Accuracy {
        let ambiguous = self.accuracy.all.counts.ambiguous;
        self.accuracy.mean_candidates =
            (ambiguous > 0).then(|| self.candidates as f64 / ambiguous as f64);
        self.accuracy
    }

    fn check(&mut self, batch: &Batch, position: usize, access: &Access, fact: &Fact) {
        let is_cpus_read = access.op() == Op::Read && fact.cause != Cause::Device;
        let owner = self.check_owner(batch, access, fact);
        if let Some(verdict) = actors::judge_source(access, fact) {
            self.accuracy.dma.add(Some(verdict));
        }
        batch.actors(position, &mut self.actors);
        let actor = actors::judge_party(&self.actors, fact, batch.catalogue);
        self.accuracy.actors.add(actor);
        let (mut thread, mut object, mut site) = (None, None, None);
        if is_cpus_read {
            thread = actors::judge_thread(&self.actors, fact, batch.catalogue);
            self.accuracy.threads.add(thread);
        }
        // Without details, nobody claims to know the byte.
        let is_for_this_byte = batch.details(position).byte.is_some();
        let held = match fact.held {
            _ if self.owners.is_in_our_code(fact) => Held::Unseen,
            Held::Nothing if !is_for_this_byte && is_only_near(batch, access) => Held::Unseen,
            held => held,
        };
        if is_cpus_read && let Some(verdicts) = self.objects.judge(access, held) {
            (object, site) = (verdicts.object, verdicts.site);
            self.accuracy.objects.counts.add(object);
            self.accuracy.sites.add(site);
            if !matches!(held, Held::By { fills_line: false, .. } | Held::Unseen) {
                self.accuracy.objects.filling_a_line.add(object);
            }
        }
        if log::log_enabled!(log::Level::Debug) {
            let scores = ["owner", "actor", "thread", "object", "site"];
            for (score, verdict) in scores.into_iter().zip([owner, actor, thread, object, site]) {
                verdict.inspect(|&it| self.show((score, it), (batch, position), access, fact));
            }
        }
    }

    fn check_owner(&mut self, batch: &Batch, access: &Access, fact: &Fact) -> Option<Verdict> {
        let (traffic, (answer, verdict)) =
            (self.owners.traffic(fact), self.owners.judge(batch, access, fact));
        let Accuracy { all, table, reads, writes, .. } = &mut self.accuracy;
        table.add(traffic, answer);
        if verdict == Some(Verdict::Ambiguous) {
            self.candidates +=
                batch.candidates(access).count() as u64 + u64::from(access.may_be_another);
        }
        let is_read = access.op() == Op::Read;
        all.counts.add(verdict);
        if is_read { &mut all.reads } else { &mut all.writes }.add(verdict);
        let is_of_a_process = matches!(traffic, Traffic::Program | Traffic::KernelForProcess);
        if is_of_a_process || access.class == Class::Attributed {
            let frame = batch.view.frame_use(access.paddr().frame(), access.cycle());
            if traffic == Traffic::Program {
                if is_read { reads } else { writes }.add(frame, verdict);
            }
            if is_read {
                all.reads_of_processes.add(verdict);
            }
            if is_read && frame != FrameUse::Shared {
                all.reads_of_unshared_frames.add(verdict);
            }
        }
        verdict
    }

    fn show(
        &mut self,
        (score, verdict): (&'static str, Verdict),
        (batch, position): (&Batch, usize),
        access: &Access,
        fact: &Fact,
    ) {
        let count = self.examples.entry((score, verdict)).or_default();
        *count += 1;
        if verdict == Verdict::Right || *count > EXAMPLES && !count.is_multiple_of(256) {
            return;
        }
        let name = |process: hmtt_annotate::ProcessId| self.owners.names[process.index()];
        let candidates = batch.candidates(access).take(4).map(|it| (name(it.process), it.vaddr));
        let actors = self
            .actors
            .iter()
            .map(|it| (it.party, it.pid, it.thread.map(|id| batch.catalogue.thread(id).tid)));
        log::debug!(
            "{score} {verdict:?} #{count}: {:?} of {} at {} {:?} is {fact:x?}, and not {:?} {:?} {:x?} {:x?} {:?} by {:?}",
            access.op(),
            access.paddr(),
            access.cycle(),
            batch.details(position).kind,
            access.class,
            batch.catalogue.label(access.group(Key::Object)).name,
            access.process.map(name).zip(access.vaddr()),
            Vec::from_iter(candidates),
            access.may_be_another,
            Vec::from_iter(actors),
        );
    }
}

/// Whether the answer's object has only a part of the line, so that the byte may have been beside it.
fn is_only_near(batch: &Batch, access: &Access) -> bool {
    let Some((object, line)) =
        access.object.map(|id| batch.catalogue.object(id)).zip(access.vaddr())
    else {
        return true;
    };
    line < object.vaddr || object.vaddr.0 + object.size < line.0 + hmtt_protocol::LINE_SIZE
}
