//! One pass over a stored trace, in order or on threads.

use std::cell::Cell;
use std::io;

use hmtt_capture::{Detail, Details};
use hmtt_protocol::BusRecord;
use rayon::prelude::*;

use super::plan::Plan;
use super::trace::Trace;
use crate::align::Alignment;
use crate::attribute::{Annotator, Batch, DetailSlice, Keys, Needs, Stretch, Strides, Timeline};
use crate::error::Error;
use crate::index::{Checkpoint, Feed};
use crate::read::each_bus_block;
use crate::replay::State;
use crate::trust::Trust;

/// The visitor's error, or ours.
enum Failure<E> {
    Visitor(E),
    Own(Error),
}

impl<E> From<io::Error> for Failure<E> {
    fn from(cause: io::Error) -> Self {
        Self::Own(cause.into())
    }
}

impl Trace {
    /// An annotator at the last checkpoint that `is_early` enough, the changes that follow, and the
    /// first bus block that it has not seen.
    fn resume(
        &self,
        plan: &Plan,
        is_early: impl Fn(&Checkpoint) -> bool,
    ) -> Result<(Annotator, Feed<'_>, usize), Error> {
        let (has_objects, all) = (self.needs_objects(plan.needs), &self.index.summary.checkpoints);
        let is_usable = !has_objects || self.catalogue().object_count() > 0;
        let checkpoint = all[..all.partition_point(is_early)].last().filter(|_| is_usable);
        let late = self.index.late_checkpoints.as_ref().zip(plan.late_checkpoint);
        let late = late.and_then(|(all, block)| Some((all.get(block, has_objects)?, block)));
        let (state, at, block) = match (late, checkpoint) {
            (Some((state, block)), _) => {
                (state, self.capture.bus_blocks()[block - 1].end + 1, block)
            }
            (None, Some(checkpoint)) => {
                let mut state: State = self.index.get(checkpoint.state)?;
                if has_objects {
                    state.objects = self.index.get(checkpoint.objects)?;
                }
                (state, checkpoint.at, checkpoint.block)
            }
            (None, None) => (State::new(self.alignment, self.ns_per_cycle(), has_objects), 0, 0),
        };
        let mut annotator =
            Annotator::new(state, self.alignment, &self.filter, plan.cycles.clone())?;
        annotator.shows_previews = plan.needs.previews;
        annotator.are_sampled = self.manifest().knows(Detail::SampledAddress);
        annotator.set_window(self.catalogue().session().and_then(|session| session.window));
        Ok((annotator, self.index.changes_from(at, has_objects), block))
    }

    /// Hands out what the plan asks for. Returns the annotator as it is afterwards, with the changes
    /// that follow, and what it has counted.
    pub(super) fn run<E: From<Error>>(
        &self,
        plan: &Plan,
        mut visit: impl FnMut(&Batch) -> Result<(), E>,
    ) -> Result<(Annotator, Feed<'_>, Trust), E> {
        let (all, cycles) = (self.capture.bus_blocks(), &plan.cycles);
        let handed_out = if plan.needs.earlier { 0..cycles.end } else { cycles.clone() };
        let wanted = self.blocks(&handed_out);
        let (annotator, changes, unseen) = self.resume(plan, |it| match self.alignment {
            Alignment::ByIndices => all.get(wanted.start).is_some_and(|next| it.at <= next.first),
            _ => it.block <= wanted.start && it.at <= handed_out.start,
        })?;
        // Only evictions make the state depend on earlier records.
        let start = if self.alignment == Alignment::ByMarkers { unseen } else { wanted.start };
        let numbers = if plan.reads_bus { start..wanted.end } else { 0..0 };

        let failure = Cell::new(None);
        let events = plan.needs.events.then(|| self.events_in(handed_out.clone())).into_iter();
        let events = events.flatten().map_while(|it| it.map_err(|it| failure.set(Some(it))).ok());
        let mut timeline =
            Timeline { changes, events: events.peekable(), catalogue: self.catalogue() };
        let (mut annotator, mut lost_records) = (annotator, 0);
        let mut visit = |batch: &Batch| visit(batch).map_err(Failure::Visitor);
        let (mut reader, mut details) = (self.capture.reader(), Details::default());
        let needs = Needs { objects: self.needs_objects(plan.needs), ..plan.needs };
        let wanted_details = &needs.wanted(self.manifest(), self.cpus() != Some(1));
        let total = self.blocks(&self.cycles).len() as u64;
        let outcome =
            each_bus_block(&self.capture, numbers, plan.has_spare_thread, |number, read| {
                let block = &all[number];
                if let Some(late) = &self.index.late_checkpoints
                    && plan.late_checkpoint == Some(number)
                    && number > unseen
                {
                    annotator.catch_up(all[number - 1].end, &mut timeline.changes);
                    self.index.check(&timeline.changes).map_err(Failure::Own)?;
                    late.put(number, &annotator.state);
                }
                // A block that two threads share is counted by the one in whose range it starts.
                let is_own = !plan.is_quiet
                    && block.end >= cycles.start
                    && (cycles.contains(&block.start) || cycles.start == self.cycles.start);
                if let Some(progress) = self.progress.as_ref().filter(|_| is_own) {
                    progress(1, total);
                }
                let records = read.unwrap_or_else(|damage| {
                    if is_own && !self.index.summary.losses.bus_blocks.contains(&number) {
                        log::warn!("{damage}");
                        lost_records += damage.count;
                    }
                    &[]
                });
                let zone =
                    |cycle: u64| u8::from(cycle >= cycles.start) + u8::from(cycle >= cycles.end);
                let has_one_zone = zone(block.start) == zone(block.end);
                let wanted = if block.end < handed_out.start { &[][..] } else { wanted_details };
                if let Err(damage) = reader.details(number, wanted, &mut details) {
                    log::warn!("{damage}");
                }
                let details = DetailSlice::new(&details);
                let mut rest = Stretch { records, first: block.first, details };
                while let Some(first) = rest.records.first() {
                    let is_alike =
                        |record: &&BusRecord| zone(record.cycle.0) == zone(first.cycle.0);
                    let alike = || rest.records.iter().take_while(is_alike).count();
                    let stretch =
                        rest.split_off(if has_one_zone { rest.records.len() } else { alike() });
                    if handed_out.contains(&first.cycle.0) {
                        annotator.annotate(stretch, &mut timeline, &mut visit)?;
                    } else if first.cycle.0 < handed_out.start {
                        annotator.pass_over(stretch, &mut timeline.changes);
                    }
                }
                self.index.check(&timeline.changes).map_err(Failure::Own)
            });
        match outcome.and_then(|()| annotator.hand_out_events(|_| true, &mut timeline, &mut visit))
        {
            Err(Failure::Visitor(error)) => return Err(error),
            Err(Failure::Own(error)) => return Err(error.into()),
            Ok(()) => failure.take().map_or(self.index.check(&timeline.changes), Err)?,
        }
        let trust = Trust { lost_records, ..annotator.trust() };
        Ok((annotator, timeline.changes, trust))
    }

