//! Last-level misses: where they fall, how they are spaced, and what a larger cache would save.

use hmtt_capture::CardKind;

use super::prelude::*;
use crate::tally::{Majority, ReuseSampler, Strides};

const DEFAULT_SIZE: u64 = 8 << 20;
const DEFAULT_WAYS: u64 = 16;
const MOST_SETS: u64 = 1 << 22;
/// Caches of 2 to 64 times the size are considered.
const DOUBLINGS: usize = 6;

/// Last-level misses by page and set, their gaps and strides, and what a larger cache would save
#[derive(clap::Args)]
pub struct Options {
    /// The size of the last-level cache [default: the virtual card's, or else 8M]
    #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
    llc: Option<u64>,
    /// Its associativity [default: the virtual card's, or else 16]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=1024))]
    ways: Option<u64>,
}

/// What a frame is at present. Its misses move to the ranking when that changes.
#[derive(Clone, Copy, Default)]
struct Page {
    process: Process,
    owner: Owner,
    /// The virtual page, or 0 if there is none.
    number: u64,
    misses: u64,
}

#[derive(Clone, Copy, Default)]
struct Set {
    misses: u64,
    owner: Majority<Owner>,
}

struct Cache {
    size: u64,
    size_is_assumed: bool,
    sets: Vec<Set>,
    frames: FrameTable<Page>,
    pages: Ranking<(Owner, u64, Frame)>,
    gaps: Histogram,
    last_miss: Option<u64>,
    strides: Strides,
    reuse: ReuseSampler,
    distances: Histogram,
    /// Of the sampled misses, those that each doubling would save: probably, and certainly.
    saved: [[u64; 2]; DOUBLINGS],
    sampled: u64,
    /// Misses, write-backs, sampled misses, and those that four times the size would save.
    breakdown: Breakdown<4>,
}

impl Options {
    pub(crate) fn start(&self, trace: &Trace) -> Result<Box<dyn Analysis>, Error> {
        let model = match trace.manifest().card {
            CardKind::Virtual { cache } => Some(cache),
            _ => None,
        };
        let known = self.llc.or(model.map(|cache| cache.size));
        let size = known.unwrap_or(DEFAULT_SIZE);
        let ways =
            self.ways.or(model.map(|cache| cache.ways.max(1).into())).unwrap_or(DEFAULT_WAYS);
        let sets = size / LINE_SIZE / ways;
        if !(1..=MOST_SETS).contains(&sets) {
            return Err(Error::Option(format!(
                "--llc {size} with {ways} ways has {sets} sets, and must have 1 to {MOST_SETS}; \
                 give a size such as 8M"
            )));
        }
        Ok(Box::new(Cache {
            size,
            size_is_assumed: known.is_none(),
            sets: vec![Set::default(); sets as usize],
            frames: FrameTable::default(),
            pages: Ranking::default(),
            gaps: Histogram::default(),
            last_miss: None,
            strides: Strides::default(),
            reuse: ReuseSampler::default(),
            distances: Histogram::default(),
            saved: Default::default(),
            sampled: 0,
            breakdown: Breakdown::default(),
        }))
    }
}

impl Analysis for Cache {
    fn input(&self) -> Input {
        Input::Accesses
    }

    fn bursts(&mut self, bursts: Bursts) {
        self.frames.prefetch(bursts.frames());
        for burst in bursts.filter(|it| it.common.selected && it.common.origin != Origin::Dma) {
            let [misses, write_backs] = burst.counts();
            let Common { owner, process, .. } = burst.common;
            self.breakdown.add(owner, process, [misses, write_backs, 0, 0]);
            if misses > 0 {
                self.count_page(&burst.common, misses);
                self.count_misses(&burst);
            }
        }
    }

    fn finish(mut self: Box<Self>, run: &Run) -> Result<Findings, Error> {
        let [misses, write_backs, ..] = self.breakdown.total();
        run.require_every_access(misses + write_backs)?;
        let mut findings = Findings::default();
        findings.figure("misses", misses);
        findings.figure("write_backs", write_backs);
        findings.figure("llc_bytes", Cell::Bytes(self.size));
        findings.figure("reuse_sampling_period", self.reuse.period());
        findings.say(format!(
            "{} reads missed the last-level cache of {}, and {} lines were written back.",
            Cell::Count(misses),
            Cell::Bytes(self.size),
            Cell::Count(write_backs)
        ));
        self.report_sizes(&mut findings, misses);
        let cells = |[misses, writes, sampled, saved]: [u64; 4]| {
            row![misses, writes, Cell::share(saved, sampled)]
        };
        let columns = "misses write_backs saved_by_4x_cache";
        self.breakdown.report(&mut findings, run, columns, |counts| counts[0], cells);
        self.report_strides(&mut findings, run);
        self.report_pages(&mut findings, run);
        self.report_sets(&mut findings, run, misses);
        let heading = ("gaps", "Time between misses", Extent::Whole);
        findings.table(heading, "from_ns below_ns misses share", self.gaps.rows(Cell::nanos));
        let heading = ("reuse", "Reuse distance of the lines that missed again", Extent::Detail);
        findings.table(heading, "from below misses share", self.distances.rows(Cell::Bytes));
        findings.note(format!(
            "Modelled: savings assume a fully associative LRU cache and follow 1 line in {}; a \
             line's set is its number modulo {}, with no slice hash.",
            self.reuse.period(),
            self.sets.len()
        ));
        if self.size_is_assumed {
            findings.note("The capture does not give the cache's size: set it with --llc.");
        }
        Ok(findings)
    }
}

