//! Measures this machine's caches, TLB and pace by timing loads.
//!
//! Nothing comes in but a limit on memory. Out come curves, and a machine for the virtual card.
//! What the system reports is read apart from the
//! measurement and never steers it, so either is a check on the other.

mod chase;
mod machine;
mod pace;
mod reported;
mod steps;

use std::io;

use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;
use serde::Serialize;

use chase::{Arena, Pages};
pub use pace::Pace;
pub use reported::{Reported, ReportedCache};
pub use steps::Point;

const KIB: usize = 1024;
const PAGE: usize = 4 * KIB;
/// Between the loads of a chain. The line size itself is measured with pairs of loads.
const STRIDE: usize = 64;
const MOST_PAGES: usize = 16 * KIB;
pub const LEAST_MEMORY: u64 = 256 * KIB as u64;
pub const MOST_MEMORY: u64 = 16 << 30;

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error("cannot probe with {0} bytes: give --max-size between 256K and 16G")]
    Size(u64),
    #[error("cannot reserve memory to probe with ({0}): lower --max-size")]
    Memory(io::Error),
    #[error("cannot stay on one CPU while measuring: {0}")]
    Affinity(#[from] nix::Error),
    #[error(
        "cannot model this machine, as {0}: run `hmtt probe --save` with a larger --max-size or when it is idle"
    )]
    NoMachine(String),
}

#[derive(Debug, Serialize)]
pub struct Probe {
    pub cpu: usize,
    pub line_size: Option<u64>,
    /// Nearest to the core first.
    pub caches: Vec<Cache>,
    /// Of whatever lies behind the last cache found: DRAM, if the largest size was large enough.
    pub beyond_ns: f64,
    pub tlbs: Vec<Tlb>,
    /// Time of a load, by bytes of working set.
    pub latency_curve: Vec<Point>,
    /// Time of a load that would hit the first cache, by number of 4 KiB pages.
    pub tlb_curve: Vec<Point>,
    pub reported: Reported,
    /// Only if the largest size reached memory.
    pub pace: Option<Pace>,
}

#[derive(Debug, Serialize)]
pub struct Cache {
    pub size: u64,
    pub latency_ns: f64,
}

#[derive(Debug, Serialize)]
pub struct Tlb {
    pub entries: u64,
    /// Bytes covered with 4 KiB pages.
    pub reach: u64,
    /// What a load costs more once this level misses.
    pub miss_ns: f64,
}

/// Enough to get well past the largest cache that the system reports.
pub fn usual_max_size() -> u64 {
    let largest = Reported::read(0).caches.last().map_or(0, |cache| cache.size);
    (8 * largest).clamp(128 << 20, 2 << 30)
}

/// Pins the calling thread to the CPU that it is on, and takes a few seconds.
pub fn probe(max_size: u64) -> Result<Probe, ProbeError> {
    if !(LEAST_MEMORY..=MOST_MEMORY).contains(&max_size) {
        return Err(ProbeError::Size(max_size));
    }
    let cpu = stay_on_this_cpu()?;
    let mut arena = Arena::new(max_size as usize, Pages::Huge).map_err(ProbeError::Memory)?;
    let latency_curve = curve(4 * KIB, max_size as usize, |size| {
        arena.time_loads((0..size).step_by(STRIDE).collect())
    });
    let (cache_steps, beyond_ns) = steps::find(&latency_curve);
    let line_size = cache_steps.first().and_then(|first| line_size(&mut arena, first.size));
    let tlb_curve = tlb_curve(&mut arena, MOST_PAGES.min(max_size as usize / PAGE))?;
    let tlbs = steps::find(&tlb_curve).0.into_iter().map(|step| Tlb {
        entries: step.size,
        reach: step.size * PAGE as u64,
        miss_ns: step.next_ns - step.ns,
    });
    let mut probe = Probe {
        cpu,
        line_size,
        caches: cache_steps
            .iter()
            .map(|step| Cache { size: step.size, latency_ns: step.ns })
            .collect(),
        beyond_ns,
        tlbs: tlbs.collect(),
        latency_curve,
        tlb_curve,
        reported: Reported::read(cpu),
        pace: None,
    };
    let second =
        probe.reported.caches.get(1).map(|it| it.size).or(probe.caches.get(1).map(|it| it.size));
    let cached = 3 * second.unwrap_or(1 << 20) as usize;
    probe.pace = probe.reached_memory().then(|| pace::measure(&mut arena, cached)).flatten();
    Ok(probe)
}

