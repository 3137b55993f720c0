//! Each read_* function reads one field.

use std::hint::black_box;

const COUNT: usize = 16_000;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Sample {
    time: u64,
    value: u64,
    rest: [u64; 6],
}

/// As large as the other, so that their vectors share the code that grows them.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Reading {
    start: [u64; 3],
    level: u64,
    rest: [u64; 4],
}

#[inline(never)]
fn read_pushed(all: &[Sample]) -> u64 {
    all.iter().map(|sample| sample.value).sum()
}

#[inline(never)]
fn read_twin(all: &[Reading]) -> u64 {
    all.iter().map(|reading| reading.level).sum()
}

#[inline(never)]
fn read_collected(all: &[Sample]) -> u64 {
    all.iter().map(|sample| sample.time).sum()
}

#[inline(never)]
fn read_boxed(all: &[Box<Reading>]) -> u64 {
    all.iter().map(|reading| reading.level).max().unwrap_or(0)
}

fn main() {
    let (mut samples, mut readings) = (Vec::new(), Vec::new());
    for _ in 0..black_box(COUNT) {
        samples.push(Sample { value: 1, ..Sample::default() });
        readings.push(Reading { level: 1, ..Reading::default() });
    }
    let collected: Vec<_> = (0..COUNT as u64).map(|time| Sample { time, ..Sample::default() }).collect();
    let boxed: Vec<_> = readings.iter().copied().map(Box::new).collect();
    for _ in 0..3 {
        black_box(read_pushed(black_box(&samples)) + read_twin(black_box(&readings)));
        black_box(read_collected(black_box(&collected)) + read_boxed(black_box(&boxed)));
    }
}
