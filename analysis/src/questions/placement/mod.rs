//! What belongs in a fast tier beside NVM or CXL memory, and what each policy would cost.

mod costs;
mod dram_cache;
mod footprints;
mod tiers;

use hmtt_annotate::Group;

use self::costs::Costs;
use self::dram_cache::DramCache;
use self::footprints::{BYTES, Counters, PREPARED, WEIGHTS};
use self::tiers::{Outcome, Tiers};
use super::prelude::*;

const SECONDS_PER_DAY: f64 = 86_400.0;

/// Times are nanoseconds. Those that are not given follow from the kind of slow tier.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The size of the fast tier.
    pub fast: u64,
    pub slow: Slow,
    pub fast_latency: u64,
    pub slow_read: Option<u64>,
    pub slow_write: Option<u64>,
    /// To move one page between the tiers.
    pub move_cost: u64,
    /// Migration considers a slow page after this many recent accesses.
    pub promote_after: u32,
    /// How many writes a line of the slow tier survives.
    pub endurance: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slow {
    Cxl,
    Nvm,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            fast: 64 << 20,
            slow: Slow::Cxl,
            fast_latency: 90,
            slow_read: None,
            slow_write: None,
            move_cost: 5000,
            promote_after: 256,
            endurance: None,
        }
    }
}

pub(crate) enum Note {
    Mapped(PhysAddr, u64),
    /// No process maps the frame any more.
    Released(Frame),
}

pub(crate) struct Placement {
    size: u64,
    costs: Costs,
    endurance: Option<f64>,
    tiers: Tiers,
    cache: DramCache,
    /// Of [`Counters`]. The footprints are of all accesses, selected or not.
    breakdown: Breakdown<6>,
}

impl Options {
    pub(crate) fn start(&self, setting: &Setting) -> Result<Placement, Error> {
        if self.fast < PAGE_SIZE {
            return Err(Error::Option(
                "--fast must be at least one page: give a size such as 64M".into(),
            ));
        }
        let (read, write, endurance) = match self.slow {
            Slow::Cxl => (250, 250, None),
            Slow::Nvm => (300, 1000, Some(1e7)),
        };
        let slow = [self.slow_read.unwrap_or(read), self.slow_write.unwrap_or(write)];
        if slow.iter().any(|&slow| slow < self.fast_latency) {
            return Err(Error::Option(
                "--slow-read and --slow-write must be at least --fast-latency".into(),
            ));
        }
        Ok(Placement {
            size: self.fast,
            costs: Costs {
                fast: self.fast_latency as f64,
                slow: slow.map(|time| time as f64),
                page_move: self.move_cost as f64,
                has_stalls: setting.trace.manifest().has_stalls(),
            },
            endurance: self.endurance.or(endurance),
            tiers: Tiers::new(self.fast / PAGE_SIZE, self.promote_after.max(1)),
            cache: DramCache::new(self.fast / LINE_SIZE),
            breakdown: Breakdown::default(),
        })
    }
}

impl Analysis for Placement {
    const WANTS: Wants = Wants { events: true, stalls: true, ..Wants::MODEL };
    type Note = Note;

    fn look(batch: &Batch, _: &Setting, notes: &mut Vec<Note>) {
        for placed in events_of(batch) {
            match placed.event.body {
                Body::Kernel(KernelEvent::Map { paddr, size, .. }) => {
                    notes.push(Note::Mapped(paddr, size));
                }
                // The page that is being unmapped is no sure holder by now.
                Body::Kernel(KernelEvent::Unmap { paddr, size, .. }) => {
                    let is_free = |frame: &Frame| !batch.view.holders(*frame).any(|it| it.is_sure);
                    notes.extend(frames_of(paddr, size).filter(is_free).map(Note::Released));
                }
                _ => {}
            }
        }
    }

    fn note(&mut self, note: Note) {
        match note {
            Note::Mapped(paddr, size) => frames_of(paddr, size).for_each(|it| self.tiers.map(it)),
            Note::Released(frame) => self.tiers.release(frame),
        }
    }

