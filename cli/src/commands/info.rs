//! `hmtt info`

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use hmtt_annotate::{Key, Trace, Trust, UnfollowedGroup};
use hmtt_capture::{Block, CardKind, Detail, Traced};
use hmtt_score::Accuracy;
use hmtt_vm::Hardware;
use indicatif::HumanBytes;
use serde::Serialize;

use crate::hardware;
use crate::input::{self, Input};
use crate::terminal::{self, count};

/// Show what a capture holds, and how far to trust it
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: Input,
}

#[derive(Serialize)]
struct Info<'a> {
    command: &'a [String],
    card: &'a CardKind,
    /// What the virtual card modelled. The simple machine has only its name.
    machine: Option<serde_json::Value>,
    #[serde(skip)]
    hardware: Option<Hardware>,
    /// Which part of the run the virtual card traced, and how.
    #[serde(skip_serializing_if = "Option::is_none")]
    traced: Option<&'a Traced>,
    cycle_ns: f64,
    length_ns: u64,
    records: u64,
    events: u64,
    /// What the records carry beside time, address and direction.
    details: Vec<&'static str>,
    /// Without our own.
    processes: usize,
    objects: u64,
    host: Option<&'a str>,
    kernel: Option<&'a str>,
    cpus: Option<u16>,
    tier: Option<&'a str>,
    /// Why the tier is not a better one.
    refusal: Option<&'a str>,
    blind_spots: &'a [String],
    notes: Vec<&'a str>,
    unfollowed: &'a [UnfollowedGroup],
    damage: Vec<String>,
    trust: Trust,
    #[serde(skip_serializing_if = "Option::is_none")]
    accuracy: Option<Accuracy>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut trace = args.input.open_quietly()?;
    let trust = input::with_progress(&mut trace, |trace| trace.report(Key::Process))?.trust;
    let score = |trace: &Trace| hmtt_score::score(&args.input.capture, trace);
    let accuracy = input::with_progress(&mut trace, score)?;
    let info = Info { accuracy, ..Info::of(&trace, trust) };
    if args.json {
        terminal::print_json(&info)?;
    } else {
        info.print()?;
    }
    Ok(ExitCode::SUCCESS)
}

impl<'a> Info<'a> {
    fn of(trace: &'a Trace, trust: Trust) -> Self {
        let (manifest, catalogue) = (trace.manifest(), trace.catalogue());
        let total = |blocks: &[Block]| blocks.iter().map(|block| u64::from(block.count)).sum();
        // Other tools' traces say nothing of their machine.
        let session = catalogue.session().filter(|session| session.cpus > 0);
        Self {
            command: &manifest.command,
            card: &manifest.card,
            machine: (manifest.machine.clone()).or_else(|| {
                matches!(manifest.card, CardKind::Virtual { .. })
                    .then(|| serde_json::json!({"name": "simple"}))
            }),
            hardware: hardware::of_capture(manifest),
            traced: manifest.traced.as_ref(),
            cycle_ns: manifest.cycle_ns,
            length_ns: trace.length().as_nanos() as u64,
            records: total(trace.capture().bus_blocks()),
            events: total(trace.capture().event_blocks()),
            details: Detail::ALL
                .iter()
                .filter(|&&it| manifest.knows(it))
                .map(|it| it.name())
                .collect(),
            processes: catalogue.processes().iter().filter(|process| !process.tracer).count(),
            objects: catalogue.object_count(),
            host: session.map(|session| session.host.as_str()),
            kernel: session.map(|session| session.kernel.as_str()),
            cpus: trace.cpus(),
            tier: session.map(|session| session.tier.as_str()),
            refusal: session.and_then(|session| session.refusal.as_deref()),
            blind_spots: session.map_or(&[], |session| &session.blind_spots),
            notes: manifest.notes.iter().chain(catalogue.notices()).map(String::as_str).collect(),
            unfollowed: catalogue.unfollowed(),
            damage: trace.damage(),
            trust,
            accuracy: None,
        }
    }

