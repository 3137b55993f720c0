//! The flags that choose the modelled machine, and its description for people.

use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use hmtt_capture::{CardKind, Manifest};
use hmtt_files::{Output, quantity};
use hmtt_machine::spec::DEFAULT_MACHINE;
use hmtt_machine::{CacheShape, Spec};
use hmtt_probe::Probe;
use hmtt_vm::Hardware;

use crate::terminal;

const SIMPLE: &str = "simple";
const HOST: &str = "host";
const SIMPLE_CACHE: u64 = 8 << 20;

#[derive(clap::Args)]
pub struct HardwareOptions {
    /// The modelled machine: desktop, server, a TOML file, host for this one as `hmtt probe` measures
    /// it, or simple for one cache and misses that take no time [default: desktop; simple with --llc]
    #[arg(long, value_name = "NAME|FILE")]
    machine: Option<String>,
    /// The size of the last-level cache [default: the machine's, or 8M]
    #[arg(long, value_name = "SIZE", value_parser = cache_size)]
    llc: Option<u64>,
}

fn cache_size(text: &str) -> Result<u64> {
    let size = quantity::size(text)?;
    ensure!((4 << 10..=1 << 30).contains(&size), "the cache can hold from 4 KiB to 1 GiB");
    Ok(size)
}

impl HardwareOptions {
    pub fn hardware(&self) -> Result<Hardware> {
        let name = self.machine.as_deref().unwrap_or(if self.llc.is_some() {
            SIMPLE
        } else {
            DEFAULT_MACHINE
        });
        let mut spec = match name.trim().to_lowercase().as_str() {
            SIMPLE => {
                return Ok(Hardware::Simple(CacheShape::within(self.llc.unwrap_or(SIMPLE_CACHE))));
            }
            HOST => host()?,
            _ => Spec::load(name).map_err(|error| match error {
                hmtt_machine::Error::Unknown { .. } => anyhow!("{error}, {HOST} and {SIMPLE}"),
                _ => error.into(),
            })?,
        };
        if let Some(size) = self.llc {
            spec.llc = spec.llc.resized(size);
            spec.check().map_err(|why| anyhow!("--llc does not suit the machine {name}: {why}"))?;
        }
        Ok(Hardware::Timed(Box::new(spec)))
    }
}

/// Where `host` is kept. Several machines may share a home.
pub fn host_file() -> Result<PathBuf> {
    let name = nix::unistd::gethostname()?.to_string_lossy().replace('/', "_");
    Ok(hmtt_vm::cache_folder("machines")?.join(format!("{name}.toml")))
}

pub fn machine_text(probe: &Probe) -> Result<String> {
    Ok(format!(
        "# As `hmtt probe` measured it. For `hmtt run --machine FILE`.\n{}",
        probe.machine()?.to_toml()
    ))
}

/// Measured once, so that runs can be compared.
fn host() -> Result<Spec> {
    let path = host_file()?;
    if !path.exists() {
        log::info!("measuring this machine, once; `hmtt probe --save` measures it again");
        // A probe pins its thread to one CPU, and QEMU would inherit that.
        let probe = thread::spawn(|| hmtt_probe::probe(hmtt_probe::usual_max_size()));
        let text = machine_text(&probe.join().expect("the probe does not panic")?)?;
        Output::replace(&path, &[])?.holding(text)?.publish()?;
    }
    let text = hmtt_files::read_text(Path::new(&path), 64 << 10);
    let spec = text.map_err(anyhow::Error::from).and_then(|text| Ok(Spec::parse(HOST, &text)?));
    spec.with_context(|| {
        format!("cannot use {}; `hmtt probe --save` writes it anew", path.display())
    })
}

/// What the virtual card modelled. `None` for other cards.
pub fn of_capture(manifest: &Manifest) -> Option<Hardware> {
    let CardKind::Virtual { cache } = manifest.card else { return None };
    Some(match &manifest.machine {
        Some(stored) => Hardware::Timed(serde_json::from_value(stored.clone()).ok()?),
        None => Hardware::Simple(CacheShape::within(cache.size)),
    })
}

pub fn name(hardware: &Hardware) -> String {
    let name = hardware.spec().map_or(SIMPLE, |spec| &spec.name);
    format!("{name} ({} last level)", terminal::bytes(hardware.last_level().0))
}

pub fn differ(one: &Hardware, other: &Hardware) -> bool {
    match (one.spec(), other.spec()) {
        (Some(one), Some(other)) => one.differs_from(other),
        (None, None) => one.last_level() != other.last_level(),
        _ => true,
    }
}

/// A line for each part.
pub fn describe(hardware: &Hardware) -> Vec<String> {
    let Some(Spec { name, core, l1, l2, llc, tlb, prefetch, memory }) = hardware.spec() else {
        return vec![format!(
            "{SIMPLE}: one cache, a nanosecond an instruction, and misses that take no time"
        )];
    };
    let caches = [l1, l2, llc]
        .map(|cache| format!("{} in {} ns", terminal::bytes(cache.size), cache.latency_ns));
    vec![
        format!(
            "{name}: {} GHz, {} instructions a cycle, a window of {}, {} misses at once",
            core.ghz, core.width, core.window, core.misses
        ),
        format!(
            "caches of {}; TLBs of {} and {} entries",
            caches.join(", "),
            tlb.l1_entries,
            tlb.l2_entries
        ),
        format!(
            "prefetches {} lines ahead of {} streams, and {} steps ahead of a stride",
            prefetch.distance, prefetch.streams, prefetch.strides
        ),
        format!("memory in {} ns: {} × {}", memory.latency_ns, memory.channels, memory.dram.name),
    ]
}
