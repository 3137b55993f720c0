//! `hmtt events`

mod fields;

use std::io::{self, Write};
use std::process::ExitCode;

use hmtt_annotate::{Needs, Placed, Trace};
use hmtt_capture::CardKind;
use serde::Serialize;
use serde_json::Value;

use crate::input::{self, Input};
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

impl Line {
    fn of(placed: &Placed, trace: &Trace) -> Self {
        let (kind, mut fields) = fields::of(placed, trace.catalogue());
        if kind == "session" && trace.manifest().card == CardKind::Samples {
            fields["cpus"] = trace.cpus().into();
        }
        Self {
            time_ns: trace.nanos(placed.cycle),
            kind,
            pid: placed.event.pid,
            tid: placed.event.tid,
            fields,
            kernel_ns: placed.event.time.0,
            marked: placed.marker.is_some(),
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let trace = args.input.open()?;
    let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let mut text = Vec::new();
    let trust = trace.visit_events(Needs::default(), |batch| {
        for placed in batch.events.iter().filter(|placed| batch.selects_event(placed)) {
            text.clear();
            terminal::append_json(&mut text, &Line::of(placed, &trace))?;
            text.push(b'\n');
            out.write_all(&text)?;
        }
        anyhow::Ok(())
    })?;
    out.flush()?;
    input::left_out(&trust).inspect(|text| log::warn!("{text}"));
    Ok(ExitCode::SUCCESS)
}
