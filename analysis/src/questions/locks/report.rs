//! The tables of `analyze locks`.

use std::collections::BTreeMap;

use hmtt_annotate::{Group, SiteId};
use hmtt_protocol::event::LockKind;

use super::model::{Lock, Locks, MOST_LOCKS};
use super::order::{Edge, LockId, Risk};
use super::totals::Totals;
use super::usage::Place;
use crate::questions::prelude::*;

const FURTHER_LOCKS: &str = "[further locks]";

/// The longest wait first.
const LAYOUT: Layout<Totals> = Layout {
    columns: "acquisitions contended wait_ns longest_wait_ns hold_ns longest_hold_ns",
    cells: &|totals| {
        let times = [totals.wait, totals.longest_wait, totals.hold, totals.longest_hold];
        [row![totals.acquisitions, totals.contended], times.map(Cell::nanos).into()].concat()
    },
    weight: &|totals| u128::from(totals.wait) << u64::BITS | u128::from(totals.acquisitions),
    amount: &|totals| totals.acquisitions,
};

impl Lock {
    fn is_held(&self) -> bool {
        self.kind.is_some_and(|kind| kind != LockKind::Condition)
    }

    fn group(&self) -> Option<Group> {
        self.address.map(|(_, place)| place.group)
    }

    fn name(&self, run: &Run) -> String {
        let Some((_, Place { group, offset })) = self.address else { return FURTHER_LOCKS.into() };
        let name = Place::name(group, run.catalogue());
        match offset {
            None | Some(0) => name,
            Some(offset) => format!("{name}+{offset:#x}"),
        }
    }

    fn cells(&self, run: &Run) -> Vec<Cell> {
        let kind = match self.kind {
            Some(LockKind::Mutex) => "mutex",
            Some(LockKind::Read | LockKind::Write) => "rwlock",
            Some(LockKind::Spin) => "spin",
            Some(LockKind::Condition) => "condition",
            None => "futex",
        };
        let vaddr = self.address.map(|(vaddr, _)| Cell::Address(vaddr.0));
        row![self.name(run), vaddr, run.process_cells(self.process).pop(), kind]
    }
}

fn site_name(run: &Run, site: Option<SiteId>) -> String {
    site.map_or_else(|| "[no stack]".into(), |site| run.catalogue().site_name(site))
}

impl Locks {
    pub(super) fn report(&self, run: &Run) -> Result<Findings, Error> {
        let used = self.locks.iter().filter(|lock| lock.totals.acquisitions > 0);
        let (locks, mut others): (Vec<&Lock>, Vec<&Lock>) = used.partition(|lock| lock.is_held());
        if locks.is_empty() && others.is_empty() {
            let remedy = "`hmtt run` and `hmtt record --heap shim` record the pthread locks of \
                          dynamically linked programs";
            return Err(run.lacks("no lock or futex events", remedy));
        }
        let mut findings = Findings::default();
        self.summarise(&mut findings, run, &locks);
        let rows = locks.iter().map(|lock| (lock.cells(run), lock.totals));
        LAYOUT.rank(&mut findings, ("locks", "By lock", Extent::Top), "lock vaddr pid kind", rows);
        let sites = self.sites.iter().map(|(&(process, site), totals)| {
            (row![site_name(run, site), run.process_cells(process).pop()], *totals)
        });
        let heading = ("sites", "By the place of the call", Extent::Top);
        LAYOUT.rank(&mut findings, heading, "site pid", sites);
        self.report_blocking(&mut findings, run);
        self.report_order(&mut findings, run);
        self.report_owners(&mut findings, run, &locks);

        others.sort_by_key(|lock| Reverse(lock.totals.wait));
        let rows = others.iter().map(|lock| {
            let Totals { acquisitions, wait, longest_wait, .. } = lock.totals;
            [lock.cells(run), row![acquisitions, Cell::nanos(wait), Cell::nanos(longest_wait)]]
                .concat()
        });
        let heading = ("sleeps", "Waits on condition variables and futexes", Extent::Top);
        findings.table(heading, "on vaddr pid kind waits wait_ns longest_wait_ns", rows);
        let columns = "from_ns below_ns count share";
        findings.table(("waits", "Waits", Extent::Detail), columns, self.waits.rows(Cell::nanos));
        findings.table(("holds", "Holds", Extent::Detail), columns, self.holds.rows(Cell::nanos));
        let rows = self.sequence.iter().map(|&(time, step, wait)| {
            let lock = &self.locks[step.lock];
            let thread = self.thread_name(run, lock.process, step.tid);
            row![
                Cell::nanos(time),
                lock.name(run),
                thread,
                site_name(run, step.site),
                Cell::nanos(wait)
            ]
        });
        let heading = ("sequence", "Acquisitions in order", Extent::Detail);
        findings.table(heading, "time_ns lock thread site wait_ns", rows);
        Ok(findings)
    }

