//! What a capture is. Kept twice, with a checksum, because nothing can be read without it.

use std::fs;
use std::io::{self, Read, Write};
use std::ops::RangeInclusive;
use std::path::Path;

use hmtt_files::MANIFESTS;
use serde::{Deserialize, Deserializer, Serialize};

use crate::details::Detail;
use crate::error::{At, Damage, Error, Result};
use crate::frame::{MAX_COUNT, VERSION};

const MAX_SIZE: u64 = 16 << 20;
pub(crate) const CYCLE_NS: RangeInclusive<f64> = 1e-3..=1e6;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub card: CardKind,
    /// The length of a bus cycle.
    pub cycle_ns: f64,
    /// The share of memory that the card could see: 0.5 for one channel of two.
    pub share_seen: f64,
    /// The traced command, if there was one.
    pub command: Vec<String>,
    /// What whoever reads the capture should know, a sentence each.
    pub notes: Vec<String>,
    /// Whether the writer reached the end of both streams.
    pub finished: bool,
    /// Of the machine on which samples were taken, if perf says. Before format 4 their session
    /// has one CPU, on which they take turns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<u16>,
    /// The figures of the machine that the virtual card modelled, unless that was the simple one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<serde_json::Value>,
    /// What the virtual card made of the run. Older captures have the whole run, with tracer and cold files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traced: Option<Traced>,
    /// Those that any record has. The writer keeps this list.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "known_details")]
    pub details: Vec<Detail>,
}

/// The last four stay 0 if `hmtt` itself was killed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traced {
    /// As the flags of these names were given.
    pub only: Option<String>,
    pub skip_ns: u64,
    pub for_ns: Option<u64>,
    /// Whether the tracer's own accesses went through the machine, and those that fetched files.
    pub has_tracer: bool,
    pub has_cold_files: bool,
    /// Whether no read has passed an event on its way to the bus.
    pub keeps_order: bool,
    /// Whether the same run would give the same trace again.
    pub deterministic: bool,
    /// How long the program ran on the guest's clock.
    pub guest_ns: u64,
    /// How often accesses began to be recorded, and for how much modelled time in all.
    pub stretches: u64,
    pub traced_ns: u64,
    /// The reads that went into a last level that had not been full since it was empty.
    pub cold_reads: u64,
}

/// Leaves out those that a later release has added.
fn known_details<'a, D: Deserializer<'a>>(list: D) -> Result<Vec<Detail>, D::Error> {
    let names = Vec::<String>::deserialize(list)?;
    let is_named = |detail: &Detail| names.iter().any(|name| name == detail.name());
    Ok(Detail::ALL.iter().copied().filter(is_named).collect())
}

/// Where the bus records came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum CardKind {
    /// There are only events.
    None,
    Virtual {
        cache: CacheModel,
    },
    Real,
    /// A classic trace. An event takes effect before the record that its mark's sequence numbers.
    Classic,
    /// Loads and stores that `perf mem` sampled. Marks are as for `Classic`.
    Samples,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheModel {
    pub size: u64,
    pub ways: u32,
}

impl Manifest {
    /// The note of a run with `--tlb`. Stored captures have these very words.
    pub const MODELLED_TLB: &str = "Page walks come from a modelled TLB.";

    pub fn new(card: CardKind) -> Self {
        Self {
            card,
            cycle_ns: 1.0,
            share_seen: 1.0,
            command: Vec::new(),
            notes: Vec::new(),
            finished: false,
            cpus: None,
            machine: None,
            traced: None,
            details: Vec::new(),
        }
    }

    /// Whether any record has the detail, or one that it follows from.
    pub fn knows(&self, detail: Detail) -> bool {
        let follows = matches!(detail, Detail::Instruction | Detail::InKernel);
        self.details.contains(&detail) || follows && self.details.contains(&Detail::Code)
    }

    /// Then a record without a stall caused none.
    pub fn has_stalls(&self) -> bool {
        self.knows(Detail::Stall)
    }

    /// Whether the directory is a capture, or may be one but cannot be looked into.
    pub fn exists_in(directory: &Path) -> bool {
        hmtt_files::is_capture(directory)
    }
}

