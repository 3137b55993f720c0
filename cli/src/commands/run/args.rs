//! The flags of `hmtt run`, and what they ask of the guest, the card and the capture.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hmtt_capture::{CacheModel, CardKind, Manifest};
use hmtt_card::emulated::{CHANNEL_MASK, Clock, Flaw, Machine, Model};
use hmtt_protocol::plugin::CacheShape;
use hmtt_protocol::quantity;

use super::destination::LabOptions;
use crate::detail::Detail;
use crate::guest::{GuestOptions, Interrupts, Job, Tracing};
use crate::repeat::Repeat;

const FLAWS: [(&str, Flaw); 5] = [
    ("reorder", Flaw::Reorder),
    ("prefetch", Flaw::Prefetch),
    ("drop", Flaw::Drop),
    ("outage", Flaw::Outage),
    ("channel", Flaw::Channel),
];

/// Trace a program under the virtual card, and exit with its status
#[derive(clap::Args)]
pub struct Args {
    /// The new capture [default: the first free one of hmtt-1, hmtt-2, …]
    #[arg(short, long, value_name = "DIR")]
    pub(super) output: Option<PathBuf>,
    /// Also store what really caused each access, so that `hmtt info` can give the accuracy
    #[arg(long)]
    pub(super) truth: bool,
    #[command(flatten)]
    pub(super) detail: Detail,
    #[command(flatten)]
    pub(super) repeat: Repeat,
    /// Keep the host's timing out, so that two runs give the same trace; one CPU only
    #[arg(long, conflicts_with_all = ["disk", "from_boot"])]
    deterministic: bool,
    /// The size of the modelled last-level cache
    #[arg(long, value_name = "SIZE", default_value = "8M", value_parser = cache_shape)]
    llc: CacheShape,
    /// Model a TLB, each of whose misses reads a page table from memory
    #[arg(long)]
    tlb: bool,
    /// Trace the firmware and the kernel's start too
    #[arg(long)]
    pub(super) from_boot: bool,
    /// Attach an image as /dev/nvme0n1, and trace the device's accesses; the image stays unchanged
    #[arg(long, value_name = "FILE")]
    disk: Option<PathBuf>,
    /// Add flaws of a real bus and card
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true, value_parser = flaw())]
    pub(super) flaws: Vec<Flaw>,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    pub(super) command: Vec<OsString>,
    #[command(flatten)]
    pub(super) guest: GuestOptions,
    #[command(flatten)]
    pub(super) lab: LabOptions,
}

fn cache_shape(text: &str) -> Result<CacheShape> {
    let size = quantity::size(text)?;
    ensure!((4 << 10..=1 << 30).contains(&size), "the cache can hold from 4 KiB to 1 GiB");
    Ok(CacheShape::within(size))
}

fn flaw() -> impl TypedValueParser<Value = Flaw> {
    PossibleValuesParser::new(FLAWS.map(|(name, _)| name)).map(|text| {
        let known = FLAWS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
        known.expect("clap lets no other through").1
    })
}

impl Args {
    fn sees_one_channel(&self) -> bool {
        self.flaws.contains(&Flaw::Channel)
    }

    pub(super) fn job(&self) -> Result<Job> {
        let mut job = Job::new(&self.command, &self.guest.writable)?;
        job.tracing = Some(Tracing {
            detail: self.detail.clone(),
            channel_mask: if self.sees_one_channel() { CHANNEL_MASK } else { 0 },
            dma: self.disk.is_some(),
            kernel_layout: self.truth || self.tlb,
            is_repeatable: self.deterministic,
        });
        if self.deterministic {
            job.make_repeatable()?;
        }
        Ok(job)
    }

    pub(super) fn machine(&self, interrupts: &Interrupts) -> Result<Machine> {
        let clock = if self.deterministic { Clock::InstructionsOnly } else { Clock::Instructions };
        let mut machine = self.guest.machine(clock, interrupts)?;
        ensure!(
            machine.cpus == 1 || !self.deterministic,
            "--deterministic needs --cpus 1: the host's timing decides when QEMU changes CPUs"
        );
        if let Some(disk) = &self.disk {
            let cannot = || format!("cannot use {} as a disk", disk.display());
            machine.disk = Some(disk.canonicalize().with_context(cannot)?);
        }
        Ok(machine)
    }

    pub(super) fn model(&self) -> Model {
        Model { cache: self.llc, truth: self.truth, tlb: self.tlb, from_boot: self.from_boot }
    }

    pub(super) fn manifest(&self) -> Manifest {
        let cache = CacheModel { size: self.llc.size(), ways: self.llc.ways as u32 };
        let flaws = FLAWS.iter().filter(|(_, flaw)| self.flaws.contains(flaw));
        let flaws = flaws.map(|(name, _)| format!("The flaw \"{name}\" was added on purpose."));
        let tlb = self.tlb.then(|| Manifest::MODELLED_TLB.into());
        Manifest {
            command: self.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            share_seen: if self.sees_one_channel() { 0.5 } else { 1.0 },
            notes: flaws.chain(tlb).collect(),
            ..Manifest::new(CardKind::Virtual { cache })
        }
    }
}
