//! Request traces for DRAM simulators: one line an access, by physical address.

use hmtt_annotate::{Batch, Needs, Trust};
use hmtt_protocol::{BusRecord, Op};

use crate::digits;
use crate::error::Result;
use crate::job::{Job, Stream};
use crate::pipeline::{self, Chunk};

/// The simulator steps through every cycle from 0, so time counts from `--from`.
pub fn dramsim3(job: &Job, out: &mut Stream) -> Result<Trust> {
    let cycle_ns = job.trace.ns_per_cycle();
    let first = (job.trace.filter().from.unwrap_or_default().as_nanos() as f64 / cycle_ns) as u64;
    let scale = job.options.tck_ns.map(|tck_ns| cycle_ns / tck_ns);
    let cycle_of = |record: BusRecord| {
        let cycle = record.cycle.0.saturating_sub(first);
        scale.map_or(cycle, |scale| (cycle as f64 * scale).round() as u64)
    };
    let (trust, last) = write(job, out, |line, record| {
        digits::hexadecimal(line, record.address().0);
        line.extend_from_slice(by_op(record, " READ ", " WRITE "));
        digits::decimal(line, cycle_of(record));
    })?;
    if let Some(last) = last.map(cycle_of) {
        job.advise(format!(
            "the last cycle is {last}: DRAMsim3 needs a -c above that to reach the end"
        ));
    }
    Ok(trust)
}

pub fn ramulator(job: &Job, out: &mut Stream) -> Result<Trust> {
    let (trust, _) = write(job, out, |line, record| {
        digits::hexadecimal(line, record.address().0);
        line.extend_from_slice(by_op(record, " R", " W"));
    })?;
    Ok(trust)
}

pub fn ramulator2(job: &Job, out: &mut Stream) -> Result<Trust> {
    let (trust, _) = write(job, out, |line, record| {
        line.extend_from_slice(by_op(record, "LD ", "ST "));
        digits::hexadecimal(line, record.address().0);
    })?;
    Ok(trust)
}

#[inline]
fn by_op(record: BusRecord, read: &'static str, write: &'static str) -> &'static [u8] {
    if record.op() == Op::Read { read.as_bytes() } else { write.as_bytes() }
}

/// Returns the last access too.
fn write(
    job: &Job,
    out: &mut Stream,
    line: impl Fn(&mut Vec<u8>, BusRecord) + Sync,
) -> Result<(Trust, Option<BusRecord>)> {
    let new = || Requests { line: &line, records: Vec::new(), text: Vec::new(), last: None };
    let mut last = None;
    let trust = pipeline::run(job.trace, Needs::default(), new, |requests| {
        last = requests.last;
        Ok(out.write_all(&requests.text)?)
    })?;
    Ok((trust, last))
}

struct Requests<'a, F> {
    line: &'a F,
    records: Vec<BusRecord>,
    text: Vec<u8>,
    last: Option<BusRecord>,
}

impl<F: Fn(&mut Vec<u8>, BusRecord) + Sync> Chunk for Requests<'_, F> {
    const SIZE: usize = 1 << 15;

    fn add(&mut self, batch: &Batch, positions: &[usize]) {
        self.records.extend(positions.iter().map(|&at| batch.records[at]));
    }

    fn encode(&mut self) -> Result<()> {
        self.text.clear();
        self.last = self.records.last().copied();
        for record in self.records.drain(..) {
            (self.line)(&mut self.text, record);
            self.text.push(b'\n');
        }
        Ok(())
    }
}
