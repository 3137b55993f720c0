//! `hmtt report`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use hmtt_annotate::{Catalogue, Group, Key, Keys, Label, Report, Row, SampleFigures, Trace};
use hmtt_capture::CardKind;
use hmtt_files::Output;
use rayon::prelude::*;

use crate::findings::{self, Found, Page};
use crate::input::{self, Input};
use crate::setting::Setting;
use crate::terminal::{self, count, percent};

/// Show who causes the DRAM traffic
#[derive(clap::Args)]
pub struct Args {
    /// process, program, cgroup, thread, mapping, object, site, region, function, page, source, line,
    /// symbol or field; or a list, such as site,line [default: process, after the first findings]
    #[arg(long, value_name = "KEY")]
    by: Option<Keys>,
    /// What ranks the rows
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    sort: Order,
    /// Print the rows, and the trust figures, as JSON
    #[arg(long)]
    json: bool,
    /// Also write a page of charts and findings, which opens offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Give the page a panel for each analysis even if the trace is long, which takes three times as long
    #[arg(long, requires = "html")]
    all_analyses: bool,
    /// How many rows to list before summing up the rest; 0 for all [default: 40; all with --json]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Order {
    /// Reads and writes
    #[default]
    Traffic,
    /// The time that modelled cores waited
    Stall,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let page = args.html.map(|path| Output::replace(&path, &args.input.files())).transpose()?;
    let mut trace = args.input.open()?;
    let keys = args.by.unwrap_or(Key::Process.into());
    let top = args.top.or((!args.json).then_some(40)).filter(|top| *top > 0).unwrap_or(usize::MAX);
    trace.check_keys(keys)?;
    anyhow::ensure!(
        args.sort == Order::Traffic || trace.manifest().has_stalls(),
        "the capture has no stalls: `hmtt run` stores them, unless it is blind or its machine is the simple one"
    );
    let page = page.map(|file| Page {
        file,
        capture: &args.input.capture,
        has_all_analyses: args.all_analyses,
    });
    // A classic trace has no sites, and samples show no patterns.
    let may_have_findings =
        matches!(trace.manifest().card, CardKind::Virtual { .. } | CardKind::Real);
    let opens_with_findings =
        args.by.is_none() && !args.json && may_have_findings && findings::are_wanted();
    let (found, report) = input::with_progress(&mut trace, |trace| {
        let (mut found, count) = (None, || trace.measured_report(keys));
        if !opens_with_findings && page.is_none() {
            return anyhow::Ok((found, count()));
        }
        if trace.threads() == 1 {
            return Ok((Some(Found::of(trace, page)), count()));
        }
        // Each pass fills the cores that the other leaves idle. In one pool, its parts would queue.
        let pool = rayon::ThreadPoolBuilder::new().num_threads(trace.threads()).build()?;
        let report = pool.in_place_scope(|scope| {
            scope.spawn(|_| found = Some(Found::of(trace, page)));
            count()
        });
        Ok((found, report))
    })?;
    let advice = found.map(|found| found?.finish()).transpose()?;
    advice.filter(|_| opens_with_findings).as_ref().map(findings::show_first).transpose()?;
    let mut report = report?;
    if args.sort == Order::Stall {
        report.rows.par_sort_by_key(|row| std::cmp::Reverse(row.stall_ns));
    }
    if keys.needs().code || keys.needs().fields {
        input::warn_of_missing_names(trace.catalogue());
    }
    if args.json {
        sum_up(&mut report.rows, top);
        print_json(&report, keys, &Setting::of(&trace))?;
    } else {
        print_rows(&report, keys, top, trace.catalogue())?;
        terminal::print_line("")?;
        print_stalls(&report, &trace)?;
        input::print_unsure(keys, report.unsure, report.trust.accesses)?;
        input::print_trust(&report.trust)?;
    }
    if !trace.has_bus() {
        log::warn!("the capture has no bus trace; `hmtt events` and `hmtt who` show what it holds");
    }
    Ok(ExitCode::SUCCESS)
}

/// Says what removing the misses of the dearest row would win.
fn print_stalls(report: &Report, trace: &Trace) -> anyhow::Result<()> {
    let stall = |row: &Row| row.stall_ns.unwrap_or(0);
    let own = report.rows.iter().filter(|row| row.group != Group::Tracer);
    let Some(worst) = own.clone().max_by_key(|row| stall(row)).filter(|row| stall(row) > 0) else {
        return Ok(());
    };
    let (all, length) = (own.map(stall).sum(), trace.timing()?.counted_ns);
    let cpus = trace
        .cpus()
        .filter(|cpus| *cpus > 1)
        .map_or(String::new(), |cpus| format!(" on {cpus} CPUs"));
    Ok(terminal::print_line(&format!(
        "Modelled: cores waited {} for DRAM, in {}{cpus}. {} caused the most: without its misses, they would wait at most {} less.",
        terminal::milliseconds(all),
        terminal::milliseconds(length),
        worst.name,
        terminal::milliseconds(stall(worst)),
    ))?)
}

