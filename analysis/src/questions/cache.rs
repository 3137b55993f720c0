//! Last-level misses: where they fall, how they are spaced, and what a larger cache would save.

use hmtt_capture::CardKind;

use super::prelude::*;
use crate::strides::{Neighbourhoods, Strides};
use crate::tally::{Majority, Reuse, ReuseSampler};

const DEFAULT_SIZE: u64 = 8 << 20;
const DEFAULT_WAYS: u64 = 16;
const MOST_SETS: u64 = 1 << 22;
/// Caches of 2 to 64 times the size are considered.
const DOUBLINGS: usize = 6;
/// With fewer followed misses than this, a saving has a standard error of up to 5 points or more.
const FEW_SAMPLES: u64 = 100;

/// The shape of the last-level cache. What is not given is the virtual card's, or else assumed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub llc: Option<u64>,
    pub ways: Option<u64>,
}

/// What a frame is at present. Its misses move to the ranking when that changes.
#[derive(Clone, Copy, Default)]
struct Page {
    process: Process,
    row: Row,
    /// The virtual page, or 0 if there is none.
    number: u64,
    misses: u64,
}

#[derive(Clone, Copy, Default)]
struct Set {
    misses: u64,
    row: Majority<Row>,
}

/// The selected misses in some of the sets.
#[derive(Default)]
struct Stratum {
    misses: u64,
    /// How many the followed ones stand for.
    sampled: u64,
    /// Of those, how many each doubling would save: probably, and certainly.
    saved: [[u64; 2]; DOUBLINGS],
}

pub(crate) struct Cache {
    size: u64,
    size_is_assumed: bool,
    sets: Vec<Set>,
    frames: FrameTable<Page>,
    pages: Ranking<(Row, u64, Frame)>,
    gaps: Histogram,
    counted: CountedTime,
    /// The last selected miss, and the end of the counted time that it lies in. No gap spans that.
    last_miss: u64,
    counted_until: u64,
    /// By row.
    strides: Vec<Strides>,
    neighbourhoods: Neighbourhoods,
    reuse: ReuseSampler,
    distances: Histogram,
    /// The usual sets and the hot ones. A few lines make most misses of a hot set, and a sample
    /// holds more or fewer of them by chance, so each kind is scaled up by itself.
    strata: [Stratum; 2],
    /// How many selected misses were followed.
    samples: u64,
    /// Misses, write-backs, sampled misses, and those that four times the size would save.
    breakdown: Breakdown<4>,
}

impl Options {
    pub(crate) fn start(&self, setting: &Setting) -> Result<Cache, Error> {
        let model = match setting.trace.manifest().card {
            CardKind::Virtual { cache } => Some(cache),
            _ => None,
        };
        let known = self.llc.or(model.map(|cache| cache.size));
        let size = known.unwrap_or(DEFAULT_SIZE);
        let ways =
            self.ways.or(model.map(|cache| cache.ways.into())).unwrap_or(DEFAULT_WAYS).max(1);
        let sets = size / LINE_SIZE / ways;
        if !(1..=MOST_SETS).contains(&sets) {
            return Err(Error::Option(format!(
                "--llc {size} with {ways} ways has {sets} sets, and must have 1 to {MOST_SETS}; \
                 give a size such as 8M"
            )));
        }
        Ok(Cache {
            size,
            size_is_assumed: known.is_none(),
            sets: vec![Set::default(); sets as usize],
            frames: FrameTable::default(),
            pages: Ranking::default(),
            gaps: Histogram::default(),
            counted: setting.counted.clone(),
            last_miss: 0,
            counted_until: 0,
            strides: Vec::new(),
            neighbourhoods: Neighbourhoods::default(),
            reuse: ReuseSampler::default(),
            distances: Histogram::default(),
            strata: Default::default(),
            samples: 0,
            breakdown: Breakdown::default(),
        })
    }
}

impl Analysis for Cache {
    const WANTS: Wants = Wants { pages: true, ..Wants::MODEL };
    type Note = ();

    fn accesses(&mut self, accesses: Accesses) {
        // Reads are set apart without a branch, which the processor could not predict.
        let mut accesses = accesses.filter(|access| access.source() != Source::Dma).peekable();
        while let Some(&first) = accesses.peek() {
            let (mut reads, mut count) = ([first; 64], 0);
            for access in accesses.by_ref().take(reads.len()) {
                if access.is_selected() {
                    self.breakdown.count(access.labels(), access.is_write().into());
                }
                self.frames.prefetch(access.frame());
                reads[count] = access;
                count += usize::from(!access.is_write());
            }
            reads[..count].iter().for_each(|&miss| self.miss(miss));
        }
    }