    fn accesses(&mut self, accesses: Accesses) {
        for access in accesses {
            self.tiers.prefetch(access.later_frame());
            self.cache.access(access);
            let weight = self.costs.weight(access);
            self.tiers.access(access, weight).add(access, &mut self.breakdown);
            if access.is_selected() {
                let [read, write] = access.counts();
                self.breakdown
                    .add(access.labels(), [read, write, read * weight, write * weight, 0, 0]);
            }
        }
    }

    fn finish(self, run: &Run) -> Result<Findings, Error> {
        let [reads, writes, ..] = self.breakdown.total();
        run.require_accesses(reads + writes)?;
        let mut findings = Findings::default();
        let footprint = Cell::Bytes(self.tiers.footprint() * PAGE_SIZE);
        findings.say(format!(
            "The run used {footprint}, and the fast tier holds {}.",
            Cell::Bytes(self.size)
        ));
        findings.figure("fast_bytes", Cell::Bytes(self.size));
        findings.figure("footprint_bytes", footprint);
        let by_key = self.choose_rows(&mut findings, run);
        let policies = [
            ("all slow", self.tiers.hottest_first(0, &self.costs)),
            ("first touch", self.tiers.first_touch()),
            ("hottest first", self.tiers.hottest_first(self.size / PAGE_SIZE, &self.costs)),
            ("migration", self.tiers.migration()),
            (&format!("by {}", run.key()), by_key),
        ];
        self.report_policies(&mut findings, run, &policies);
        if run.trust.sampled {
            findings
                .note("The counts are of samples, which cannot show wear or how a cache would do.");
        } else {
            self.cache.report(&mut findings, &self.costs);
        }
        let layout = Layout {
            columns: "reads writes footprint",
            cells: &|counts: Counters| row![counts[0], counts[1], Cell::Bytes(counts[BYTES])],
            weight: &|[reads, writes, ..]| (reads + writes).into(),
            amount: &|[reads, writes, ..]| reads + writes,
        };
        self.breakdown.report(&mut findings, run, &layout);
        let Costs { fast, slow: [read, write], page_move, has_stalls } = self.costs;
        findings.note(format!(
            "Modelled: {fast} ns a fast access, {read} ns a slow read, {write} ns a slow write and \
             {page_move} ns a page moved, with no overlap or queueing. Prefetches are never late."
        ));
        findings.note(match has_stalls {
            true => "Savings are by the capture's stalls, each taken to grow as the latency does.",
            false => "The capture has no stalls, so every access counts alike, even one that nothing waits for. \
                      A saving is a sum of latencies that would overlap, and can be longer than the run.",
        });
        Ok(findings)
    }
}

impl Placement {
    /// The rows that have pages. Each has its share of the kernel's work of clearing them.
    fn candidates(&self, run: &Run) -> Vec<(Row, Counters)> {
        let is_preparation = |row| matches!(run.group(row), Group::Preparation(_));
        let mut preparation = Counts::<6>::default();
        self.breakdown
            .rows
            .iter()
            .filter(|(row, _)| is_preparation(*row))
            .for_each(|(_, counts)| preparation.merge(&Counts(counts)));
        let prepared = self.breakdown.total()[PREPARED].max(1);
        let with_preparation = |(row, mut counts): (Row, Counters)| {
            let (pages, keeps_own) = (counts[PREPARED], !is_preparation(row));
            for (count, all) in counts[..BYTES].iter_mut().zip(preparation.0) {
                let share = (u128::from(all) * u128::from(pages) / u128::from(prepared)) as u64;
                *count = share + if keeps_own { *count } else { 0 };
            }
            (row, counts)
        };
        // An unsure access lies in a page that another row stands for.
        let sure = self
            .breakdown
            .rows
            .iter()
            .filter(|(row, _)| !matches!(run.group(*row), Group::Unsure(_)));
        sure.map(with_preparation).filter(|(_, [reads, writes, ..])| reads + writes > 0).collect()
    }