/// Makes one row of all after the first `top`, but for the tracer's, which comparisons leave out.
fn sum_up(rows: &mut Vec<Row>, top: usize) {
    let is_tracers = |row: &Row| {
        row.group == Group::Tracer || row.names.iter().any(|(_, name)| name == Label::TRACER)
    };
    let rest = Vec::from_iter(rows.extract_if(top.min(rows.len()).., |row| !is_tracers(row)));
    rows.extend((!rest.is_empty()).then(|| Row {
        group: Group::Unknown,
        name: "[smaller rows]".into(),
        pid: None,
        reads: rest.iter().map(|row| row.reads).sum(),
        writes: rest.iter().map(|row| row.writes).sum(),
        cgroup: None,
        names: Vec::new(),
        used: None,
        fetches_per_line: None,
        stall_ns: rest.iter().map(|row| row.stall_ns).sum(),
        samples: None,
    }));
}

/// A row to a line. There may be millions, so threads spell them out.
fn print_json(
    Report { rows, unsure, trust }: &Report,
    keys: Keys,
    setting: &Setting,
) -> io::Result<()> {
    const PART: usize = 1 << 10;
    let spell = |rows: &[Row]| -> io::Result<Vec<u8>> {
        let mut text = Vec::with_capacity(rows.len() * 128);
        for row in rows {
            text.extend(b",\n    ");
            terminal::append_json(&mut text, row)?;
        }
        Ok(text)
    };
    let (mut out, mut commas_to_skip) = (io::stdout().lock(), 1);
    write!(out, "{{\n  \"rows\": [")?;
    for round in rows.chunks(64 * PART) {
        for text in round.par_chunks(PART).map(spell).collect::<io::Result<Vec<_>>>()? {
            out.write_all(&text[std::mem::take(&mut commas_to_skip)..])?;
        }
    }
    let (trust, run) = (serde_json::to_string(trust)?, terminal::json_line(setting)?);
    writeln!(
        out,
        "\n  ],\n  \"unsure\": {unsure},\n  \"trust\": {trust},\n  \"by\": \"{keys}\",\n  \"run\": {run}}}"
    )
}

/// A column that only some captures have figures for.
type Figure = (&'static str, fn(&Row, u64) -> Option<String>);

fn weight(samples: &SampleFigures) -> u64 {
    samples.weighted_reads.saturating_add(samples.weighted_writes)
}

/// Each gets the weight of all rows too.
const FIGURES: [Figure; 7] = [
    ("stall", |row, _| row.stall_ns.map(terminal::milliseconds)),
    ("used", |row, _| row.used.map(terminal::share)),
    ("fetches", |row, _| row.fetches_per_line.map(|times| format!("{times:.1}"))),
    ("weighted", |row, _| row.samples.as_deref().map(weight).map(count)),
    ("w. share", |row, all| Some(percent(weight(row.samples.as_ref()?), all))),
    ("latency", |row, _| Some(format!("{:.0}", row.samples.as_ref()?.latency?))),
    ("from memory", |row, _| {
        let samples =
            row.samples.as_ref().filter(|it| it.levels.keys().any(|level| *level != "unknown"))?;
        Some(percent(samples.levels.get("memory").copied().unwrap_or(0), weight(samples)))
    }),
];

fn print_rows(report: &Report, keys: Keys, top: usize, catalogue: &Catalogue) -> io::Result<()> {
    let (listed, rest) = report.rows.split_at(top.min(report.rows.len()));
    let weights = report.rows.iter().filter_map(|row| row.samples.as_deref()).map(weight);
    let all = weights.fold(0, u64::saturating_add);
    let has_any = |(_, figure): &Figure| listed.iter().any(|row| figure(row, all).is_some());
    let figures = Vec::from_iter(FIGURES.into_iter().filter(has_any));

    let cells =
        |[reads, writes]: [u64; 2], row: Option<&Row>, owner: String, names: Vec<String>| {
            let counts =
                [count(reads), count(writes), percent(reads + writes, report.trust.accesses)];
            let own = figures
                .iter()
                .map(|(_, figure)| row.and_then(|row| figure(row, all)).unwrap_or_default());
            counts
                .into_iter()
                .chain(own)
                .chain((keys != Key::Cgroup && keys != Key::Program).then_some(owner))
                .chain(names)
                .collect()
        };
    let owner = |row: &Row| match catalogue.group_process(row.group).map(|id| catalogue.process(id))
    {
        Some(process) if keys.contains(&Key::Process) => process.pid.to_string(),
        Some(process) => format!("{} ({})", process.name, process.pid),
        None => String::new(),
    };
    let names = |row: &Row| match keys.len() {
        1 => vec![row.name.clone()],
        _ => row.names.iter().map(|(_, name)| name.clone()).collect(),
    };
    let row = |row: &Row| cells([row.reads, row.writes], Some(row), owner(row), names(row));
    let mut rows: Vec<Vec<String>> = listed.iter().map(row).collect();
    if !rest.is_empty() {
        let counts =
            [rest.iter().map(|row| row.reads).sum(), rest.iter().map(|row| row.writes).sum()];
        let name = format!("({} more; --top lists them)", count(rest.len() as u64));
        rows.push(cells(counts, None, String::new(), vec![name]));
    }
    let owner = match *keys {
        _ if keys.contains(&Key::Process) => Some("pid"),
        [Key::Cgroup | Key::Program] => None,
        _ => Some("process"),
    };
    let headers =
        ["reads", "writes", "share"].into_iter().chain(figures.iter().map(|(title, _)| *title));
    terminal::print_table(
        &Vec::from_iter(headers.chain(owner).chain(keys.iter().map(|key| key.name()))),
        &rows,
    )
}