    fn finish(mut self, run: &Run) -> Result<Findings, Error> {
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
        let layout = Layout {
            columns: "misses write_backs saved_by_4x_cache",
            cells: &|[misses, writes, sampled, saved]: [u64; 4]| {
                row![misses, writes, Cell::share(saved, sampled)]
            },
            weight: &|[misses, ..]| u128::from(misses),
            amount: &|[misses, writes, ..]| misses + writes,
        };
        self.breakdown.report(&mut findings, run, &layout);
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
        if self.samples < FEW_SAMPLES.min(misses) {
            let samples = self.samples;
            findings.note(format!("The savings rest on only {samples} of the selected misses."));
        }
        if self.size_is_assumed {
            findings.note("The capture does not give the cache's size: set it with --llc.");
        }
        Ok(findings)
    }
}

/// Whether a set has far more than its part of all the misses.
#[inline(always)]
fn is_hot(own: u64, all: u64, sets: u64) -> bool {
    own.saturating_sub(100).saturating_mul(sets) > 8 * all
}

impl Cache {
    #[inline(always)]
    fn miss(&mut self, miss: Cursor) {
        let (line, row) = (miss.paddr().0 >> LINE_SHIFT, miss.row());
        let reuse = self.reuse.see(line);
        // Strides are in the addresses that the program used, as far as those are known.
        let page = miss.page().map_or(miss.frame().start().0, |page| page.0);
        let used = (page >> LINE_SHIFT) + miss.line_in_frame() as u64;
        let nearby = (&mut self.neighbourhoods, row.0);
        slot(&mut self.strides, row.index()).see(used, nearby, miss.is_selected());
        if !miss.is_selected() {
            return;
        }
        let sets = self.sets.len() as u64;
        let set = if sets.is_power_of_two() { line & (sets - 1) } else { line % sets };
        self.sets[set as usize].misses += 1;
        self.sets[set as usize].row.vote(row);
        let misses = self.strata[0].misses + self.strata[1].misses;
        let stratum = usize::from(is_hot(self.sets[set as usize].misses, misses, sets));
        self.strata[stratum].misses += 1;
        self.count_page(miss);
        self.count_gap(miss.time());
        if let Some(reuse) = reuse {
            self.count_reuse(miss.labels(), stratum, reuse);
        }
    }

    #[inline(always)]
    fn count_page(&mut self, miss: Cursor) {
        let (frame, process) = (miss.frame(), miss.process());
        let number = miss.page().unwrap_or_default().0 >> PAGE_SHIFT;
        let page = self.frames.entry(frame);
        if page.misses == 0 || page.number != number || page.process != process {
            if page.misses > 0 {
                self.pages.add((page.row, page.number, frame), page.misses);
            }
            *page = Page { process, row: miss.row(), number, misses: 0 };
        }
        page.misses += 1;
    }

    #[inline(always)]
    fn count_gap(&mut self, time: u64) {
        if time < self.counted_until {
            self.gaps.add(time.saturating_sub(self.last_miss));
        } else {
            self.counted_until = self.counted.ranges_from(time).next().map_or(0, |it| it.end);
        }
        self.last_miss = time;
    }

    /// The bus hides hits. Between two misses of a line, the program used the lines that missed
    /// and at most a cacheful of others, which bounds the true distance.
    fn count_reuse(&mut self, labels: Labels, stratum: usize, Reuse { distance, weight }: Reuse) {
        self.samples += 1;
        let stratum = &mut self.strata[stratum];
        stratum.sampled += weight;
        let bytes = distance.map(|lines| lines * LINE_SIZE);
        let saved_by_4x = weight * u64::from(bytes.is_some_and(|bytes| bytes < 4 * self.size));
        self.breakdown.add(labels, [0, 0, weight, saved_by_4x]);
        let Some(bytes) = bytes else { return };
        self.distances.add_many(bytes, weight);
        for (doubling, saved) in (1..).zip(&mut stratum.saved) {
            saved[0] += weight * u64::from(bytes < self.size << doubling);
            saved[1] += weight * u64::from(bytes + self.size < self.size << doubling);
        }
    }