    /// Fills the tier with the objects, sites or the like that save the most time for each byte.
    fn choose_rows(&self, findings: &mut Findings, run: &Run) -> Outcome {
        let saving =
            |counts: Counters| self.costs.saving_by_weight([counts[WEIGHTS], counts[WEIGHTS + 1]]);
        let density = |counts: Counters| saving(counts) / counts[BYTES].max(LINE_SIZE) as f64;
        let mut candidates = self.candidates(run);
        candidates.sort_by(|a, b| density(b.1).total_cmp(&density(a.1)));
        // Then first touch never runs out of room, even if more frames than that are used in turn.
        let all_fits = self.tiers.peak() * PAGE_SIZE <= self.size;
        let (mut room, mut left, mut rows) =
            (if all_fits { u64::MAX } else { self.size }, self.breakdown.total(), Vec::new());
        let mut best = None;
        for (row, counts) in candidates {
            if room == 0 {
                break;
            }
            let share =
                if room >= counts[BYTES] { 1.0 } else { room as f64 / counts[BYTES] as f64 };
            room = room.saturating_sub(counts[BYTES]);
            left.iter_mut()
                .zip(counts)
                .for_each(|(left, own)| *left = left.saturating_sub((own as f64 * share) as u64));
            let per_page =
                ((counts[0] + counts[1]) * PAGE_SIZE) as f64 / counts[BYTES].max(LINE_SIZE) as f64;
            let saved = Cell::nanos((saving(counts) * share) as u64);
            if run.is_programs(row) {
                best = best.max(Some(((saving(counts) * share) as u64, Reverse(row))));
            }
            rows.push(row![
                run.label(row),
                Cell::Bytes(counts[BYTES]),
                per_page,
                Cell::Share(share),
                saved
            ]);
        }
        rows.sort_by(|a, b| b[4].number().unwrap_or(0.0).total_cmp(&a[4].number().unwrap_or(0.0)));
        findings.figure("peak_bytes", Cell::Bytes(self.tiers.peak() * PAGE_SIZE));
        if all_fits {
            findings.say("All of it fits, so there is nothing to choose.");
            left = Counters::default();
        } else if let Some((_, Reverse(best))) = best {
            findings.say(format!("The most is gained by placing {} in it.", run.label(best)));
        }
        let heading = ("fast_objects", "What belongs in the fast tier", Extent::Top);
        let columns = format!("{} footprint accesses_per_page placed saved_ns", run.key());
        findings.table(heading, &columns, rows);
        Outcome {
            slow: [left[0], left[1]],
            slow_weights: [left[WEIGHTS], left[WEIGHTS + 1]],
            ..Outcome::default()
        }
    }

    fn report_policies(&self, findings: &mut Findings, run: &Run, policies: &[(&str, Outcome)]) {
        let [reads, writes, ..] = self.breakdown.total();
        let accesses = reads + writes;
        let latency = |outcome: &Outcome| {
            let extra =
                self.costs.saving(outcome.slow) + outcome.moves as f64 * self.costs.page_move;
            self.costs.fast + extra / accesses as f64
        };
        let means = policies[1..4]
            .iter()
            .map(|(name, outcome)| format!("{:.0} ns with {name}", latency(outcome)));
        findings.say(format!("The mean access takes {}.", means.collect::<Vec<_>>().join(", ")));
        let days = run.counted.total() as f64 / 1e9 / SECONDS_PER_DAY;
        let rows = policies.iter().map(|(name, outcome)| {
            let lines_per_page = PAGE_SIZE / LINE_SIZE;
            let written = (outcome.slow[1] + outcome.demotions * lines_per_page) * LINE_SIZE;
            let wears_out = self.endurance.zip(outcome.worst_wear);
            let life =
                wears_out.map(|(limit, wear)| days * limit * lines_per_page as f64 / wear as f64);
            let fast = Cell::share(accesses - outcome.slow[0] - outcome.slow[1], accesses);
            let mut wear = row![Cell::Bytes(written), outcome.worst_wear, life];
            if run.trust.sampled {
                wear.fill(Cell::None);
            }
            let added = self.costs.saving_by_weight(outcome.slow_weights)
                + outcome.moves as f64 * self.costs.page_move;
            let added = if self.costs.has_stalls { Cell::nanos(added as u64) } else { Cell::None };
            [row![*name, fast, latency(outcome), outcome.moves], wear, vec![added]].concat()
        });
        let columns = "policy fast_share mean_access_ns pages_moved slow_written worst_page_writes lifetime_days added_stall_ns";
        findings.table(("policies", "Policies", Extent::Whole), columns, rows);
    }
}
