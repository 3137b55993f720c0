//! `hmtt probe`

use std::path::PathBuf;
use std::process::ExitCode;

use hmtt_files::{Output, quantity};
use hmtt_probe::{Probe, Reported};
use hmtt_vm::Hardware;

use crate::hardware;
use crate::terminal::{self, bytes};

/// Measure this machine's caches, TLB and pace
#[derive(clap::Args)]
pub struct Args {
    /// The largest working set to time [default: 8 times the largest cache, 128M to 2G]
    #[arg(long, value_name = "SIZE", value_parser = quantity::size)]
    max_size: Option<u64>,
    /// Save it as a machine for `hmtt run --machine FILE`; without a file, as the machine `host`
    #[arg(long, value_name = "FILE")]
    save: Option<Option<PathBuf>>,
    /// Print JSON, with the measured curves
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let max_size = args.max_size.unwrap_or_else(hmtt_probe::usual_max_size);
    let path = args.save.map(|path| path.map_or_else(hardware::host_file, Ok)).transpose()?;
    let file = path.as_ref().map(|path| Output::replace(path, &[])).transpose()?;
    let spinner = terminal::progress("timing loads", None);
    let probe = hmtt_probe::probe(max_size)?;
    drop(spinner);
    if args.json {
        let mut json = serde_json::to_value(&probe)?;
        json["reached_memory"] = probe.reached_memory().into();
        json["suggested_llc"] = probe.suggested_llc().into();
        json["machine"] = serde_json::to_value(probe.machine().ok())?;
        terminal::print_json(&json)?;
    } else {
        terminal::print_table(&["", "measured", "reported", "latency"], &rows(&probe))?;
        terminal::print_line("")?;
        let Reported { caches, tlb_entries, .. } = &probe.reported;
        if probe.caches.len() < caches.len() || probe.tlbs.len() < tlb_entries.len() {
            terminal::print_line("A level was not found, so a figure may belong to a later row.")?;
        }
        if let Ok(machine) = probe.machine() {
            let lines = hardware::describe(&Hardware::Timed(Box::new(machine)));
            lines.iter().try_for_each(|line| terminal::print_line(line))?;
            terminal::print_line("")?;
        }
        terminal::print_line(&advice(&probe))?;
    }
    if let Some((file, path)) = file.zip(path) {
        file.holding(hardware::machine_text(&probe)?)?.publish()?;
        log::info!("saved the machine in {}", path.display());
    }
    Ok(ExitCode::SUCCESS)
}

fn rows(probe: &Probe) -> Vec<Vec<String>> {
    let Reported { caches, tlb_entries, .. } = &probe.reported;
    let row =
        |name: &str, measured: Option<String>, reported: Option<String>, ns: Option<String>| {
            let measured = measured.unwrap_or("not found".into());
            vec![name.into(), measured, reported.unwrap_or("-".into()), ns.unwrap_or_default()]
        };
    let pages = |entries: u64| format!("{entries} pages, {}", bytes(entries * 4096));
    let line_size = caches.first().map(|cache| bytes(cache.line_size));
    let mut rows = vec![row("line", probe.line_size.map(bytes), line_size, None)];
    for level in 0..probe.caches.len().max(caches.len()) {
        let measured = probe.caches.get(level);
        rows.push(row(
            &format!("L{} cache", level + 1),
            measured.map(|cache| bytes(cache.size)),
            caches.get(level).map(|cache| bytes(cache.size)),
            measured.map(|cache| format!("{:.1} ns", cache.latency_ns)),
        ));
    }
    let beyond = if probe.reached_memory() { "memory" } else { "largest size" };
    rows.push(row(beyond, Some("-".into()), None, Some(format!("{:.1} ns", probe.beyond_ns))));
    for level in 0..probe.tlbs.len().max(tlb_entries.len()) {
        let measured = probe.tlbs.get(level);
        rows.push(row(
            &format!("L{} TLB", level + 1),
            measured.map(|tlb| pages(tlb.entries)),
            tlb_entries.get(level).copied().map(pages),
            measured.map(|tlb| format!("+{:.1} ns a miss", tlb.miss_ns)),
        ));
    }
    rows
}

fn advice(probe: &Probe) -> String {
    match probe.suggested_llc() {
        Some(size) => {
            let size = if size >= 1 << 20 {
                format!("{}M", size >> 20)
            } else {
                format!("{}K", size >> 10)
            };
            format!(
                "To model this machine: hmtt run --machine host. For its last cache alone: hmtt run --llc {size}"
            )
        }
        None => "The end of the last cache was not seen, so there is no --llc to suggest: raise \
                 --max-size, or try again when the machine is idle."
            .into(),
    }
}
