//! A profile of traffic by allocation stack, with the process as the outermost frame.

mod schema;

use std::collections::BTreeMap;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use hmtt_annotate::{Batch, Catalogue, Group, Key, Needs, ProcessId, Rows, Trust};
use hmtt_protocol::LINE_SIZE;
use hmtt_protocol::event::{NameId, StackFrame, StackId};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::job::{Job, Stream, trust_json};
use schema::{Function, Label, Line, Location, Mapping, Profile, Sample, ValueType};

/// Everything lies in one mapping that says it has names, so that pprof looks for no binaries.
const MAPPING: u64 = 1;
const MOST_ROWS: usize = 1 << 22;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Origin {
    Object(ProcessId, Option<NameId>, Option<StackId>),
    /// What lies in no one object goes by its row in a report.
    Row(Group),
}

impl Origin {
    fn of(group: Group, catalogue: &Catalogue) -> Self {
        let Group::Object(id) = group else { return Self::Row(group) };
        let object = catalogue.object(id);
        Self::Object(object.process, object.name, object.stack)
    }
}

fn add(sum: &mut [i64; 2], [reads, writes]: [i64; 2]) {
    *sum = [sum[0] + reads, sum[1] + writes];
}

/// The reads and writes of one part of the trace.
struct Traffic {
    /// By object, until there are [`MOST_ROWS`].
    rows: Rows,
    counts: Vec<[i64; 2]>,
    sums: FxHashMap<Origin, [i64; 2]>,
    /// For each access of a batch.
    numbers: Vec<u32>,
}

impl Traffic {
    fn new() -> Self {
        let rows = Rows::new(Key::Object);
        Self { rows, counts: Vec::new(), sums: FxHashMap::default(), numbers: Vec::new() }
    }

    fn add(&mut self, batch: &Batch) {
        self.rows.number(batch, &mut self.numbers);
        self.counts.resize(self.rows.groups().len(), [0; 2]);
        for ((record, &row), &selected) in
            batch.records.iter().zip(&self.numbers).zip(batch.selected)
        {
            self.counts[row as usize][record.op() as usize] += i64::from(selected);
        }
        if self.counts.len() >= MOST_ROWS {
            self.sum_up(batch.catalogue);
        }
    }

    fn sum_up(&mut self, catalogue: &Catalogue) {
        let rows = std::mem::replace(&mut self.rows, Rows::new(Key::Object));
        let rows = rows.groups().iter().zip(self.counts.drain(..));
        for (&group, counts) in rows.filter(|(_, counts)| *counts != [0; 2]) {
            add(self.sums.entry(Origin::of(group, catalogue)).or_default(), counts);
        }
    }
}

pub fn write(job: &Job, out: &mut Stream) -> Result<Trust> {
    let catalogue = job.trace.catalogue();
    let (parts, trust) = job.trace.fold(Needs::OBJECTS, Traffic::new, Traffic::add)?;
    let mut traffic: BTreeMap<Origin, [i64; 2]> = BTreeMap::new();
    for mut part in parts {
        part.sum_up(catalogue);
        part.sums
            .into_iter()
            .for_each(|(origin, counts)| add(traffic.entry(origin).or_default(), counts));
    }
    let mut builder = Builder::new(&trust);
    for (origin, counts) in traffic {
        builder.sample(catalogue, origin, counts);
    }
    let mut compressed = GzEncoder::new(out, Compression::default());
    compressed.write_all(&builder.profile.encode_to_vec())?;
    compressed.finish()?;
    Ok(trust)
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: FxHashMap<String, i64>,
    functions: FxHashMap<(i64, i64), u64>,
    locations: FxHashMap<(u64, u32), u64>,
}

impl Builder {
    fn new(trust: &Trust) -> Self {
        let mut this = Self::default();
        this.string("");
        this.profile.mapping.push(Mapping { id: MAPPING, has_functions: true });
        // Viewers start with the last.
        for (name, unit) in [("reads", "count"), ("writes", "count"), ("traffic", "bytes")] {
            let value_type = ValueType { r#type: this.string(name), unit: this.string(unit) };
            this.profile.sample_type.push(value_type);
        }
        let comment = this.string(&format!("trust: {}", trust_json(trust)));
        this.profile.comment.push(comment);
        this
    }

    fn sample(&mut self, catalogue: &Catalogue, origin: Origin, [reads, writes]: [i64; 2]) {
        let mut location_id = Vec::new();
        let process = match origin {
            Origin::Object(process, name, stack) => {
                location_id.extend(name.map(|name| self.location(catalogue.name(name), "", 0)));
                let stack = stack.and_then(|stack| catalogue.stack(stack));
                let frames = stack.iter().flat_map(|stack| stack.frames.iter().skip(stack.skip));
                location_id.extend(frames.map(|frame| self.frame(frame)));
                if location_id.is_empty() {
                    location_id.push(self.location("[no stack]", "", 0));
                }
                Some(process)
            }
            Origin::Row(Group::SomeObject(process, site)) => {
                location_id.push(self.frame(catalogue.site(site)));
                Some(process)
            }
            Origin::Row(group) => {
                location_id.push(self.location(&catalogue.label(group).name, "", 0));
                catalogue.group_process(group)
            }
        };
        let mut label = Vec::new();
        if let Some(process) = process.map(|id| catalogue.process(id)) {
            location_id.push(self.location(&format!("[{}]", process.name), "", 0));
            for (key, text) in [("process", &process.name), ("pid", &process.pid.to_string())] {
                label.push(Label { key: self.string(key), str: self.string(text) });
            }
        }
        let value = vec![reads, writes, (reads + writes) * LINE_SIZE as i64];
        self.profile.sample.push(Sample { location_id, value, label });
    }

    fn frame(&mut self, frame: &StackFrame) -> u64 {
        let name = frame.function.clone().unwrap_or_else(|| Catalogue::frame_name(frame));
        let (file, line) =
            frame.source.as_ref().map_or((&frame.module, 0), |(file, line)| (file, *line));
        self.location(&name, file, line)
    }

    fn location(&mut self, function: &str, file: &str, line: u32) -> u64 {
        let (name, filename) = (self.string(function), self.string(file));
        let function_id = *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = self.profile.function.len() as u64 + 1;
            self.profile.function.push(Function { id, name, filename });
            id
        });
        *self.locations.entry((function_id, line)).or_insert_with(|| {
            let id = self.profile.location.len() as u64 + 1;
            let line = Some(Line { function_id, line: line.into() });
            self.profile.location.push(Location { id, mapping_id: MAPPING, line });
            id
        })
    }

    fn string(&mut self, text: &str) -> i64 {
        *self.strings.entry(text.into()).or_insert_with(|| {
            self.profile.string_table.push(text.into());
            self.profile.string_table.len() as i64 - 1
        })
    }
}
