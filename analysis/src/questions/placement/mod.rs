//! What belongs in a fast tier beside NVM or CXL memory, and what each policy would cost.

mod dram_cache;
mod tiers;

use hmtt_annotate::Group;

use self::dram_cache::DramCache;
use self::tiers::{Outcome, Tiers};
use super::prelude::*;

const SECONDS_PER_DAY: f64 = 86_400.0;

/// Which objects belong in a fast tier beside NVM or CXL memory; policies, wear and prefetching
#[derive(clap::Args)]
pub struct Options {
    /// The size of the fast tier
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = quantity::size)]
    fast: u64,
    /// The kind of slow tier, which sets its latencies
    #[arg(long, default_value = "cxl", ignore_case = true)]
    slow: Slow,
    /// The time of an access to the fast tier
    #[arg(long, value_name = "TIME", default_value = "90ns", value_parser = super::latency)]
    fast_latency: u64,
    /// The time of a read from the slow tier [default: 250ns for cxl, 300ns for nvm]
    #[arg(long, value_name = "TIME", value_parser = super::latency)]
    slow_read: Option<u64>,
    /// The time of a write to the slow tier [default: 250ns for cxl, 1us for nvm]
    #[arg(long, value_name = "TIME", value_parser = super::latency)]
    slow_write: Option<u64>,
    /// The time to move one page between the tiers
    #[arg(long, value_name = "TIME", default_value = "5us", value_parser = super::latency)]
    move_cost: u64,
    /// Migration considers a slow page after this many recent accesses
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    promote_after: u32,
    /// How many writes a line of the slow tier survives [default: 1e7 for nvm, no limit for cxl]
    #[arg(long, value_name = "N", value_parser = super::positive_number)]
    endurance: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Slow {
    Cxl,
    Nvm,
}

/// Nanoseconds. Pairs are for a read and a write.
#[derive(Clone, Copy)]
struct Costs {
    fast: f64,
    slow: [f64; 2],
    page_move: f64,
}

impl Costs {
    /// What these reads and writes gain by being in the fast tier.
    fn saving(&self, counts: [u64; 2]) -> f64 {
        counts.iter().zip(self.slow).map(|(&count, slow)| count as f64 * (slow - self.fast)).sum()
    }
}

struct Placement {
    size: u64,
    costs: Costs,
    endurance: Option<f64>,
    tiers: Tiers,
    cache: DramCache,
    /// Reads, writes and pages.
    breakdown: Breakdown<3>,
}

impl Options {
    pub(crate) fn start(&self, _: &Trace) -> Result<Box<dyn Analysis>, Error> {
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
        Ok(Box::new(Placement {
            size: self.fast,
            costs: Costs {
                fast: self.fast_latency as f64,
                slow: slow.map(|time| time as f64),
                page_move: self.move_cost as f64,
            },
            endurance: self.endurance.or(endurance),
            tiers: Tiers::new(self.fast / PAGE_SIZE, self.promote_after),
            cache: DramCache::new(self.fast / LINE_SIZE),
            breakdown: Breakdown::default(),
        }))
    }
}

impl Analysis for Placement {
    fn event(&mut self, happening: &Happening) {
        match happening.event.body {
            Body::Kernel(KernelEvent::Map { paddr, size, .. }) => {
                frames_of(paddr, size).for_each(|frame| self.tiers.map(frame));
            }
            Body::Kernel(KernelEvent::Unmap { paddr, size, .. }) => {
                frames_of(paddr, size).for_each(|frame| self.tiers.unmap(frame));
            }
            _ => {}
        }
    }

    fn bursts(&mut self, bursts: Bursts) {
        self.tiers.pages.prefetch(bursts.frames());
        for burst in bursts.filter(|burst| burst.common.selected) {
            let ([reads, writes], new_pages) = (burst.counts(), self.tiers.burst(&burst));
            self.breakdown.add(
                burst.common.owner,
                burst.common.process,
                [reads, writes, new_pages],
            );
            self.cache.burst(&burst);
        }
    }

