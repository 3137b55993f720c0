//! Request traces for DRAM simulators: one line an access, by physical address.

use hmtt_annotate::{Access, Needs, Trust};
use hmtt_protocol::Op;

use crate::{Job, Result, Stream, digits};

/// The simulator steps through every cycle from 0, so time counts from `--from`.
pub fn dramsim3(job: &Job, out: &mut Stream) -> Result<Trust> {
    let cycle_ns = job.trace.ns_per_cycle();
    let first = (job.trace.filter().from.unwrap_or_default().as_nanos() as f64 / cycle_ns) as u64;
    let scale = job.options.tck_ns.map(|tck_ns| cycle_ns / tck_ns);
    let mut last = None;
    let trust = lines(job, out, |line, access| {
        digits::hexadecimal(line, access.paddr().0);
        line.extend_from_slice(by_op(access, " READ ", " WRITE "));
        let cycle = access.cycle().0.saturating_sub(first);
        let cycle = scale.map_or(cycle, |scale| (cycle as f64 * scale).round() as u64);
        digits::decimal(line, cycle);
        last = Some(cycle);
    })?;
    if let Some(last) = last {
        job.advice.get_or_init(|| {
            format!("the last cycle is {last}: DRAMsim3 needs a -c above that to reach the end")
        });
    }
    Ok(trust)
}

pub fn ramulator(job: &Job, out: &mut Stream) -> Result<Trust> {
    lines(job, out, |line, access| {
        digits::hexadecimal(line, access.paddr().0);
        line.extend_from_slice(by_op(access, " R", " W"));
    })
}

pub fn ramulator2(job: &Job, out: &mut Stream) -> Result<Trust> {
    lines(job, out, |line, access| {
        line.extend_from_slice(by_op(access, "LD ", "ST "));
        digits::hexadecimal(line, access.paddr().0);
    })
}

#[inline]
fn by_op(access: &Access, read: &'static str, write: &'static str) -> &'static [u8] {
    if access.op() == Op::Read { read.as_bytes() } else { write.as_bytes() }
}

fn lines(
    job: &Job,
    out: &mut Stream,
    mut line: impl FnMut(&mut Vec<u8>, &Access),
) -> Result<Trust> {
    let mut text = Vec::new();
    job.visit(Needs::default(), |batch| {
        text.clear();
        for access in batch.accesses() {
            line(&mut text, &access);
            text.push(b'\n');
        }
        Ok(out.write_all(&text)?)
    })
}
