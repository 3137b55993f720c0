//! Row-buffer hits, conflicts and empties, and which objects close each other's rows.

use std::collections::BTreeMap;

use hmtt_machine::dram::{BankName, Banks, Dram, Outcome, PagePolicy};

use super::memory::Memory;
use super::prelude::*;

/// Conflicts among this many first rows are counted in a square table, and need no hashing.
const DENSE: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub memory: Memory,
    /// Refresh closes each rank's rows once every tREFI. It always does in a modelled machine's own DRAM.
    pub refresh: bool,
}

pub(crate) struct Rows {
    dram: Dram,
    refresh: bool,
    banks: Banks,
    /// Who last used each bank.
    users: Vec<Row>,
    by_bank: Vec<Counts<3>>,
    breakdown: Breakdown<3>,
    pairs: Ranking<(Row, Row)>,
    dense_pairs: Vec<u64>,
    beyond_map: u64,
}

impl Options {
    pub(crate) fn start(&self, setting: &Setting) -> Result<Rows, Error> {
        let (dram, is_own) = self.memory.load(setting.trace)?;
        let refresh = self.refresh || is_own;
        let interval = || dram.timing.map(|timing| timing.refi).ok_or_else(|| dram.lacks("timing"));
        Ok(Rows {
            refresh,
            banks: Banks::new(&dram, dram.page_policy, refresh.then(interval).transpose()?),
            users: vec![Row::default(); dram.map.banks()],
            by_bank: vec![Counts::default(); dram.map.banks()],
            breakdown: Breakdown::default(),
            pairs: Ranking::default(),
            dense_pairs: vec![0; DENSE * DENSE],
            beyond_map: 0,
            dram,
        })
    }
}

impl Analysis for Rows {
    const WANTS: Wants = Wants::MODEL;
    type Note = ();

    fn accesses(&mut self, accesses: Accesses) {
        let end = self.dram.map.end();
        for access in accesses {
            let (outcome, bank) = self.banks.access(access.paddr(), access.time());
            let user = std::mem::replace(&mut self.users[bank as usize], access.row());
            if !access.is_selected() {
                continue;
            }
            self.by_bank[bank as usize].0[outcome as usize] += 1;
            self.breakdown.count(access.labels(), outcome as usize);
            self.beyond_map += u64::from(access.paddr() >= end);
            let (first, second) = (user.min(access.row()), user.max(access.row()));
            let is_conflict = outcome == Outcome::Conflict;
            if second.index() < DENSE {
                self.dense_pairs[first.index() * DENSE + second.index()] += u64::from(is_conflict);
            } else if is_conflict {
                self.pairs.add((first, second), 1);
            }
        }
    }

    fn finish(mut self, run: &Run) -> Result<Findings, Error> {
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
        self.report_pairs(&mut findings, run, [hits, conflicts]);
        let layout = Layout {
            columns: "hits conflicts empty hit_rate",
            cells: &cells,
            weight: &|[_, conflicts, empty]| (conflicts + empty).into(),
            amount: &|counts| counts.iter().sum(),
        };
        self.breakdown.report(&mut findings, run, &layout);
        self.report_banks(&mut findings);
        self.explain(&mut findings);
        Ok(findings)
    }
}

fn cells([hits, conflicts, empty]: [u64; 3]) -> Vec<Cell> {
    row![hits, conflicts, empty, Cell::share(hits, hits + conflicts + empty)]
}

impl Rows {
    fn report_pairs(&mut self, findings: &mut Findings, run: &Run, [hits, conflicts]: [u64; 2]) {
        for (index, &count) in self.dense_pairs.iter().enumerate().filter(|it| *it.1 > 0) {
            let [first, second] = [index / DENSE, index % DENSE].map(|row| Row(row as u32));
            self.pairs.add((first, second), count);
        }
        let top = self.pairs.top(LISTED);
        if let Some(&((first, second), count)) = top
            .iter()
            .find(|((first, second), _)| run.is_programs(*first) && run.is_programs(*second))
            && count >= FEWEST_FOR_ADVICE.max(conflicts / 10).max(hits / 20)
        {
            let (share, name) = (Cell::share(count, conflicts), run.label(first));
            findings.say(match first == second {
                true => format!("{name} has {share} of the conflicts with itself: visit it in the order of its addresses, or pad its parts by 8 KiB."),
                false => format!("{name} and {} have {share} of the conflicts with each other: shift one of them by 8 KiB.", run.label(second)),
            });
        }
        let rows = top.into_iter().map(|((first, second), count)| {
            row![run.label(first), run.label(second), count, Cell::share(count, conflicts)]
        });
        let title = format!("Pairs that close each other's rows, by {}", run.key());
        findings.table(("pairs", &title, Extent::Top), "first second conflicts share", rows);
        findings.notes.extend(self.pairs.caveat("pairs"));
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