/// How far a stream got, so that a reader notices a missing end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub count: u64,
    pub lost: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stored {
    pub version: u64,
    #[serde(flatten)]
    pub manifest: Manifest,
    pub bus: Totals,
    pub events: Totals,
    /// The records of the blocks that have details.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detailed: Option<Totals>,
    /// The records that the stream of uses covers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uses: Option<Totals>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifetime {
    Kept,
    /// Read once and removed, so it need be neither small nor on the disk.
    Scratch,
}

/// The file's first line, which holds the checksum of the others.
fn first_line(rest: &[u8]) -> String {
    format!("{{ \"crc32c\": {},", crc32c::crc32c(rest))
}

impl Stored {
    pub fn new(manifest: Manifest) -> Self {
        Self {
            version: VERSION,
            manifest,
            bus: Totals::default(),
            events: Totals::default(),
            detailed: None,
            uses: None,
        }
    }

    pub fn save(&self, directory: &Path, lifetime: Lifetime) -> Result<()> {
        MANIFESTS.iter().rev().try_for_each(|name| {
            let path = directory.join(name);
            self.replace(directory, &path, lifetime).at(&path)
        })
    }

    fn replace(&self, directory: &Path, path: &Path, lifetime: Lifetime) -> io::Result<()> {
        let text = serde_json::to_string_pretty(self)? + "\n";
        if text.len() as u64 + 64 > MAX_SIZE {
            return Err(io::Error::other("the command and the notes take more than 16 MiB"));
        }
        let fields = &text["{".len()..];
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all((first_line(fields.as_bytes()) + fields).as_bytes())?;
        if lifetime == Lifetime::Kept {
            // Or a power failure could leave the new name on an empty file.
            file.as_file().sync_data()?;
        }
        file.persist(path)?;
        Ok(())
    }

    /// Reads the first copy that is whole, and names the other if it is not.
    pub fn load(directory: &Path) -> Result<(Self, Option<Damage>)> {
        let [first, second] = MANIFESTS.map(|name| directory.join(name));
        if !Manifest::exists_in(directory) {
            return Err(Error::NotACapture(directory.into()));
        }
        let (stored, path, error) = match (Self::read(&first), Self::read(&second)) {
            (Ok(stored), Ok(_)) => return Ok((stored, None)),
            (Err(error), Err(_)) => return Err(error),
            (Ok(stored), Err(error)) => (stored, second, error),
            (Err(error), Ok(stored)) => (stored, first, error),
        };
        let problem = match error {
            Error::Io { cause, .. } => cause.to_string(),
            Error::Invalid { problem, .. } => problem,
            _ => "the manifest's two copies disagree about the format version".into(),
        };
        let problem = format!("{problem}; its other copy was used");
        Ok((stored, Some(Damage { path, problem, stream: None, count: 0 })))
    }

    fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }

        let mut text = Vec::new();
        fs::File::open(path)
            .and_then(|file| file.take(MAX_SIZE).read_to_end(&mut text))
            .at(path)?;
        let damaged = |cause: &dyn ToString| {
            Error::invalid(path, format!("the manifest is damaged ({})", cause.to_string()))
        };
        let Versioned { version } = serde_json::from_slice(&text).map_err(|e| damaged(&e))?;
        if version > VERSION {
            return Err(Error::Newer { path: path.into(), version });
        }
        let (line, fields) = text.split_at(text.iter().position(|&c| c == b'\n').unwrap_or(0));
        if line != first_line(fields).as_bytes() {
            return Err(damaged(&"wrong checksum"));
        }
        let stored: Self = serde_json::from_slice(&text).map_err(|e| damaged(&e))?;
        let Manifest { cycle_ns, share_seen, .. } = stored.manifest;
        let counts = [
            stored.bus,
            stored.events,
            stored.detailed.unwrap_or_default(),
            stored.uses.unwrap_or_default(),
        ]
        .map(|totals| totals.count.max(totals.lost));
        let is_in_range = CYCLE_NS.contains(&cycle_ns)
            && (f64::MIN_POSITIVE..=1.0).contains(&share_seen)
            && counts.iter().all(|&count| count < MAX_COUNT);
        is_in_range.then_some(stored).ok_or_else(|| damaged(&"a number is out of range"))
    }
}