    /// The share of the misses that a doubling would save: probably, and certainly.
    fn saved(&self, doubling: usize) -> [f64; 2] {
        let sampled = || self.strata.iter().filter(|stratum| stratum.sampled > 0);
        let misses = sampled().map(|stratum| stratum.misses).sum::<u64>().max(1) as f64;
        [0, 1].map(|kind| {
            let saved = |it: &Stratum| {
                it.misses as f64 * it.saved[doubling][kind] as f64 / it.sampled as f64
            };
            sampled().map(saved).sum::<f64>() / misses
        })
    }

    fn report_sizes(&self, findings: &mut Findings, misses: u64) {
        let sizes =
            || (0..DOUBLINGS).map(|it| (Cell::Bytes(self.size << (it + 1)), self.saved(it)));
        let [best, _] = self.saved(DOUBLINGS - 1);
        let enough = sizes().find(|(_, [saved, _])| *saved >= 0.9 * best);
        let is_known = self.samples > 0;
        findings.say(match enough.filter(|_| best > 0.05) {
            Some((size, [saved, _])) => {
                format!("A cache of {size} would save {} of them.", Cell::Share(saved))
            }
            None if is_known => "Even 64 times the cache would save under 5% of them.".into(),
            None => "They are too few to tell what a larger cache would save.".into(),
        });
        let rows = sizes().map(|(size, shares)| {
            let count = (misses as f64 * shares[0]).round() as u64;
            let [saved, certain] = shares.map(|share| is_known.then_some(Cell::Share(share)));
            row![size, is_known.then_some(count), saved, certain]
        });
        let heading = ("larger_caches", "What a larger cache would save", Extent::Whole);
        findings.table(heading, "size misses_saved share at_least", rows);
    }

    fn report_strides(&self, findings: &mut Findings, run: &Run) {
        let all = (0..).map(Row).zip(&self.strides);
        let all =
            all.flat_map(|(row, strides)| strides.list().into_iter().map(move |it| (row, it)));
        let mut all: Vec<_> = all.collect();
        all.sort_by_key(|(_, stride)| Reverse(stride.reads));
        let rows = all.into_iter().take(LISTED).map(|(row, stride)| {
            let share = Cell::share(stride.reads, self.breakdown.rows.get(row)[0]);
            row![run.label(row), Cell::Signed(stride.bytes), stride.reads, share]
        });
        let heading = ("strides", "Misses that repeat a stride", Extent::Top);
        findings.table(heading, &format!("{} stride_bytes misses of_its_misses", run.key()), rows);
    }

    fn report_pages(&mut self, findings: &mut Findings, run: &Run) {
        for (frame, page) in self.frames.iter().filter(|(_, page)| page.misses > 0) {
            self.pages.add((page.row, page.number, frame), page.misses);
        }
        let rows = self.pages.top(LISTED).into_iter().map(|((row, number, frame), misses)| {
            let vaddr = (number != 0).then_some(Cell::Address(number << PAGE_SHIFT));
            row![run.label(row), vaddr, Cell::Address(frame.start().0), misses]
        });
        let columns = format!("{} vaddr paddr misses", run.key());
        findings.table(("pages", "By page and frame", Extent::Top), &columns, rows);
        findings.notes.extend(self.pages.caveat("pages"));
    }

    fn report_sets(&self, findings: &mut Findings, run: &Run, misses: u64) {
        let mean = misses as f64 / self.sets.len() as f64;
        let mut sets: Vec<(u32, &Set)> = (0..).zip(&self.sets).filter(|s| s.1.misses > 0).collect();
        sets.sort_by_key(|(_, set)| Reverse(set.misses));
        if let Some((index, set)) = sets.first().filter(|s| {
            is_hot(s.1.misses, misses, self.sets.len() as u64) && run.is_programs(s.1.row.leader)
        }) {
            findings.say(format!(
                "Set {index} has {:.0} times the mean of misses: pad or realign {}.",
                set.misses as f64 / mean,
                run.label(set.row.leader)
            ));
        }
        let rows = sets.into_iter().take(LISTED).map(|(index, set)| {
            row![Cell::id(index), set.misses, set.misses as f64 / mean, run.label(set.row.leader)]
        });
        findings.table(("sets", "By cache set", Extent::Top), "set misses times_mean mostly", rows);
    }
}
