//! `hmtt events`

mod fields;

use std::io::{self, Write};
use std::process::ExitCode;

use hmtt_annotate::{Catalogue, Placed, ThreadId};
use hmtt_capture::CardKind;
use hmtt_protocol::event::{Body, ProgramEvent};
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::Value;

use crate::input::Input;
use crate::terminal;

/// List the events, one JSON object a line
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
}

#[derive(Serialize)]
struct Line {
    /// From the start of the trace, as the filters count.
    time_ns: u64,
    kind: &'static str,
    pid: u32,
    tid: u32,
    #[serde(flatten)]
    fields: Value,
    /// `CLOCK_MONOTONIC` of the machine under test.
    kernel_ns: u64,
    /// Whether the card saw its marker.
    marked: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let trace = args.input.open()?;
    let (catalogue, filter) = (trace.catalogue(), trace.filter());
    let mut region = filter.region.as_deref().map(Region::new);
    if let Some(region) = &mut region {
        for placed in trace.earlier_events() {
            region.follow(&placed?, catalogue);
        }
    }
    let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let mut text = Vec::new();
    for placed in trace.events() {
        let placed = placed?;
        let (pid, tid) = (placed.event.pid, placed.event.tid);
        let is_inside = region.as_mut().is_none_or(|region| region.follow(&placed, catalogue));
        if !is_inside || !(filter.pids.is_empty() || filter.pids.contains(&pid)) {
            continue;
        }
        let (kind, mut fields) = fields::of(&placed, catalogue);
        if kind == "session" && trace.manifest().card == CardKind::Samples {
            fields["cpus"] = trace.cpus().into();
        }
        let (time_ns, kernel_ns) = (trace.nanos(placed.cycle), placed.event.time.0);
        let marked = placed.marker.is_some();
        let line = Line { time_ns, kind, pid, tid, fields, kernel_ns, marked };
        text.clear();
        terminal::append_json(&mut text, &line)?;
        text.push(b'\n');
        out.write_all(&text)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// The threads that are inside one region.
struct Region<'a> {
    name: &'a str,
    /// How many regions each has open, counted from the outermost that has the name.
    depths: FxHashMap<ThreadId, u64>,
}

impl<'a> Region<'a> {
    fn new(name: &'a str) -> Self {
        Self { name, depths: FxHashMap::default() }
    }

    /// Whether the event lies in the region, whose own beginning and end do.
    fn follow(&mut self, placed: &Placed, catalogue: &Catalogue) -> bool {
        let Some(thread) = placed.thread else { return false };
        let depth = self.depths.entry(thread).or_default();
        let was_inside = *depth > 0;
        match placed.event.body {
            Body::Program(ProgramEvent::RegionBegin { name }) => {
                *depth += u64::from(was_inside || catalogue.name(name) == self.name);
            }
            Body::Program(ProgramEvent::RegionEnd) => *depth -= u64::from(was_inside),
            _ => {}
        }
        was_inside || *depth > 0
    }
}