    fn print(&self) -> io::Result<()> {
        let line = |label: &str, text: &str| match text {
            "" => Ok(()),
            _ => terminal::print_line(&format!("{label:<12}{text}")),
        };
        line("command", &self.command.join(" "))?;
        line("card", &self.describe_card())?;
        for (index, text) in self.hardware.iter().flat_map(hardware::describe).enumerate() {
            line(if index == 0 { "model" } else { "" }, &text)?;
        }
        if let Some((host, kernel)) = self.host.zip(self.kernel).filter(|both| *both != ("", "")) {
            let cpus = self.cpus.map_or("unknown".into(), |cpus| cpus.to_string());
            line("machine", &format!("{host}, Linux {kernel}, CPUs: {cpus}"))?;
        }
        let why = self.refusal.map_or(String::new(), |why| format!(", as {why}"));
        line("hooks", &format!("{}{why}", self.tier.unwrap_or_default()))?;
        line("length", &format!("{:.3?}", Duration::from_nanos(self.length_ns)))?;
        for (label, text) in self.traced.into_iter().flat_map(describe_traced) {
            line(label, &text)?;
        }
        line("records", &count(self.records))?;
        line("details", &self.details.join(", "))?;
        line("events", &count(self.events))?;
        line("processes", &count(self.processes as u64))?;
        line("objects", &count(self.objects))?;
        let trust = &self.trust;
        if trust.markers + trust.lost_markers + trust.stray_markers > 0 {
            let [paired, lost, stray] =
                [trust.markers, trust.lost_markers, trust.stray_markers].map(count);
            line("markers", &format!("{paired} paired, {lost} lost, {stray} stray"))?;
            let [mean, worst] =
                [trust.clock_error_ns, trust.worst_clock_error_ns].map(Duration::from_nanos);
            line("clock", &format!("places events within {mean:.1?}, and {worst:.1?} at worst"))?;
        }
        self.blind_spots.iter().try_for_each(|text| line("blind spot", text))?;
        self.notes.iter().try_for_each(|text| line("note", text))?;
        self.unfollowed.iter().try_for_each(|group| line("unfollowed", &group.to_string()))?;
        self.damage.iter().try_for_each(|text| line("damage", text))?;
        terminal::print_line("")?;
        if let Some(accuracy) = &self.accuracy {
            crate::accuracy::print(accuracy)?;
            terminal::print_line("")?;
        }
        input::print_trust(trust)
    }

    fn describe_card(&self) -> String {
        match self.card {
            CardKind::None => "none: there are only events".into(),
            CardKind::Virtual { cache } => {
                format!("virtual, behind a {}-way cache of {}", cache.ways, HumanBytes(cache.size))
            }
            CardKind::Real => format!("real, {} ns a cycle", self.cycle_ns),
            CardKind::Classic => format!("a classic trace, {} ns a cycle", self.cycle_ns),
            CardKind::Samples => "none: samples from perf".into(),
        }
    }
}

fn describe_traced(traced: &Traced) -> [(&'static str, String); 3] {
    let time = |ns| format!("{:.3?}", Duration::from_nanos(ns));
    let flags = [
        traced.only.as_ref().map(|name| format!("the region {name:?}")),
        (traced.skip_ns > 0).then(|| format!("after {}", time(traced.skip_ns))),
        traced.for_ns.map(|ns| format!("for {}", time(ns))),
    ];
    let part = Vec::from_iter(flags.into_iter().flatten()).join(", ");
    let part = if part.is_empty() { "the whole run" } else { &part };
    let (modelled, guest, stretches) =
        (time(traced.traced_ns), time(traced.guest_ns), count(traced.stretches));
    let tracer = if traced.has_tracer { "with" } else { "without" };
    let files = if traced.has_cold_files { "cold" } else { "warm" };
    [
        (
            "traced",
            format!("{part}: {modelled} in all, stretches: {stretches}; the guest ran for {guest}"),
        ),
        ("", format!("{tracer} the tracer's own accesses, and with {files} files")),
        ("cold", format!("{} reads met caches that had yet to fill", count(traced.cold_reads))),
    ]
}
