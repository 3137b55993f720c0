//! One pass over a stored trace, in order or on threads.

use std::ops::Range;

use hmtt_protocol::BusRecord;
use rayon::prelude::*;

use crate::align::Ties;
use crate::engine::{Engine, Ignore, STRETCH, Sink};
use crate::gather::Batches;
use crate::index::{Feed, Snapshot};
use crate::{Batch, Error, Needs, Trace, Trust};

/// The most events in one batch.
const BATCH_EVENTS: usize = 1 << 12;

impl Trace {
    /// An engine in the state of the last snapshot that `is_early` enough, the changes that follow,
    /// and the first bus block that it has not seen.
    pub(crate) fn resume(
        &self,
        wants_objects: bool,
        is_early: impl Fn(&Snapshot) -> bool,
    ) -> Result<(Engine, Feed<'_>, usize), Error> {
        let catalogue = self.catalogue();
        let wants_objects = wants_objects && catalogue.object_count() > 0;
        let mut engine = Engine::new(self.ties, self.ns_per_cycle(), wants_objects);
        engine.set_window(
            catalogue
                .session()
                .and_then(|session| session.window)
                .filter(|_| self.ties == Ties::Markers),
        );
        let snapshots = &self.index.summary.snapshots;
        let Some(snapshot) = snapshots[..snapshots.partition_point(is_early)].last() else {
            return Ok((engine, self.index.changes_from(0), 0));
        };
        engine.state = self.index.get(snapshot.state)?;
        if wants_objects {
            engine.objects = self.index.get(snapshot.objects)?;
        }
        Ok((engine, self.index.changes_from(snapshot.at), snapshot.block))
    }

    /// Gives `sink` the records in `cycles`, and calls `pause` with the last of each stretch.
    /// Returns how many records turned out to be lost.
    pub(crate) fn annotate<S: Sink, E: From<Error>>(
        &self,
        cycles: &Range<u64>,
        wants_objects: bool,
        sink: &mut S,
        mut pause: impl FnMut(&mut S, &BusRecord) -> Result<(), E>,
    ) -> Result<u64, E> {
        let (all, wanted) = (self.capture.bus_blocks(), self.blocks(cycles));
        let Some(first) = all[wanted.clone()].first() else { return Ok(0) };
        let has_evictions = self.ties == Ties::Markers;
        let (mut engine, mut feed, unseen) =
            self.resume(wants_objects, |snapshot| match has_evictions {
                true => snapshot.block <= wanted.start,
                false => snapshot.at <= first.first,
            })?;
        let total = self.progress.as_ref().map(|_| self.blocks(&self.cycles).len() as u64);
        let (mut reader, mut records, mut lost) = (self.capture.reader(), Vec::new(), 0);
        let start = if has_evictions { unseen } else { wanted.start };
        for (number, block) in (start..).zip(&all[start..wanted.end]) {
            let is_own = number >= wanted.start
                && (cycles.contains(&block.start) || cycles.start == self.cycles.start);
            if let Err(damage) = reader.bus(number, &mut records)
                && is_own
                && !self.index.summary.damaged_blocks.contains(&number)
            {
                log::warn!("{damage}");
                lost += damage.count;
            }
            let is_inside = |record: &BusRecord| cycles.contains(&record.cycle.0);
            let is_uniform = number < wanted.start
                || cycles.contains(&block.start) && cycles.contains(&block.end);
            let mut index = block.first;
            for part in records.chunk_by(|a, b| is_uniform || is_inside(a) == is_inside(b)) {
                for stretch in part.chunks(STRETCH) {
                    if number >= wanted.start && is_inside(&stretch[0]) {
                        engine.annotate(stretch, index, &mut feed, sink);
                        self.index.check(&feed)?;
                        pause(sink, &stretch[stretch.len() - 1])?;
                    } else {
                        engine.annotate(stretch, index, &mut feed, &mut Ignore);
                    }
                    index += stretch.len() as u64;
                }
            }
            if let Some((progress, total)) = self.progress.as_ref().zip(total).filter(|_| is_own) {
                progress(1, total);
            }
        }
        Ok(lost)
    }

    /// Runs `job` on consecutive time ranges, one for each thread, and adds up what they count.
    pub(crate) fn in_parts<T: Send>(
        &self,
        wants_objects: bool,
        job: impl Fn(&Range<u64>) -> Result<(T, Trust), Error> + Sync,
    ) -> Result<(Vec<T>, Trust), Error> {
        if wants_objects {
            self.index.check_objects()?;
        }
        let count = self.threads.min(self.blocks(&self.cycles).len()).max(1);
        let parts =
            (0..count).into_par_iter().map(|number| job(&self.part(&self.cycles, number, count)));
        let (results, counts): (Vec<T>, Vec<Trust>) = parts.collect::<Result<_, _>>()?;
        let mut trust = self.trust();
        counts.iter().for_each(|counts| trust.add(counts));
        Ok((results, trust))
    }

    /// Hands out every batch in order, on the calling thread.
    pub fn visit<E: From<Error>>(
        &self,
        needs: Needs,
        visit: impl FnMut(&Batch) -> Result<(), E>,
    ) -> Result<Trust, E> {
        if needs.objects {
            self.index.check_objects()?;
        }
        let mut trust = self.trust();
        trust.add(&self.visit_part(&self.cycles, needs, visit)?);
        Ok(trust)
    }

    /// Splits the trace into time ranges, and folds each on a thread. Returns the states in order.
    pub fn fold<S: Send>(
        &self,
        needs: Needs,
        start: impl Fn() -> S + Sync,
        step: impl Fn(&mut S, &Batch) + Sync,
    ) -> Result<(Vec<S>, Trust), Error> {
        self.in_parts(needs.objects, |cycles| {
            let mut state = start();
            let counts = self.visit_part(cycles, needs, |batch| {
                step(&mut state, batch);
                Ok::<_, Error>(())
            })?;
            Ok((state, counts))
        })
    }

    fn visit_part<E: From<Error>>(
        &self,
        cycles: &Range<u64>,
        needs: Needs,
        mut visit: impl FnMut(&Batch) -> Result<(), E>,
    ) -> Result<Trust, E> {
        let mut events =
            needs.events.then(|| self.events_in(cycles.clone())).into_iter().flatten().peekable();
        let mut due = Vec::new();
        let mut hand_over = |batches: &mut Batches, last: u64| -> Result<(), E> {
            while let Some(event) =
                events.next_if(|event| event.as_ref().map_or(true, |event| event.cycle.0 <= last))
            {
                due.push(event?);
                if due.len() == BATCH_EVENTS {
                    batches.hand_over_with(&due, self.catalogue(), &mut visit)?;
                    due.clear();
                }
            }
            batches.hand_over(&due, self.catalogue(), &mut visit)?;
            due.clear();
            Ok(())
        };
        let mut batches = Batches::new(self.selector.as_ref(), needs.unselected);
        let pause = |batches: &mut Batches, last: &BusRecord| hand_over(batches, last.cycle.0);
        let lost_records = self.annotate(cycles, needs.objects, &mut batches, pause)?;
        hand_over(&mut batches, u64::MAX)?;
        Ok(Trust { lost_records, ..batches.counts })
    }
}
