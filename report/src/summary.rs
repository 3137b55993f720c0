//! All that the page knows of a trace, in the shape that `script/trace.js` reads.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hmtt_analysis::{Cell, CountedTime, Error};
use hmtt_annotate::{Catalogue, Filter, ProcessId, Trace};
use hmtt_protocol::{Cycles, LINE_SHIFT, LINE_SIZE, Op};
use serde_json::{Value, json};

use crate::holders::{Holder, Holders};
use crate::panels::Panels;
use crate::spans::Happenings;
use crate::tally::{BINS, Lane, Sample, Tally, Total};
use crate::text::{clip, count};
use crate::trust;

const MOST_CELLS: usize = 150_000;
pub const LONGEST_NAME: usize = 256;
const MOST_PAUSES: usize = 500;
const DEEPEST_STACK: usize = 48;

pub struct Summary<'a> {
    pub trace: &'a Trace,
    pub counted: CountedTime,
    pub holders: Holders,
    pub tally: Tally,
    pub happenings: Happenings,
    panels: Panels,
}

impl<'a> Summary<'a> {
    /// Holders, tally and panels take one each.
    pub const PASSES: u64 = 3;

    pub fn of(trace: &'a Trace) -> Result<Self, Error> {
        let holders = Holders::choose(trace)?;
        let tally = Tally::count(trace, &holders)?;
        Ok(Self {
            trace,
            counted: CountedTime::of(trace)?,
            holders,
            tally,
            happenings: Happenings::read(trace)?,
            panels: Panels::of(trace)?,
        })
    }

    pub fn facts(&self) -> Vec<String> {
        let mut facts = vec![
            format!("{} memory accesses", count(self.holders.trust.accesses)),
            Cell::Nanos(self.counted.total() as i64).to_string(),
        ];
        let paused = self.counted.total_paused();
        facts.extend((paused > 0).then(|| format!("{} paused", Cell::Nanos(paused as i64))));
        if let Some(session) = self.trace.catalogue().session() {
            let plural = |cpus| if cpus == 1 { "" } else { "s" };
            facts.extend(self.trace.cpus().map(|cpus| format!("{cpus} CPU{}", plural(cpus))));
            facts.extend(
                (!session.kernel.is_empty())
                    .then(|| format!("Linux {}", clip(&session.kernel, 80))),
            );
        }
        let Filter { from, to, pids, region, during, processes, site, object, shard } =
            self.trace.filter();
        if from.is_some() || to.is_some() || shard.is_some() {
            let start = self.trace.nanos(self.trace.span().start);
            facts.push(format!("starting at {}", Cell::Nanos(start as i64)));
        }
        if !pids.is_empty() {
            let pids: Vec<_> = pids.iter().map(u32::to_string).collect();
            facts.push(format!("only process {}", pids.join(", ")));
        }
        facts.extend(processes.iter().map(|name| format!("only process {}", clip(name, 80))));
        let texts = [("region", region), ("during", during), ("site", site), ("object", object)];
        for (filter, text) in texts {
            facts.extend(text.iter().map(|text| format!("only {filter} {}", clip(text, 80))));
        }
        facts
    }

    pub fn lanes_of(&self, holder: u16) -> impl Iterator<Item = &Lane> + Clone {
        self.tally.lanes.range((holder, 0)..=(holder, u8::MAX)).map(|(_, lane)| lane)
    }

    pub fn to_json(&self, coarsening: u32) -> Value {
        let catalogue = self.trace.catalogue();
        let name = |text: &str| clip(text, (LONGEST_NAME >> coarsening).max(16));
        let mut processes: Vec<_> =
            self.holders.list.iter().filter_map(|one| one.process(catalogue)).collect();
        processes.sort_unstable();
        processes.dedup();
        let holders = (0..self.holders.list.len() as u16)
            .map(|number| self.holder(number, &processes, &name, DEEPEST_STACK >> coarsening));
        let regions = self.holders.regions.iter().map(|id| name(catalogue.region(*id)));
        let regions =
            ["[none]".into()].into_iter().chain(regions).chain(["[other regions]".into()]);
        let spans = self.happenings.spans.iter().flat_map(|((depth, region), spans)| {
            let name = name(catalogue.name(*region));
            spans.iter().map(move |(from, to)| json!({"name": name, "depth": depth, "from_ns": from, "to_ns": to}))
        });
        let (cells, joined) = self.cells(MOST_CELLS >> coarsening);
        let bin_start = |bin: u64| {
            let cycles = (bin * joined).saturating_mul(self.tally.bin_cycles);
            self.trace.nanos(Cycles(self.trace.span().start.0.saturating_add(cycles)))
        };
        let counted = |bin| self.counted.within(&(bin_start(bin)..bin_start(bin + 1)));
        let mut pauses = self.counted.paused.to_vec();
        pauses.sort_by_key(|pause| Reverse(pause.end - pause.start));
        let pauses = pauses
            .iter()
            .take(MOST_PAUSES)
            .map(|pause| json!({"name": "paused", "from_ns": pause.start, "to_ns": pause.end}));
        json!({
            "trust": trust::describe(&self.holders.trust, self.holders.unsure, self.trace),
            "counted_ns": Value::from_iter((0..BINS / joined).map(counted)),
            "pauses": Value::from_iter(pauses),
            "start_ns": self.trace.nanos(self.trace.span().start),
            "bin_ns": (self.tally.bin_cycles * joined) as f64 * self.trace.ns_per_cycle(),
            "bins": BINS / joined,
            "sampled": self.holders.trust.sampled,
            "processes": Value::from_iter(processes.iter().map(|id| name(&process_name(*id, catalogue)))),
            "holders": Value::from_iter(holders),
            "regions": Value::from_iter(regions),
            "spans": Value::from_iter(spans),
            "phases": self.panels.phases(),
            "cells": cells,
            "samples": self.samples(self.tally.chance >> coarsening),
            "panels": self.panels.to_json(coarsening, &name),
        })
    }