impl Cache {
    #[inline]
    fn count_page(&mut self, &Common { frame, page, process, owner, .. }: &Common, misses: u64) {
        let number = page.unwrap_or_default().0 >> PAGE_SHIFT;
        let page = self.frames.entry(frame);
        if page.misses == 0 || page.number != number || page.process != process {
            if page.misses > 0 {
                self.pages.add((page.owner, page.number, frame), page.misses);
            }
            *page = Page { process, owner, number, misses: 0 };
        }
        page.misses += misses;
    }

    #[inline]
    fn count_misses(&mut self, burst: &Burst) {
        let Common { frame, page, owner, process, .. } = burst.common;
        let sets = self.sets.len() as u64;
        for miss in burst.reads() {
            let line = burst.paddr(miss).0 >> LINE_SHIFT;
            let set = if sets.is_power_of_two() { line & (sets - 1) } else { line % sets };
            self.sets[set as usize].misses += 1;
            self.sets[set as usize].owner.vote(owner);
            if let Some(last) = self.last_miss.replace(miss.time()) {
                self.gaps.add(miss.time().saturating_sub(last));
            }
            if let Some(reuse) = self.reuse.see(line) {
                self.count_reuse(owner, process, reuse.distance, reuse.weight);
            }
        }
        // Strides are in the addresses that the program used, as far as those are known.
        let first_line = page.map_or(frame.start().0, |page| page.0) >> LINE_SHIFT;
        self.strides.see(owner, first_line, burst.reads().map(Touch::line));
    }

    /// The bus hides hits. Between two misses of a line, the program used the lines that missed
    /// and at most a cacheful of others, which bounds the true distance.
    fn count_reuse(&mut self, owner: Owner, process: Process, distance: Option<u64>, weight: u64) {
        self.sampled += weight;
        let bytes = distance.map(|lines| lines * LINE_SIZE);
        let saved_by_4x = weight * u64::from(bytes.is_some_and(|bytes| bytes < 4 * self.size));
        self.breakdown.add(owner, process, [0, 0, weight, saved_by_4x]);
        let Some(bytes) = bytes else { return };
        self.distances.add_many(bytes, weight);
        for (doubling, saved) in (1..).zip(&mut self.saved) {
            saved[0] += weight * u64::from(bytes < self.size << doubling);
            saved[1] += weight * u64::from(bytes + self.size < self.size << doubling);
        }
    }

    fn report_sizes(&self, findings: &mut Findings, misses: u64) {
        let sizes = || (1..).map(|doubling| Cell::Bytes(self.size << doubling)).zip(self.saved);
        let share = |saved| Cell::share(saved, self.sampled);
        let best = self.saved[DOUBLINGS - 1][0];
        let enough = sizes().find(|(_, saved)| saved[0] * 10 >= best * 9);
        findings.say(match enough.filter(|_| best * 20 > self.sampled) {
            Some((size, saved)) => {
                format!("A cache of {size} would save {} of them.", share(saved[0]))
            }
            None => "Even 64 times the cache would save under 5% of them.".into(),
        });
        let rows = sizes().map(|(size, [saved, certain])| {
            let count = (misses as f64 * saved as f64 / self.sampled.max(1) as f64).round();
            row![size, count as u64, share(saved), share(certain)]
        });
        let heading = ("larger_caches", "What a larger cache would save", Extent::Whole);
        findings.table(heading, "size misses_saved share at_least", rows);
    }

    fn report_strides(&mut self, findings: &mut Findings, run: &Run) {
        let strides = std::mem::take(&mut self.strides).finish();
        let rows = strides.top(LISTED).into_iter().map(|((owner, lines), count)| {
            let stride = Cell::Signed(lines * LINE_SIZE as i64);
            let share = Cell::share(count, self.breakdown.owners.get(owner)[0]);
            row![run.label(owner), stride, count, share]
        });
        let heading = ("strides", "Misses that repeat a stride", Extent::Top);
        findings.table(heading, "object stride_bytes misses of_its_misses", rows);
        findings.notes.extend(strides.caveat("strides"));
    }

    fn report_pages(&mut self, findings: &mut Findings, run: &Run) {
        for (frame, page) in self.frames.iter().filter(|(_, page)| page.misses > 0) {
            self.pages.add((page.owner, page.number, frame), page.misses);
        }
        let rows = self.pages.top(LISTED).into_iter().map(|((owner, number, frame), misses)| {
            let vaddr = (number != 0).then_some(Cell::Address(number << PAGE_SHIFT));
            row![run.label(owner), vaddr, Cell::Address(frame.start().0), misses]
        });
        findings.table(("pages", "By page", Extent::Top), "object vaddr paddr misses", rows);
        findings.notes.extend(self.pages.caveat("pages"));
    }

    fn report_sets(&self, findings: &mut Findings, run: &Run, misses: u64) {
        let mean = misses as f64 / self.sets.len() as f64;
        let mut sets: Vec<(u32, &Set)> = (0..).zip(&self.sets).filter(|s| s.1.misses > 0).collect();
        sets.sort_by_key(|(_, set)| Reverse(set.misses));
        if let Some((index, set)) = sets.first().filter(|s| s.1.misses as f64 > 8.0 * mean + 100.0)
        {
            findings.say(format!(
                "Set {index} has {:.0} times the mean of misses: pad or realign {}.",
                set.misses as f64 / mean,
                run.label(set.owner.leader)
            ));
        }
        let rows = sets.into_iter().take(LISTED).map(|(index, set)| {
            row![Cell::id(index), set.misses, set.misses as f64 / mean, run.label(set.owner.leader)]
        });
        findings.table(("sets", "By cache set", Extent::Top), "set misses times_mean mostly", rows);
    }
}
