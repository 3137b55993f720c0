//! Makes a machine for the virtual card of what was measured.

use std::path::Path;

use hmtt_machine::spec::{CacheSpec, DEFAULT_MACHINE};
use hmtt_machine::{CacheShape, Spec};

use crate::{Pace, Point, Probe, ProbeError};

/// A TLB ends where a load takes this much longer than within it.
const TLB_RISE: f64 = 1.5;
/// One core uses at most about this share of the channels' bandwidth.
const ONE_CORES_SHARE: f64 = 0.3;

fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

fn count(value: f64, most: u64) -> u64 {
    (value.round() as u64).clamp(1, most)
}

impl Probe {
    /// What no timing shows, such as the kind of DRAM, is as in the default machine.
    pub fn machine(&self) -> Result<Spec, ProbeError> {
        let unfit = |why: &str| ProbeError::NoMachine(why.into());
        let pace = self
            .pace
            .ok_or_else(|| unfit("the loads did not reach memory, or this is no x86-64"))?;
        let mut spec = Spec::load(DEFAULT_MACHINE).map_err(|cause| unfit(&cause.to_string()))?;
        spec.name = "host".into();
        [spec.l1, spec.l2, spec.llc] =
            self.levels().ok_or_else(|| unfit("three levels of cache were not found"))?;
        self.describe_tlbs(&mut spec);
        let Pace {
            ghz,
            width,
            independent_ns,
            spaced_ns,
            spaced_instructions,
            stream_ns,
            strided_ns,
            ..
        } = pace;
        // Over the largest sizes, as the pace was timed there.
        let mut largest =
            Vec::from_iter(self.latency_curve.iter().rev().take(5).map(|point| point.ns));
        let latency_ns = crate::pace::median(&mut largest);
        // As many are under way at once as the latency is longer than the time from one to the next.
        let under_way = |ns: f64| latency_ns / ns;
        spec.core.line_ns = rounded(pace.cached_stream_ns);
        spec.core.ghz = rounded(ghz);
        spec.core.width = rounded(width);
        spec.core.window = count((under_way(spaced_ns) - 0.5) * spaced_instructions as f64, 4096);
        spec.core.scheduler =
            count(under_way(pace.awaited_ns) * (spaced_instructions / 4) as f64, 4096);
        spec.core.misses = count(under_way(independent_ns), 128);
        spec.prefetch.in_flight = count(under_way(stream_ns), 256);
        spec.prefetch.distance = spec.prefetch.in_flight;
        spec.prefetch.strides = count(under_way(strided_ns), 64);
        spec.memory.huge_pages = self.reported.huge_pages.clone().unwrap_or("never".into());
        spec.memory.latency_ns = latency_ns.round();
        let burst = spec.memory.dram.timing.map_or(0.0, |timing| timing.burst);
        spec.memory.channels = count(burst / stream_ns / ONE_CORES_SHARE, 16).next_power_of_two();
        spec.complete(Path::new("")).map_err(ProbeError::NoMachine)
    }

    /// The system says how large the private levels are. A last level that others use too gives a
    /// program less than its size, and counts with that.
    fn levels(&self) -> Option<[CacheSpec; 3]> {
        let reported = self.reported.caches.iter().map(|cache| (cache.size, cache.ways));
        let measured = self.caches.iter().map(|cache| (cache.size, None));
        let known: Vec<_> =
            if self.reported.caches.len() >= 3 { reported.collect() } else { measured.collect() };
        let [(first, first_ways), (second, second_ways), .., (last, _)] = known[..] else {
            return None;
        };
        let latency_within = |size: u64| {
            let points =
                self.latency_curve.iter().filter(|point| (size / 2..=size).contains(&point.size));
            points.map(|point| point.ns).min_by(f64::total_cmp).map(rounded)
        };
        let private = |size: u64, ways: Option<u64>| {
            let cache = CacheSpec { size, ways: 0, latency_ns: latency_within(size / 2)? };
            let fits =
                |ways: &u64| size.is_multiple_of(ways * 64) && (size / ways / 64).is_power_of_two();
            let told = ways.filter(|ways| (1..=CacheShape::MAX_WAYS).contains(ways));
            let ways = told.into_iter().chain((4..=CacheShape::MAX_WAYS).rev()).find(fits);
            Some(ways.map_or(cache.resized(size), |ways| CacheSpec { ways, ..cache }))
        };
        let latency_ns = latency_within(4 * second)?;
        let hits_mostly = |point: &&Point| point.ns < latency_ns.midpoint(self.beyond_ns);
        let size = self.latency_curve.iter().rfind(hits_mostly)?.size.min(last).min(1 << 30);
        let shared = CacheSpec { latency_ns, ..CacheSpec::default() }.resized(size);
        Some([private(first, first_ways)?, private(second, second_ways)?, shared])
    }

    fn describe_tlbs(&self, spec: &mut Spec) {
        let curve = &self.tlb_curve;
        let fastest = |from: u64| {
            curve.iter().filter(|it| it.size > from).map(|it| it.ns).min_by(f64::total_cmp)
        };
        let end_of =
            |ns: f64| curve.iter().rfind(|it| it.ns <= TLB_RISE * ns).map_or(0, |it| it.size);
        let (Some(first_ns), Some(last)) = (fastest(0), curve.last()) else { return };
        let Some(second_ns) = fastest(2 * end_of(first_ns)) else { return };
        spec.tlb.l1_entries = end_of(first_ns).min(1024);
        spec.tlb.l2_entries = end_of(second_ns);
        spec.tlb.l2_latency_ns = rounded(second_ns - first_ns);
        // The last step of those walks found its entry in the second level.
        spec.tlb.walk_ns = rounded((last.ns - second_ns - spec.l2.latency_ns).max(0.0));
    }
}
