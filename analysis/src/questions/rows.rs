//! Row-buffer hits, conflicts and empties, and which objects close each other's rows.

use std::collections::BTreeMap;

use super::prelude::*;
use hmtt_machine::dram::{BankName, Banks, Dram, Outcome, PagePolicy};

/// Row-buffer hits and conflicts, and the objects that conflict most
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    memory: super::Memory,
    /// Let refresh close each rank's rows once every tREFI
    #[arg(long)]
    refresh: bool,
}

struct Rows {
    dram: Dram,
    refresh: bool,
    banks: Banks,
    /// Who last used each bank.
    users: Vec<Owner>,
    by_bank: Vec<Counts<3>>,
    breakdown: Breakdown<3>,
    pairs: Ranking<(Owner, Owner)>,
    /// An object's conflicts with itself are the commonest, and need no hashing.
    own_conflicts: ByOwner<1>,
    beyond_map: u64,
}

impl Options {
    pub(crate) fn start(&self, _: &Trace) -> Result<Box<dyn Analysis>, Error> {
        let dram = self.memory.load()?;
        let interval = || dram.timing.map(|timing| timing.refi).ok_or_else(|| dram.lacks("timing"));
        Ok(Box::new(Rows {
            refresh: self.refresh,
            banks: Banks::new(&dram, dram.page_policy, self.refresh.then(interval).transpose()?),
            users: vec![Owner::default(); dram.map.banks()],
            by_bank: vec![Counts::default(); dram.map.banks()],
            breakdown: Breakdown::default(),
            pairs: Ranking::default(),
            own_conflicts: ByOwner::default(),
            beyond_map: 0,
            dram,
        }))
    }
}

impl Analysis for Rows {
    fn input(&self) -> Input {
        Input::Accesses
    }

    fn bursts(&mut self, bursts: Bursts) {
        let end = self.dram.map.end();
        for burst in bursts {
            let Common { owner, process, selected, .. } = burst.common;
            let (mut outcomes, mut own_conflicts) = ([0; 3], 0);
            for &touch in burst.touches {
                // An access that the filters leave out still opens its row.
                let (outcome, bank) = self.banks.access(burst.paddr(touch), touch.time());
                let previous = std::mem::replace(&mut self.users[bank as usize], owner);
                if !selected {
                    continue;
                }
                self.by_bank[bank as usize].0[outcome as usize] += 1;
                outcomes[outcome as usize] += 1;
                self.beyond_map += u64::from(burst.paddr(touch) >= end);
                let conflict = outcome == Outcome::Conflict;
                own_conflicts += u64::from(conflict & (previous == owner));
                if conflict & (previous != owner) {
                    self.pairs.add((previous.min(owner), previous.max(owner)), 1);
                }
            }
            self.breakdown.add(owner, process, outcomes);
            self.own_conflicts.add(owner, [own_conflicts]);
        }
    }

    fn finish(mut self: Box<Self>, run: &Run) -> Result<Findings, Error> {
        let [hits, conflicts, empty] = self.breakdown.total();
        let accesses = run.require_every_access(hits + conflicts + empty)?;
        let mut findings = Findings::default();
        findings.figure("hits", hits);
        findings.figure("conflicts", conflicts);
        findings.figure("empty", empty);
        findings.figure("dram", self.dram.name.as_str());
        findings.figure("page_policy", self.dram.page_policy.name());
        let part = |count| format!("{} ({})", Cell::Count(count), Cell::share(count, accesses));
        findings.say(format!(
            "Of {} accesses, {} hit an open row, {} conflicted with one, and {} found the bank empty.",
            Cell::Count(accesses),
            part(hits),
            part(conflicts),
            part(empty)
        ));
        if let Some(timing) = self.dram.timing {
            let opening = (conflicts + empty) as f64 * timing.rcd + conflicts as f64 * timing.rp;
            let added = opening / accesses as f64;
            findings.figure("added_latency_ns", added);
            findings
                .say(format!("Opening and closing rows adds {added:.1} ns to the mean access."));
        }
        self.report_pairs(&mut findings, run, conflicts);
        let columns = "hits conflicts empty hit_rate";
        self.breakdown.report(&mut findings, run, columns, |[_, c, e]| c + e, cells);
        self.report_banks(&mut findings);
        self.explain(&mut findings);
        Ok(findings)
    }
}

fn cells([hits, conflicts, empty]: [u64; 3]) -> Vec<Cell> {
    row![hits, conflicts, empty, Cell::share(hits, hits + conflicts + empty)]
}

impl Rows {
    fn report_pairs(&mut self, findings: &mut Findings, run: &Run, conflicts: u64) {
        for (owner, [count]) in self.own_conflicts.iter() {
            self.pairs.add((owner, owner), count);
        }
        let rows = self.pairs.top(LISTED).into_iter().map(|((first, second), count)| {
            row![run.label(first), run.label(second), count, Cell::share(count, conflicts)]
        });
        let heading = ("pairs", "Objects that close each other's rows", Extent::Top);
        findings.table(heading, "first second conflicts share", rows);
        findings.notes.extend(self.pairs.caveat("pairs of objects"));
    }

    fn report_banks(&self, findings: &mut Findings) {
        let grouped = |depth: usize| {
            let mut groups: BTreeMap<Vec<u32>, Counts<3>> = BTreeMap::new();
            for (bank, counts) in (0..).zip(&self.by_bank) {
                let BankName { channel, rank, bank } = self.dram.map.name(bank);
                groups.entry([channel, rank, bank][..depth].to_vec()).or_default().merge(counts);
            }
            groups.into_iter().map(|(name, counts)| {
                name.into_iter().map(Cell::id).chain(cells(counts.0)).collect::<Vec<_>>()
            })
        };
        let channels = if grouped(1).len() > 1 { Extent::Whole } else { Extent::Detail };
        let columns = "channel hits conflicts empty hit_rate";
        findings.table(("channels", "By channel", channels), columns, grouped(1));
        let columns = "channel rank hits conflicts empty hit_rate";
        findings.table(("ranks", "By rank", Extent::Whole), columns, grouped(2));
        let mut banks: Vec<_> = grouped(3).collect();
        banks.sort_by_key(|row| Reverse(row[4].number().map(|conflicts| conflicts as u64)));
        let columns = "channel rank bank hits conflicts empty hit_rate";
        findings.table(("banks", "By bank", Extent::Top), columns, banks);
    }

    fn explain(&self, findings: &mut Findings) {
        let policy = match (self.dram.page_policy, self.refresh) {
            (PagePolicy::Closed, _) => "closed pages",
            (PagePolicy::Open, true) => "open pages with refresh",
            (PagePolicy::Open, false) => "open pages without refresh",
        };
        findings.note(format!(
            "Modelled: the address map {}, {policy}, and requests served in the order of the bus.",
            self.dram.name
        ));
        if self.beyond_map > 0 {
            findings.note(format!(
                "{} accesses lie beyond the map's {}; their upper address bits count as row bits.",
                Cell::Count(self.beyond_map),
                Cell::Bytes(self.dram.map.end().0)
            ));
        }
    }
}
