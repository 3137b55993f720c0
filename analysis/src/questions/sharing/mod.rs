//! Which threads and processes communicate: through memory, futexes and the API's messages.

mod clocks;
mod memory;
mod messages;

use hmtt_annotate::{Catalogue, ProcessId, ThreadId, Trust};

use self::memory::SharedMemory;
use self::messages::Messages;
use super::prelude::*;
use crate::stream;

/// Which threads and processes communicate, on one machine or across several
#[derive(clap::Args)]
pub struct Options {}

/// A thread, or a process where the thread is not known.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Party {
    process: Process,
    thread: Option<ThreadId>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Kind {
    Memory,
    Mapping,
    Futex,
}

/// Counts by sender, receiver and kind.
type Edges = Ranking<(Party, Party, Kind)>;

struct Sharing {
    memory: SharedMemory,
    edges: Edges,
    /// `None` for a thread id that several processes have had.
    threads: FxHashMap<u32, Option<Party>>,
    last_seen: FxHashMap<u32, Party>,
    has_messages: bool,
}

/// A party, after the number of its capture.
type End = (usize, Party);

/// A row of the graph.
struct Edge {
    ends: [End; 2],
    kind: &'static str,
    channel: Option<String>,
    count: u64,
    bytes: Option<u64>,
    /// The mean, and how far the clocks may make it wrong.
    latency: Option<(f64, f64)>,
}

impl Options {
    pub(crate) fn start(&self, trace: &Trace) -> Result<Box<dyn Analysis>, Error> {
        Ok(Box::new(Sharing::new(trace.catalogue())))
    }
}

impl Party {
    fn of(happening: &Happening) -> Self {
        Self { process: happening.process, thread: happening.placed.thread }
    }

    /// A process may be any of its threads.
    fn differs_from(self, other: Self) -> bool {
        self.process != other.process || self.thread.zip(other.thread).is_some_and(|(a, b)| a != b)
    }
}

impl Sharing {
    fn new(catalogue: &Catalogue) -> Self {
        let mut threads = FxHashMap::default();
        for (index, thread) in catalogue.threads().iter().enumerate() {
            let party = Party {
                process: Process::of(Some(thread.process)),
                thread: Some(ThreadId::from_index(index)),
            };
            threads.entry(thread.tid).and_modify(|known| *known = None).or_insert(Some(party));
        }
        let (memory, edges, last_seen) = Default::default();
        Self { memory, edges, threads, last_seen, has_messages: false }
    }
}

impl Analysis for Sharing {
    fn event(&mut self, happening: &Happening) {
        self.memory.event(happening, &mut self.edges);
        if happening.placed.thread.is_some() {
            self.last_seen.insert(happening.event.tid, Party::of(happening));
        }
        match happening.event.body {
            Body::Kernel(KernelEvent::FutexWait { waker: Some(tid), .. }) if happening.in_range => {
                let only = self.threads.get(&tid).copied().flatten();
                if let Some(waker) = only.or_else(|| self.last_seen.get(&tid).copied())
                    && happening.selected
                {
                    self.edges.add((waker, Party::of(happening), Kind::Futex), 1);
                }
            }
            Body::Program(ProgramEvent::Send { .. } | ProgramEvent::Receive { .. }) => {
                self.has_messages = true;
            }
            _ => {}
        }
    }

    fn bursts(&mut self, bursts: Bursts) {
        self.memory.bursts(bursts, &mut self.edges);
    }

    fn finish(self: Box<Self>, run: &Run) -> Result<Findings, Error> {
        report(&[Machine { name: "", sharing: *self, run }])
    }
}

struct Machine<'a> {
    /// Empty if it is the only one.
    name: &'a str,
    sharing: Sharing,
    run: &'a Run<'a>,
}

/// The graph across captures from several machines, each with a name. Clocks are set against the
/// first one's.
pub fn sharing_across(captures: &[(String, Trace)]) -> Result<(Findings, Vec<Trust>), Error> {
    let (mut sharings, mut runs) = (Vec::new(), Vec::new());
    for (_, trace) in captures {
        let mut sharing = Sharing::new(trace.catalogue());
        runs.push(stream::pass(trace, &mut [&mut sharing])?);
        sharings.push(sharing);
    }
    let machines = captures.iter().zip(sharings).zip(&runs);
    let machines: Vec<_> =
        machines.map(|(((name, _), sharing), run)| Machine { name, sharing, run }).collect();
    Ok((report(&machines)?, runs.iter().map(|run| run.trust.clone()).collect()))
}

impl Machine<'_> {
    fn label(&self, party: Party) -> String {
        let process = |id: ProcessId| self.run.trace.catalogue().process(id);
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

fn report(machines: &[Machine]) -> Result<Findings, Error> {
    let [first, ..] = machines else { return Err(Error::Option("name a capture".into())) };
    let mut messages = Messages::default();
    if machines.iter().any(|machine| machine.sharing.has_messages) {
        messages = Messages::pair(machines.iter().map(|machine| machine.run.trace))?;
    }
    let local = machines.iter().enumerate().flat_map(|(number, machine)| machine.edges(number));
    let mut edges: Vec<Edge> = local.chain(messages.edges()).collect();
    if edges.is_empty()
        && machines.iter().all(|machine| machine.run.trace.catalogue().processes().is_empty())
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
    report_objects(&mut findings, machines);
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

fn report_objects(findings: &mut Findings, machines: &[Machine]) {
    let mut objects = Vec::new();
    for Machine { sharing, run, .. } in machines {
        objects.extend(
            sharing.memory.by_owner.iter().map(|(owner, [lines])| (lines, run.owner_cells(owner))),
        );
    }
    objects.sort_by_key(|(lines, _)| Reverse(*lines));
    let rows = objects
        .into_iter()
        .map(|(lines, name)| [name, row![Cell::Bytes(lines * LINE_SIZE)]].concat());
    findings.table(
        ("objects", "By object", Extent::Top),
        "object process pid bytes_received",
        rows,
    );
}