    fn summarise(&self, findings: &mut Findings, run: &Run, locks: &[&Lock]) {
        let mut all = Totals::default();
        locks.iter().for_each(|lock| all.merge(&lock.totals));
        findings.figure("acquisitions", all.acquisitions);
        findings.figure("contended", all.contended);
        findings.figure("wait_ns", Cell::nanos(all.wait));
        findings.say(match locks.len() {
            0 => {
                "No lock calls were recorded, only sleeps; `--heap shim` records the calls.".into()
            }
            count => format!(
                "Of {} acquisitions of {} locks, {} had to wait, for {} in all.",
                Cell::Count(all.acquisitions),
                Cell::Count(count as u64),
                Cell::Count(all.contended),
                Cell::nanos(all.wait)
            ),
        });
        if let Some(worst) =
            locks.iter().max_by_key(|lock| lock.totals.wait).filter(|_| all.wait > 0)
        {
            let share = Cell::share(worst.totals.wait, all.wait);
            findings.say(format!("{share} of the waiting was for {}.", worst.name(run)));
        }
        if self.lost > 0 {
            findings
                .note(format!("The programs lost {} events, so counts may be short.", self.lost));
        }
        if self.locks.len() > MOST_LOCKS || self.order.dropped > 0 {
            findings.note("There were too many locks to follow the order of all.");
        }
    }

    fn thread_name(&self, run: &Run, process: Process, tid: u32) -> String {
        match (self.threads.get(&(process, tid)), tid) {
            (Some(&thread), _) => run.thread_label(thread),
            (None, 0) => "[unknown]".into(),
            (None, tid) => format!("thread {tid}"),
        }
    }

    fn report_blocking(&self, findings: &mut Findings, run: &Run) {
        let mut pairs: Vec<_> = self.blocked.iter().collect();
        pairs.sort_by_key(|&(key, [_, wait])| (Reverse(wait), key));
        let rows = pairs.into_iter().take(LISTED).map(
            |(&(process, holder, waiter, lock), &[waits, wait])| {
                let [holder, waiter] =
                    [holder, waiter].map(|tid| self.thread_name(run, process, tid));
                row![holder, waiter, self.locks[lock].name(run), waits, Cell::nanos(wait)]
            },
        );
        let heading = ("blocking", "Who blocked whom", Extent::Top);
        findings.table(heading, "holder waiter lock waits wait_ns", rows);
    }

    fn report_order(&self, findings: &mut Findings, run: &Run) {
        let name = |lock: LockId| self.locks[lock].name(run);
        let cells = |edge: &Edge| {
            let thread = self.thread_name(run, self.locks[edge.held.lock].process, edge.taken.tid);
            row![
                name(edge.held.lock),
                name(edge.taken.lock),
                site_name(run, edge.taken.site),
                thread,
                edge.count
            ]
        };
        let (cycles, more) = self.order.cycles();
        let deadly = cycles.iter().filter(|(risk, _)| *risk == Risk::Deadlock).count();
        findings.figure("inversion_count", cycles.len() as u64);
        findings.figure("possible_deadlocks", deadly as u64);
        if !cycles.is_empty() {
            let count = format!("{}{}", if more { "more than " } else { "" }, cycles.len());
            findings.say(format!(
                "Inversions of the lock order: {count}, of which {deadly} could deadlock."
            ));
        } else if self.order.edges.values().any(|edge| edge.count > 0) {
            findings.say("Nested locks were always taken in one order.");
        }
        let rows = (1..).zip(&cycles).flat_map(|(number, (risk, edges))| {
            let risk = match *risk {
                Risk::Deadlock => "deadlock".into(),
                Risk::OneThread => "one thread only".into(),
                Risk::Readers => "readers only".into(),
                Risk::Guarded(guard) => format!("guarded by {}", name(guard)),
            };
            edges
                .iter()
                .map(move |edge| [row![Cell::id(number), risk.as_str()], cells(edge)].concat())
        });
        let heading = ("inversions", "Inversions", Extent::Top);
        findings.table(heading, "cycle risk holding took site thread times", rows);
        let mut edges: Vec<&Edge> = self.order.edges.values().filter(|it| it.count > 0).collect();
        edges.sort_by_key(|edge| Reverse(edge.count));
        let heading = ("order", "Order of nested locks", Extent::Top);
        findings.table(
            heading,
            "holding took site thread times",
            edges.into_iter().take(LISTED).map(cells),
        );
    }

    fn report_owners(&self, findings: &mut Findings, run: &Run, locks: &[&Lock]) {
        let mut processes: BTreeMap<Process, Totals> = BTreeMap::new();
        let mut objects: BTreeMap<(Process, String), Totals> = BTreeMap::new();
        for lock in locks {
            processes.entry(lock.process).or_default().merge(&lock.totals);
            let name = |group| Place::name(group, run.catalogue());
            let object = lock.group().map_or(FURTHER_LOCKS.into(), name);
            objects.entry((lock.process, object)).or_default().merge(&lock.totals);
        }
        LAYOUT.report_processes(findings, run, processes);
        let groups = self.groups.iter().map(|(&group, &totals)| (run, group, totals));
        LAYOUT.report_rows(findings, run, groups.collect());
        let objects = objects.into_iter().map(|((process, object), totals)| {
            ([row![object], run.process_cells(process)].concat(), totals)
        });
        LAYOUT.report_objects(findings, run, objects);
    }
}
