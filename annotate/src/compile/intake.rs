//! The way of a capture's blocks through the reader, the aligner and the compiler. An index and a
//! live pass both go it, so they meet the same losses and draw the same conclusions.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use hmtt_capture::{Capture, CardKind};
use hmtt_protocol::event::Event;
use hmtt_protocol::{BusRecord, Cycles};

use super::compiler::Compiler;
use super::placed::Placement;
use crate::align::{Aligner, Alignment, Sightings, Supply, Want};
use crate::names::Catalogue;
use crate::read::Streams;
use crate::trust::Trust;

/// An event block whose events are with the aligner.
struct Waiting {
    number: usize,
    left: usize,
    follows_loss: bool,
}

/// An event that has just been compiled.
pub(crate) struct Compiled {
    pub event: Event,
    pub placement: Placement,
    /// The number of the block that it is the last of.
    pub ends_block: Option<usize>,
}

pub(crate) struct Intake {
    pub streams: Streams,
    pub aligner: Aligner,
    pub compiler: Compiler,
    waiting: VecDeque<Waiting>,
}

impl Intake {
    pub fn new(capture: &Capture, alignment: Alignment, mut catalogue: Catalogue) -> Self {
        let ns_per_cycle = capture.manifest().cycle_ns;
        let mut aligner = Aligner::new(alignment, ns_per_cycle);
        aligner.keeps_order = capture.manifest().traced.as_ref().is_some_and(|it| it.keeps_order);
        catalogue.switches = aligner.keeps_order.then(Vec::new);
        Self {
            streams: Streams::default(),
            aligner,
            compiler: Compiler::new(alignment, ns_per_cycle, capture.format() >= 4, catalogue),
            waiting: VecDeque::new(),
        }
    }

    pub fn read_events(&mut self, capture: &Capture, most_blocks: usize) {
        for read in self.streams.read_events(capture, most_blocks) {
            let (number, follows_loss) = (read.number, read.follows_loss);
            self.waiting.push_back(Waiting { number, left: read.contents.len(), follows_loss });
            read.contents.into_iter().for_each(|event| self.aligner.push_event(event));
        }
    }

    /// Looks for markers in the next blocks. Returns their numbers, and what `keep` took from each.
    pub fn read_bus<T: Send>(
        &mut self,
        capture: &Capture,
        most_blocks: usize,
        keep: impl Fn(&mut Vec<BusRecord>) -> T + Sync,
    ) -> Vec<(usize, T)> {
        let window = self.aligner.window;
        let all = self.streams.read_bus(capture, most_blocks, |block, records| {
            let sightings = window.map(|window| Sightings::find(window, records, block.first));
            (sightings.unwrap_or_default(), keep(records))
        });
        let kept = all.into_iter().map(|read| {
            let (sightings, kept) = read.contents;
            if read.follows_loss {
                self.aligner.lose_records();
            }
            self.aligner.push_sightings(sightings);
            (read.number, kept)
        });
        kept.collect()
    }

    /// Compiles the events that can be placed, and says which stream must be read to go on.
    pub fn advance(
        &mut self,
        supply: Supply,
        mut take: impl FnMut(&mut Compiler, Compiled) -> io::Result<()>,
    ) -> io::Result<Want> {
        let Self { aligner, compiler, waiting, .. } = self;
        let mut compile = |event: Event, place| {
            let Some(block) = waiting.front_mut() else { return Ok(()) };
            if std::mem::take(&mut block.follows_loss) {
                compiler.gap();
            }
            block.left -= 1;
            let ends_block = waiting.pop_front_if(|block| block.left == 0).map(|it| it.number);
            let placement = compiler.compile(&event, place)?;
            take(compiler, Compiled { event, placement, ends_block })
        };
        let mut outcome = Ok(());
        let want = aligner.advance(supply, &mut |event, place| {
            if outcome.is_ok() {
                outcome = compile(event, place);
            }
        });
        outcome.map(|()| want)
    }

    /// All events that there are so far have been compiled.
    pub fn interrupt(&mut self) {
        if self.streams.ends_in_lost_events() {
            self.compiler.gap();
        }
        self.compiler.interrupt();
    }

    /// The pauses, up to the last event. A real card obeys late and a simulated one never, so a
    /// pause begins only after the last block that ends in it. The virtual card obeys at once, and
    /// its blocks in a pause hold only markers.
    pub fn pauses(&self, capture: &Capture) -> Vec<Range<Cycles>> {
        let blocks = capture.bus_blocks();
        let obeys_at_once = matches!(capture.manifest().card, CardKind::Virtual { .. });
        let silent_part = |pause: &Range<Cycles>| {
            let end = pause.end.min(Cycles(self.compiler.reached()));
            let earlier = &blocks[..blocks.partition_point(|block| block.end < end.0)];
            earlier
                .last()
                .filter(|_| !obeys_at_once)
                .map_or(pause.start, |last| pause.start.max(Cycles(last.end)))..end
        };
        let pauses = self.compiler.pauses.iter().filter(|_| !blocks.is_empty());
        pauses.map(silent_part).filter(|pause| !pause.is_empty()).collect()
    }

    /// The figures that describe the capture as far as it has been read, with no access counted.
    pub fn trust(&self, capture: &Capture) -> Trust {
        let (manifest, losses) = (capture.manifest(), &self.streams.losses);
        let lost_events = [self.compiler.lost_events, losses.events, capture.lost_events()];
        let pauses = self.pauses(capture);
        let paused: u64 = pauses.iter().map(|pause| pause.end.0 - pause.start.0).sum();
        Trust {
            lost_events: lost_events.into_iter().fold(0, u64::saturating_add),
            lost_records: losses.records.saturating_add(capture.lost_records()),
            unfollowed_processes: self.compiler.unfollowed_processes,
            finished: manifest.finished,
            memory_seen: manifest.share_seen,
            modelled: matches!(manifest.card, CardKind::Virtual { .. }),
            sampled: manifest.card == CardKind::Samples,
            paused_ns: (paused as f64 * manifest.cycle_ns) as u64,
            ..self.aligner.trust()
        }
    }
}
