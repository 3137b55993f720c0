//! Checks that a recording will do, and makes a capture of it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use hmtt_protocol::event::Session;
use hmtt_symbols::Describer;

use super::file::PerfFile;
use super::format::has;
use super::output::Output;
use super::tasks::MAX_AREAS;
use crate::error::{Error, Result};
use crate::manifest::{CardKind, Manifest};
use crate::reader::Capture;
use crate::signature::is_perf_data;
use crate::writer::Writer;

const COMMAND: &str = "perf mem record --phys-data -k CLOCK_MONOTONIC -- CMD";

pub(crate) struct Files {
    pub samples: PathBuf,
    /// What `hmtt record` made of the same run.
    pub capture: Option<PathBuf>,
}

impl Files {
    pub fn convert(&self, writer: &Writer) -> Result<()> {
        let path = &self.samples;
        let mut file = PerfFile::open(path).map_err(|cause| damaged(path, &cause))?;
        if !file.formats.have(has::ADDR | has::TID) {
            return Err(without_samples(&file, path));
        }
        if !file.formats.have(has::ADDR | has::TID | has::TIME) {
            let problem = "has memory samples without times, as `--per-thread` leaves them; \
                           record again with --timestamp";
            return Err(Error::invalid(path, problem));
        }
        let capture =
            self.capture.as_deref().map(|other| open_joined(other, &file, path)).transpose()?;
        let is_local = is_this_machine(&file.session);
        let unchanged_since = path.metadata().ok().filter(|_| is_local).map(|it| it.mtime());
        let describer = Describer::new(hmtt_symbols::Files::OfSamples { unchanged_since }, None);
        let mut output = Output::new(writer, file.session.clone(), capture.as_ref(), describer);
        output.tasks.build_ids = std::mem::take(&mut file.build_ids);
        while let Some(record) = file.next() {
            output.take(record)?;
            if output.tasks.areas > MAX_AREAS {
                let problem = format!("has more than {MAX_AREAS} mappings at once");
                return Err(Error::invalid(path, problem));
            }
        }
        let text = output.tasks.kernel_text.filter(|_| is_local && output.counts.in_kernel > 0);
        let counts = output.finish(text.and_then(kernel_symbols).unwrap_or_default())?;
        if counts.samples == 0 {
            return Err(without_samples(&file, path));
        }
        if let (Some(other), 0) = (&self.capture, counts.joined) {
            let problem = format!(
                "has no sample of a process in {}; are they of the same run?",
                other.display()
            );
            return Err(Error::invalid(path, problem));
        }
        let mut manifest = capture.map_or(Manifest::new(CardKind::None), |c| c.manifest().clone());
        manifest.cpus = Some(file.session.cpus).filter(|&cpus| cpus > 0);
        if self.capture.is_some() && !manifest.finished {
            manifest.notes.push("The joined capture is unfinished.".into());
        }
        manifest.notes.extend(counts.notes());
        manifest.notes.extend(
            file.damage.map(|cause| format!("The end of perf's file is unreadable ({cause}).")),
        );
        writer.amend(|own| *own = Manifest { card: CardKind::Samples, finished: false, ..manifest })
    }
}

fn is_this_machine(session: &Session) -> bool {
    let is = |name, value: &str| {
        fs::read_to_string(Path::new("/proc/sys/kernel").join(name))
            .is_ok_and(|it| it.trim() == value)
    };
    is("hostname", &session.host) && is("osrelease", &session.kernel)
}

/// The running kernel's, if its text begins where the sampled one's did. Modules may have moved.
fn kernel_symbols(text: u64) -> Option<String> {
    let list = fs::read_to_string("/proc/kallsyms").ok()?;
    let own = list.split_inclusive('\n').filter(|line| !line.contains('['));
    list.contains(&format!("{text:016x} T _text\n")).then(|| own.collect())
}

/// `perf record --threads` makes a directory, which would pass for a capture without a manifest.
pub(crate) fn refuse_directory(path: &Path) -> Result<()> {
    if is_perf_data(&path.join("data")) && path.join("data.0").exists() {
        let problem = "is from `perf record --threads`; record again without that option";
        return Err(Error::invalid(path, problem));
    }
    Ok(())
}

fn damaged(path: &Path, cause: &io::Error) -> Error {
    Error::invalid(path, format!("cannot be read as perf.data: {cause}"))
}

fn without_samples(file: &PerfFile, path: &Path) -> Error {
    if file.has_arm_spe {
        let problem = "has Arm SPE's samples, which hmtt cannot read: it reads those of Intel's \
                       PEBS and AMD's IBS";
        return Error::invalid(path, problem);
    }
    let problem =
        format!("has no memory samples: it was not recorded with `perf mem`; use `{COMMAND}`");
    file.damage.as_ref().map_or_else(|| Error::invalid(path, problem), |cause| damaged(path, cause))
}

fn open_joined(directory: &Path, file: &PerfFile, path: &Path) -> Result<Capture> {
    if !file.formats.are_monotonic() {
        let problem = format!(
            "is not on the capture's clock; record it with `{COMMAND}`, or import it alone"
        );
        return Err(Error::invalid(path, problem));
    }
    let capture = Capture::open_directory(directory)?;
    if capture.manifest().card != CardKind::None {
        let problem = "has accesses of its own; samples join a capture from `hmtt record -o`";
        return Err(Error::invalid(directory, problem));
    }
    Ok(capture)
}
