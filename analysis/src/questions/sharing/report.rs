//! The tables of `analyze sharing`, for one machine or several.

use hmtt_annotate::ProcessId;

use super::links::Sharing;
use super::messages::Messages;
use super::party::{Edge, End, Kind, Party};
use crate::breakdown::named;
use crate::questions::prelude::*;

pub(super) struct Machine<'a> {
    /// Empty if it is the only one.
    pub name: &'a str,
    pub sharing: Sharing,
    pub run: &'a Run<'a>,
}

impl Machine<'_> {
    fn label(&self, party: Party) -> String {
        let process = |id: ProcessId| self.run.catalogue().process(id);
        let name = match (party.thread, party.process.id().map(process)) {
            (Some(thread), _) => self.run.thread_label(thread),
            (None, Some(process)) => format!("{} (pid {})", process.name, process.pid),
            (None, None) => "[unknown]".into(),
        };
        if self.name.is_empty() { name } else { format!("{}: {name}", self.name) }
    }

    fn edges(&self, number: usize) -> impl Iterator<Item = Edge> {
        self.sharing.edges.top(usize::MAX).into_iter().map(move |((from, to, kind), count)| {
            let (kind, bytes) = match kind {
                Kind::Memory => ("memory", Some(count * LINE_SIZE)),
                Kind::Mapping => ("shared mapping", Some(count * PAGE_SIZE)),
                Kind::Futex => ("futex wake", None),
            };
            Edge {
                ends: [(number, from), (number, to)],
                kind,
                channel: None,
                count,
                bytes,
                latency: None,
            }
        })
    }
}

pub(super) fn report(machines: &[Machine]) -> Result<Findings, Error> {
    let [first, ..] = machines else { return Err(Error::Option("name a capture".into())) };
    let mut messages = Messages::default();
    if machines.iter().any(|machine| machine.sharing.messages > 0) {
        messages = Messages::pair(
            machines.iter().map(|it| (it.run.trace, &it.sharing.selected_messages)),
        )?;
    }
    let local = machines.iter().enumerate().flat_map(|(number, machine)| machine.edges(number));
    let mut edges: Vec<Edge> = local.chain(messages.edges()).collect();
    if edges.is_empty()
        && machines.iter().all(|machine| machine.run.catalogue().processes().is_empty())
    {
        let remedy =
            "`hmtt run` and `hmtt record` record them, and a classic trace needs its .kt file";
        return Err(first.run.lacks("no processes", remedy));
    }
    edges.sort_by_key(|edge| Reverse(edge.count));
    let label = |(machine, party): End| machines[machine].label(party);
    let mut findings = Findings::default();
    findings.say(match edges.first() {
        None => "No two threads or processes were seen to communicate.".into(),
        Some(Edge { ends: [from, to], kind, .. }) => format!(
            "Of {} links, the busiest is from {} to {} ({kind}).",
            Cell::Count(edges.len() as u64),
            label(*from),
            label(*to)
        ),
    });
    let rows = edges.iter().map(|edge| {
        let [from, to] = edge.ends.map(label);
        let nanos = |time: f64| Cell::Nanos(time.round() as i64);
        let (latency, error) =
            edge.latency.map(|(mean, error)| (nanos(mean), nanos(error))).unzip();
        row![
            from,
            to,
            edge.kind,
            edge.count,
            edge.bytes.map(Cell::Bytes),
            edge.channel.clone(),
            latency,
            error
        ]
    });
    let columns = "from to kind count bytes channel mean_latency_ns error_ns";
    findings.table(("edges", "Who talks to whom", Extent::Top), columns, rows);
    if machines.len() > 1 {
        let names: Vec<&str> = machines.iter().map(|machine| machine.name).collect();
        messages.clocks.report(&mut findings, &names);
    }
    report_processes(&mut findings, machines, &edges);
    report_received(&mut findings, machines);
    messages.report_unmatched(&mut findings);
    findings
        .notes
        .extend(machines.iter().filter_map(|machine| machine.sharing.edges.caveat("links")));
    findings.note(
        "Inferred: a memory link is a line that one party fetched, that was written back, and that \
         another then fetched. Data that passes within the cache never reaches the bus.",
    );
    Ok(findings)
}

fn report_processes(findings: &mut Findings, machines: &[Machine], edges: &[Edge]) {
    let mut sums = std::collections::BTreeMap::<(usize, Process), [[u64; 2]; 2]>::new();
    for edge in edges {
        for (end, (machine, party)) in edge.ends.into_iter().enumerate() {
            let sum = sums.entry((machine, party.process)).or_default();
            sum[0][end] += 1;
            sum[1][end] = sum[1][end]
                .saturating_add(edge.bytes.filter(|_| edge.kind != "shared mapping").unwrap_or(0));
        }
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(_, [_, bytes])| Reverse(bytes[0].saturating_add(bytes[1])));
    let rows = sums.into_iter().map(|((machine, process), [links, bytes])| {
        let totals = row![links[0], links[1], Cell::Bytes(bytes[0]), Cell::Bytes(bytes[1])];
        [machines[machine].run.process_cells(process), totals].concat()
    });
    let columns = "process pid links_out links_in bytes_out bytes_in";
    findings.table(("processes", "By process", Extent::Top), columns, rows);
}

fn report_received(findings: &mut Findings, machines: &[Machine]) {
    let layout = Layout {
        columns: "bytes_received",
        cells: &|[lines]: [u64; 1]| row![Cell::Bytes(lines * LINE_SIZE)],
        weight: &|[lines]| lines.into(),
        amount: &|[lines]| lines,
    };
    let received = || machines.iter().map(|it| (&it.sharing.memory.received, it.run));
    let rows = received().flat_map(|(lines, run)| lines.by_key(run));
    layout.report_rows(findings, machines[0].run, rows.collect());
    let objects = received().flat_map(|(lines, run)| lines.by_object(run));
    layout.report_objects(findings, machines[0].run, objects.map(named));
}