    fn finish(self: Box<Self>, run: &Run) -> Result<Findings, Error> {
        let [reads, writes, _] = self.breakdown.total();
        run.require_accesses(reads + writes)?;
        let mut findings = Findings::default();
        let footprint = Cell::Bytes(self.tiers.footprint() * PAGE_SIZE);
        findings.say(format!(
            "The run used {footprint}, and the fast tier holds {}.",
            Cell::Bytes(self.size)
        ));
        findings.figure("fast_bytes", Cell::Bytes(self.size));
        findings.figure("footprint_bytes", footprint);
        let by_object = self.choose_objects(&mut findings, run);
        let policies = [
            ("all slow", self.tiers.hottest_first(0, &self.costs)),
            ("first touch", self.tiers.first_touch()),
            ("hottest first", self.tiers.hottest_first(self.size / PAGE_SIZE, &self.costs)),
            ("migration", self.tiers.migration()),
            ("by object", by_object),
        ];
        self.report_policies(&mut findings, run, &policies);
        if run.trust.sampled {
            findings
                .note("The counts are of samples, which cannot show wear or how a cache would do.");
        } else {
            self.cache.report(&mut findings, &self.costs);
        }
        let cells =
            |[reads, writes, pages]: [u64; 3]| row![reads, writes, Cell::Bytes(pages * PAGE_SIZE)];
        self.breakdown.report(
            &mut findings,
            run,
            "reads writes footprint",
            |[r, w, _]| r + w,
            cells,
        );
        let Costs { fast, slow: [read, write], page_move } = self.costs;
        findings.note(format!(
            "Modelled: {fast} ns a fast access, {read} ns a slow read, {write} ns a slow write and \
             {page_move} ns a page moved, with no overlap or queueing. Prefetches are never late."
        ));
        Ok(findings)
    }
}

impl Placement {
    /// Fills the tier with the objects that save the most time for each page.
    fn choose_objects(&self, findings: &mut Findings, run: &Run) -> Outcome {
        let density = |[reads, writes, pages]: [u64; 3]| {
            self.costs.saving([reads, writes]) / pages.max(1) as f64
        };
        // Preparation and unsure accesses lie in pages that other rows already stand for.
        let has_pages =
            |owner| !matches!(run.group(owner), Group::Preparation(_) | Group::Unsure(_));
        let mut owners: Vec<_> =
            self.breakdown.owners.iter().filter(|(owner, _)| has_pages(*owner)).collect();
        owners.sort_by(|a, b| density(b.1).total_cmp(&density(a.1)));
        let [reads, writes, _] = self.breakdown.total();
        let (mut room, mut slow, mut rows) = (self.size / PAGE_SIZE, [reads, writes], Vec::new());
        for (owner, counts @ [reads, writes, pages]) in owners {
            let (pages, share) =
                (pages.max(1), room.min(pages.max(1)) as f64 / pages.max(1) as f64);
            if room == 0 {
                break;
            }
            room = room.saturating_sub(pages);
            slow[0] -= (reads as f64 * share) as u64;
            slow[1] -= (writes as f64 * share) as u64;
            let saved = Cell::nanos((density(counts) * pages as f64 * share) as u64);
            let density = (reads + writes) as f64 / pages as f64;
            rows.push(row![
                run.label(owner),
                Cell::Bytes(pages * PAGE_SIZE),
                density,
                Cell::Share(share),
                saved
            ]);
        }
        rows.sort_by(|a, b| b[4].number().unwrap_or(0.0).total_cmp(&a[4].number().unwrap_or(0.0)));
        if let Some(best) = rows.first() {
            findings.say(format!("The most is gained by placing {} in it.", best[0]));
        }
        let heading = ("fast_objects", "What belongs in the fast tier", Extent::Top);
        findings.table(heading, "object footprint accesses_per_page placed saved_ns", rows);
        Outcome { slow, moves: 0, demotions: 0, worst_wear: None }
    }

    fn report_policies(&self, findings: &mut Findings, run: &Run, policies: &[(&str, Outcome)]) {
        let [reads, writes, _] = self.breakdown.total();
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
        let days = (run.span.end - run.span.start) as f64 / 1e9 / SECONDS_PER_DAY;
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
            [row![*name, fast, latency(outcome), outcome.moves], wear].concat()
        });
        let columns = "policy fast_share mean_access_ns pages_moved slow_written worst_page_writes lifetime_days";
        findings.table(("policies", "Policies", Extent::Whole), columns, rows);
    }
}