impl Probe {
    /// Whether the sweep went far enough past the reported caches for its end to be DRAM.
    pub fn reached_memory(&self) -> bool {
        let largest = self.latency_curve.last().map_or(0, |point| point.size);
        self.reported.caches.iter().all(|cache| largest >= 4 * cache.size)
    }

    /// The last cache that a program here really gets, to the nearest power of two.
    pub fn suggested_llc(&self) -> Option<u64> {
        let size = self.caches.last().filter(|_| self.reached_memory())?.size;
        Some(1 << (size as f64).log2().round() as u32)
    }
}

fn stay_on_this_cpu() -> nix::Result<usize> {
    let cpu = sched_getcpu()?;
    let mut only = CpuSet::new();
    only.set(cpu)?;
    sched_setaffinity(Pid::from_raw(0), &only)?;
    Ok(cpu)
}

/// Four sizes an octave. Sweeps are repeated whole, so that a burst of noise spoils no size twice;
/// the sizes that take long are swept once.
fn curve(from: usize, to: usize, mut time: impl FnMut(usize) -> f64) -> Vec<Point> {
    const SWEEPS: usize = 6;
    const TAKES_LONG: u64 = 32 << 20;
    let octaves = std::iter::successors(Some(from), |size| Some(size * 2));
    let sizes = octaves.flat_map(|size| (4..8).map(move |quarters| size * quarters / 4));
    let mut points: Vec<Point> = sizes
        .take_while(|size| *size <= to)
        .map(|size| Point { size: size as u64, ns: time(size) })
        .collect();
    for _ in 1..SWEEPS {
        for point in points.iter_mut().filter(|point| point.size < TAKES_LONG) {
            point.ns = point.ns.min(time(point.size as usize));
        }
    }
    points
}

/// Loads come in pairs, over more lines than the first cache holds. The second load of a pair is
/// cheap exactly when it shares the first one's line.
fn line_size(arena: &mut Arena, first_cache: u64) -> Option<u64> {
    const BLOCK: usize = 1024;
    let span = arena.size().min(4 * first_cache as usize) / BLOCK * BLOCK;
    let gaps = [8, 16, 32, 64, 128, 256, 512];
    let mut times = gaps.map(|_| f64::INFINITY);
    for _ in 0..5 {
        for (time, gap) in times.iter_mut().zip(gaps) {
            *time = time.min(arena.time_pairs((0..span).step_by(BLOCK).collect(), gap));
        }
    }
    let (near, far) = (times[0], times[gaps.len() - 1]);
    let first_dear = times.iter().position(|time| *time > (near + far) / 2.0)?;
    (far > 1.1 * near).then_some(gaps[first_dear] as u64)
}

/// One line a page, less what the same number of lines costs when packed into few pages. That
/// takes the caches out of the curve and leaves translation.
fn tlb_curve(packed: &mut Arena, most_pages: usize) -> Result<Vec<Point>, ProbeError> {
    const FEWEST_PAGES: usize = 8;
    let mut spread = Arena::new(most_pages * PAGE, Pages::Small).map_err(ProbeError::Memory)?;
    let lines = PAGE / STRIDE;
    let mut points = curve(FEWEST_PAGES, most_pages, |pages| {
        // Each page uses another line, or all would fall into one cache set.
        spread.time_loads((0..pages).map(|page| page * PAGE + page % lines * STRIDE).collect())
    });
    let baseline = curve(FEWEST_PAGES, most_pages, |pages| {
        packed.time_loads((0..pages).map(|line| line * STRIDE).collect())
    });
    let hit = baseline[0].ns;
    for (point, packed) in points.iter_mut().zip(&baseline) {
        point.ns = hit + (point.ns - packed.ns).max(0.0);
    }
    Ok(points)
}
