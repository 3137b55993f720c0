//! Annotation of a trace that is still arriving.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use hmtt_protocol::BusRecord;
use hmtt_protocol::event::Event;

use crate::align::{Aligner, Sightings, Supply, Ties};
use crate::change::Timed;
use crate::compile::Compiler;
use crate::engine::{Engine, STRETCH};
use crate::gather::Batches;
use crate::{Batch, Catalogue, Error, Needs, Placed, Trust};

/// Follows the same rules as a [`Trace`](crate::Trace), but cannot go back: a change that reaches
/// further into the past than the look-ahead takes effect late.
pub struct Annotator {
    aligner: Aligner,
    compiler: Compiler,
    engine: Engine,
    batches: Batches<'static>,
    wants_events: bool,
    look_ahead: u64,
    records: VecDeque<BusRecord>,
    /// The index of the first held record, and of the first that was not searched for markers.
    first: u64,
    searched: u64,
    /// The indices of the unsearched records that follow a loss.
    losses: VecDeque<u64>,
    lost_records: u64,
    events: VecDeque<Placed>,
}

impl Annotator {
    /// Accesses are held until a marker `look_ahead` later has been paired with its event.
    pub fn new(ns_per_cycle: f64, look_ahead: Duration, needs: Needs) -> Self {
        Self {
            aligner: Aligner::new(Ties::Markers, ns_per_cycle),
            compiler: Compiler::new(Ties::Markers, ns_per_cycle),
            engine: Engine::new(Ties::Markers, ns_per_cycle, needs.objects),
            batches: Batches::new(None, false),
            wants_events: needs.events,
            look_ahead: (look_ahead.as_nanos() as f64 / ns_per_cycle) as u64,
            records: VecDeque::new(),
            first: 0,
            searched: 0,
            losses: VecDeque::new(),
            lost_records: 0,
            events: VecDeque::new(),
        }
    }

    /// `lost` records went missing just before these.
    pub fn push_records(&mut self, records: &[BusRecord], lost: u64) {
        if lost > 0 {
            self.lost_records += lost;
            self.losses.push_back(self.first + self.records.len() as u64);
        }
        self.records.extend(records);
        self.search();
    }

    pub fn push_events(&mut self, events: impl IntoIterator<Item = Event>) {
        events.into_iter().for_each(|event| self.aligner.push_event(event));
        self.engine.set_window(self.aligner.window);
        self.search();
    }

    /// Looks for markers, once a session has said where.
    fn search(&mut self) {
        let Some(window) = self.aligner.window else { return };
        self.searched = self.searched.max(self.first);
        loop {
            while self.losses.pop_front_if(|index| *index <= self.searched).is_some() {
                self.aligner.lose_records();
            }
            let ((front, back), done) =
                (self.records.as_slices(), (self.searched - self.first) as usize);
            let rest =
                if done < front.len() { &front[done..] } else { &back[done - front.len()..] };
            let count = self
                .losses
                .front()
                .map_or(rest.len(), |index| rest.len().min((index - self.searched) as usize));
            if count == 0 {
                return;
            }
            self.aligner.push_sightings(Sightings::find(window, &rest[..count], self.searched));
            self.searched += count as u64;
        }
    }

    /// Hands out all that is settled.
    pub fn drain(&mut self, visit: &mut dyn FnMut(&Batch)) -> Result<(), Error> {
        self.align(true)?;
        if let Some(last) = self.aligner.reached().checked_sub(self.look_ahead) {
            self.hand_over(Some(last), visit);
        }
        Ok(())
    }

    /// Hands out everything, as if no event were on its way. More may be pushed afterwards.
    pub fn flush(&mut self, visit: &mut dyn FnMut(&Batch)) -> Result<(), Error> {
        self.align(false)?;
        self.hand_over(None, visit);
        Ok(())
    }

    fn align(&mut self, expects_more: bool) -> Result<(), Error> {
        let supply =
            Supply { more_events: expects_more, more_records: expects_more, is_live: true };
        let mut result = Ok(());
        self.aligner.advance(
            supply,
            &mut |event, place| match self.compiler.compile(&event, place) {
                Ok(placement) if self.wants_events => self.events.push_back(placement.of(event)),
                Ok(_) => {}
                Err(cause) => result = Err(cause.into()),
            },
        );
        result
    }

    /// Hands out what lies up to the cycle `last`, or everything.
    fn hand_over(&mut self, last: Option<u64>, visit: &mut dyn FnMut(&Batch)) {
        let reached = last.or(self.records.back().map(|record| record.cycle.0)).unwrap_or(0);
        let changes: Vec<Timed> = self.compiler.take(reached).collect();
        let (mut changes, last) = (&changes[..], last.unwrap_or(u64::MAX));
        loop {
            let held = self.records.as_slices().0;
            let held = &held[..held.len().min(STRETCH)];
            let stretch = &held[..held.partition_point(|record| record.cycle.0 <= last)];
            self.engine.annotate(stretch, self.first, &mut changes, &mut self.batches);
            let until = stretch.last().map_or(last, |record| record.cycle.0);
            let due = self.events.partition_point(|event| event.cycle.0 <= until);
            let events: Vec<Placed> = self.events.drain(..due).collect();
            let Ok(()) = self.batches.hand_over(&events, &self.compiler.catalogue, |batch| {
                visit(batch);
                Ok::<_, Infallible>(())
            });
            let count = stretch.len();
            if count == 0 {
                return self.engine.catch_up(u64::MAX, &mut changes);
            }
            self.records.drain(..count);
            self.first += count as u64;
        }
    }

    /// How many records wait for events.
    pub fn held(&self) -> usize {
        self.records.len()
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.compiler.catalogue
    }

    pub fn trust(&self) -> Trust {
        let (lost_events, lost_records) = (self.compiler.lost_events, self.lost_records);
        let mut trust =
            Trust { lost_events, lost_records, memory_seen: 1.0, ..self.aligner.trust() };
        trust.unfollowed_processes = self.compiler.unfollowed_processes;
        trust.add(&self.batches.counts);
        trust
    }
}