    /// Runs `job` on consecutive time ranges, one for each thread, and adds up what they count.
    pub(super) fn in_parts<T: Send>(
        &self,
        needs: Needs,
        job: impl Fn(&Plan) -> Result<(T, Trust), Error> + Sync,
    ) -> Result<(Vec<T>, Trust), Error> {
        self.find_strides(needs)?;
        let parts = self.plans(needs).into_par_iter().map(|plan| job(&plan));
        let (results, counts): (Vec<T>, Vec<Trust>) = parts.collect::<Result<_, _>>()?;
        let mut trust = self.trust();
        counts.iter().for_each(|counts| trust.add(counts));
        Ok((results, trust))
    }

    /// Goes through the whole trace, so that a field's name does not depend on the filters.
    fn find_strides(&self, needs: Needs) -> Result<(), Error> {
        let known = &self.catalogue().strides;
        if !needs.fields || known.get().is_some() || !self.manifest().knows(Detail::Instruction) {
            return Ok(());
        }
        let parts = (0..self.threads).into_par_iter().map(|number| {
            let cycles = self.part(&(0..u64::MAX), number, self.threads);
            let needs = Needs { code: true, ..Needs::OBJECTS };
            let plan = Plan { is_quiet: true, ..Plan::new(cycles, needs) };
            let mut strides = Strides::default();
            self.run(&plan, |batch| {
                strides.add(batch);
                Ok::<_, Error>(())
            })?;
            Ok(strides)
        });
        let mut all = Strides::default();
        parts.collect::<Result<Vec<_>, Error>>()?.into_iter().for_each(|part| all.merge(part));
        known.get_or_init(|| all.into_divisors());
        Ok(())
    }

    /// Refuses a key that the capture has no answer for.
    pub fn check_keys(&self, keys: Keys) -> Result<(), Error> {
        match keys
            .iter()
            .find(|key| key.needs_code() && !self.manifest().knows(Detail::Instruction))
        {
            Some(key) => Err(Error::NoCode(key.name())),
            None => Ok(()),
        }
    }

    /// Before objects are named.
    pub(super) fn check_objects(&self, is_needed: bool) -> Result<(), Error> {
        if is_needed || self.filter.object.is_some() { self.index.check_objects() } else { Ok(()) }
    }

    fn in_order<E: From<Error>>(
        &self,
        (needs, reads_bus): (Needs, bool),
        visit: impl FnMut(&Batch) -> Result<(), E>,
    ) -> Result<Trust, E> {
        self.check_objects(needs.objects)?;
        self.find_strides(needs)?;
        let (cycles, has_spare_thread) = (self.cycles.clone(), self.threads > 1);
        let (.., counts) =
            self.run(&Plan { reads_bus, has_spare_thread, ..Plan::new(cycles, needs) }, visit)?;
        let mut trust = self.trust();
        trust.add(&counts);
        Ok(trust)
    }

    /// Hands out every batch in order, on the calling thread. Another decodes, if there are several.
    pub fn visit<E: From<Error>>(
        &self,
        needs: Needs,
        visit: impl FnMut(&Batch) -> Result<(), E>,
    ) -> Result<Trust, E> {
        self.in_order((needs, true), visit)
    }

    /// Hands out only the events, and reads no bus record.
    pub fn visit_events<E: From<Error>>(
        &self,
        needs: Needs,
        visit: impl FnMut(&Batch) -> Result<(), E>,
    ) -> Result<Trust, E> {
        self.in_order((Needs { events: true, ..needs }, false), visit)
    }

    /// Splits the trace into time ranges, and folds each on a thread. Returns the states in order.
    pub fn fold<S: Send>(
        &self,
        needs: Needs,
        start: impl Fn() -> S + Sync,
        step: impl Fn(&mut S, &Batch) + Sync,
    ) -> Result<(Vec<S>, Trust), Error> {
        self.check_objects(needs.objects)?;
        self.in_parts(needs, |plan| {
            let mut state = start();
            let (.., counts) = self.run(plan, |batch| {
                step(&mut state, batch);
                Ok::<_, Error>(())
            })?;
            Ok((state, counts))
        })
    }
}