    fn holder(
        &self,
        number: u16,
        processes: &[ProcessId],
        name: &dyn Fn(&str) -> String,
        deepest: usize,
    ) -> Value {
        let (catalogue, holder) = (self.trace.catalogue(), self.holders.list[usize::from(number)]);
        let lanes = self.lanes_of(number);
        let stack = holder.stack(catalogue).and_then(|id| catalogue.stack(id));
        let frames =
            stack.map_or(&[][..], |stack| stack.frames.get(stack.skip..).unwrap_or_default());
        let frames =
            frames.iter().take(deepest).rev().map(|frame| name(&Catalogue::frame_name(frame)));
        let mapping = match holder {
            Holder::Object(_) | Holder::Group(_) => lanes.clone().find_map(|lane| lane.mapping),
            _ => None,
        };
        let extent = if let Holder::Object(id) = holder {
            let object = catalogue.object(id);
            let times = lanes.clone().flat_map(|lane| [lane.lifetime.start, lane.lifetime.end]);
            let times = times.map(|cycle| self.trace.nanos(cycle));
            json!({
                "first_line": object.vaddr.0 >> LINE_SHIFT,
                "end_line": object.vaddr.0.saturating_add(object.size).div_ceil(LINE_SIZE),
                "bytes": object.size,
                "from_ns": times.clone().min(),
                "to_ns": times.max(),
            })
        } else {
            Value::Null
        };
        let site = holder.site(catalogue);
        json!({
            "name": name(&holder.name(catalogue)),
            "process": holder.process(catalogue).and_then(|id| processes.binary_search(&id).ok()),
            "mapping": mapping.map(|id| name(&catalogue.mapping(id).name)),
            "site": site.map(|site| name(&catalogue.site_name(site))),
            "site_allocations": site.and_then(|site| self.happenings.allocations.get(&site)),
            "stack": Value::from_iter(frames),
            "stride": Total::of(lanes).strides.usual_bytes(),
            "extent": extent,
        })
    }

    /// Joins neighbouring bins until at most `most` cells are left, and says how many make one.
    fn cells(&self, most: usize) -> (Value, u64) {
        let mut joined = 1;
        let count = |joined: u16| -> usize {
            let lanes = self.tally.lanes.values();
            lanes.map(|lane| lane.cells.chunk_by(|a, b| a.0 / joined == b.0 / joined).count()).sum()
        };
        while u64::from(joined) < BINS && count(joined) > most {
            joined *= 2;
        }
        let mut cells: BTreeMap<(u16, u16, u8), [u64; 2]> = BTreeMap::new();
        for (&(holder, region), lane) in &self.tally.lanes {
            for (bin, [reads, writes]) in &lane.cells {
                let sum = cells.entry((bin / joined, holder, region)).or_default();
                *sum = [sum[0] + reads, sum[1] + writes];
            }
        }
        let columns = json!({
            "bin": Value::from_iter(cells.keys().map(|key| key.0)),
            "holder": Value::from_iter(cells.keys().map(|key| key.1)),
            "region": Value::from_iter(cells.keys().map(|key| key.2)),
            "reads": Value::from_iter(cells.values().map(|counts| counts[0])),
            "writes": Value::from_iter(cells.values().map(|counts| counts[1])),
        });
        (columns, joined.into())
    }

    fn samples(&self, chance: u64) -> Value {
        let samples = || self.tally.samples.iter().filter(|sample| sample.lot <= chance);
        let column = |value: fn(&Sample) -> Value| Value::from_iter(samples().map(value));
        let steps = samples().scan(0, |before, sample| {
            let time = self.trace.nanos(sample.cycle) as i64;
            Some(time - std::mem::replace(before, time))
        });
        json!({
            "weight": u64::MAX as f64 / chance as f64,
            "time_step": Value::from_iter(steps),
            "physical": column(|sample| (sample.paddr.0 >> LINE_SHIFT).into()),
            "virtual": column(|sample| sample.vaddr.map(|vaddr| vaddr.0 >> LINE_SHIFT).into()),
            "write": column(|sample| u8::from(sample.op == Op::Write).into()),
            "holder": column(|sample| sample.holder.into()),
            "region": column(|sample| sample.region.into()),
        })
    }
}

fn process_name(id: ProcessId, catalogue: &Catalogue) -> String {
    let process = catalogue.process(id);
    format!("{} ({})", process.name, process.pid)
}
