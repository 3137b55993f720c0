//! `perf.data` from `perf mem record`, alone or joined with a capture of the same run.
//!
//! Each sample becomes a bus record. A sample names its own thread and virtual address, so the
//! events around it say just that: this thread ran, and this page was on this frame.

mod file;
mod join;
mod output;
mod sample;
mod tasks;

use std::path::{Path, PathBuf};

use linux_perf_data::linux_perf_event_reader::{
    ClockId, EventRecord, PerfClock, RawEventRecord, RecordType, SampleFormat,
};
use linux_perf_data::{PerfFile, PerfFileRecord};

pub(crate) use file::is_perf_data;
use output::Output;
use sample::Sample;

use crate::{Capture, CardKind, Error, Manifest, Result, Writer};

const COMMAND: &str = "perf mem record --phys-data -k CLOCK_MONOTONIC -- CMD";

pub(crate) struct Files {
    pub samples: PathBuf,
    /// What `hmtt record` made of the same run.
    pub capture: Option<PathBuf>,
}

impl Files {
    pub fn convert(&self, writer: &Writer) -> Result<()> {
        let path = &self.samples;
        let (mut file, mut records) = file::open(path)?;
        check_fields(&file, path)?;
        let capture =
            self.capture.as_deref().map(|other| open_joined(other, &file, path)).transpose()?;
        let mut output = Output::new(writer, &file, capture.as_ref());
        let damage = loop {
            match records.next_record(&mut file) {
                Ok(Some(record)) => take(record, &mut output)?,
                ended => break ended.err(),
            }
        };
        let counts = output.finish()?;
        if counts.samples == 0 {
            return Err(
                damage.map_or_else(|| not_memory_samples(path), |e| file::damaged(path, &e))
            );
        }
        if let (Some(other), 0) = (&self.capture, counts.joined) {
            let problem = format!(
                "has no sample of a process in {}; are they of the same run?",
                other.display()
            );
            return Err(Error::invalid(path, problem));
        }
        let mut manifest = capture.map_or(Manifest::new(CardKind::None), |c| c.manifest().clone());
        if self.capture.is_some() && !manifest.finished {
            manifest.notes.push("The joined capture is unfinished.".into());
        }
        manifest.notes.extend(counts.notes());
        manifest
            .notes
            .extend(damage.map(|cause| format!("The end of perf's file is unreadable ({cause}).")));
        writer.amend(|own| *own = Manifest { card: CardKind::Samples, finished: false, ..manifest })
    }
}

fn check_fields(file: &PerfFile, path: &Path) -> Result<()> {
    let mut formats = file.event_attributes().iter().map(|event| event.attr.sample_format);
    let needed = SampleFormat::ADDR | SampleFormat::TID | SampleFormat::TIME;
    if !formats.clone().any(|format| format.contains(needed)) {
        return Err(not_memory_samples(path));
    }
    if formats.any(|format| format.intersects(sample::UNREADABLE)) {
        let problem = format!("has counter values or branches in its samples; use `{COMMAND}`");
        return Err(Error::invalid(path, problem));
    }
    Ok(())
}

fn not_memory_samples(path: &Path) -> Error {
    let problem =
        format!("has no memory samples: it was not recorded with `perf mem`; use `{COMMAND}`");
    Error::invalid(path, problem)
}

fn open_joined(directory: &Path, file: &PerfFile, path: &Path) -> Result<Capture> {
    let is_monotonic = |clock| matches!(clock, PerfClock::ClockId(ClockId::Monotonic));
    if !file.event_attributes().iter().all(|event| is_monotonic(event.attr.clock)) {
        let problem = format!(
            "is not on the capture's clock; record it with `{COMMAND}`, or import it alone"
        );
        return Err(Error::invalid(path, problem));
    }
    let capture = Capture::open(directory)?;
    if capture.manifest().card != CardKind::None {
        let problem = "has accesses of its own; samples join a capture from `hmtt record -o`";
        return Err(Error::invalid(directory, problem));
    }
    Ok(capture)
}

fn take(record: PerfFileRecord, output: &mut Output) -> Result<()> {
    let PerfFileRecord::EventRecord { record, .. } = record else { return Ok(()) };
    match record.record_type {
        RecordType::SAMPLE => output.sample(Sample::parse(&record)),
        RecordType::LOST_SAMPLES => {
            output.counts.lost_in_all =
                output.counts.lost_in_all.saturating_add(first_word(&record));
            Ok(())
        }
        _ => match record.parse() {
            Ok(EventRecord::Lost(lost)) => output.lose(lost.count),
            Ok(other) => output.task(&other),
            Err(_) => output.sample(None),
        },
    }
}

fn first_word(record: &RawEventRecord) -> u64 {
    record.data.as_slice().first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes))
}
