//! What describes a machine. Captures store it as JSON, so a new field needs a default.

use std::fmt::Display;
use std::ops::RangeInclusive;

use hmtt_protocol::LINE_SIZE;
use serde::{Deserialize, Serialize};

use crate::CacheShape;
use crate::dram::{Controller, Dram};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub name: String,
    pub core: CoreSpec,
    pub l1: CacheSpec,
    pub l2: CacheSpec,
    pub llc: CacheSpec,
    pub tlb: TlbSpec,
    pub prefetch: PrefetchSpec,
    pub memory: MemorySpec,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CoreSpec {
    pub ghz: f64,
    /// Instructions a cycle, when nothing holds them up.
    pub width: f64,
    /// How many instructions may issue after a load that is not complete.
    pub window: u64,
    /// How many of those may wait for such loads.
    pub scheduler: u64,
    /// How many loads and stores may wait for lines from beyond the second level.
    pub misses: u64,
    pub mispredict_cycles: u64,
    /// The least time from one line from beyond the second level to the next.
    pub line_ns: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CacheSpec {
    pub size: u64,
    pub ways: u64,
    /// From a load that hits here to its use.
    pub latency_ns: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TlbSpec {
    pub l1_entries: u64,
    pub l2_entries: u64,
    pub l2_latency_ns: f64,
    /// What a walk takes besides its reads.
    pub walk_ns: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PrefetchSpec {
    /// How many runs of consecutive lines are followed at once, and how many lines ahead.
    pub streams: u64,
    pub distance: u64,
    /// How many steps ahead of an instruction with a constant stride.
    pub strides: u64,
    /// How many prefetches may be on their way.
    pub in_flight: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemorySpec {
    /// The mean for loads of random lines, one at a time.
    pub latency_ns: f64,
    /// How many times over the machine has the DRAM of that name. The map here covers all of them.
    pub channels: u64,
    pub dram: Dram,
    /// When the guest's kernel gives programs huge pages: one of [`MemorySpec::HUGE_PAGES`].
    pub huge_pages: String,
}

impl MemorySpec {
    /// The first leaves it to the kernel. The others are Linux's own words.
    pub const HUGE_PAGES: [&str; 4] = ["default", "always", "madvise", "never"];
}

impl CacheSpec {
    pub fn sets(self) -> u64 {
        self.size / LINE_SIZE / self.ways
    }

    /// With the most ways that the model has, and the nearest size that they allow.
    pub fn resized(self, size: u64) -> Self {
        let set = CacheShape::MAX_WAYS * LINE_SIZE;
        Self { size: (size / set).max(1) * set, ways: CacheShape::MAX_WAYS, ..self }
    }

    fn check(self, name: &str, sizes: RangeInclusive<u64>) -> Result<(), String> {
        within(&format!("[{name}] size"), self.size, sizes)?;
        within(&format!("[{name}] ways"), self.ways, 1..=CacheShape::MAX_WAYS)?;
        within(&format!("[{name}] latency_ns"), self.latency_ns, 0.1..=500.0)?;
        if !self.size.is_multiple_of(self.ways * LINE_SIZE) {
            let Self { size, ways, .. } = self;
            return Err(format!(
                "[{name}] has {size} bytes, which is no whole number of sets of {ways} lines of 64 bytes"
            ));
        }
        Ok(())
    }
}

fn within<T: PartialOrd + Display>(
    name: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), String> {
    let (least, most) = (range.start(), range.end());
    let refusal = || format!("{name} is {value}, and must be from {least} to {most}");
    range.contains(&value).then_some(()).ok_or_else(refusal)
}

impl Spec {
    /// Says why no such machine can be modelled.
    pub fn check(&self) -> Result<(), String> {
        let Self { core, l1, l2, llc, tlb, prefetch, memory, .. } = self;
        within("[core] ghz", core.ghz, 0.1..=10.0)?;
        within("[core] width", core.width, 0.25..=16.0)?;
        within("[core] window", core.window, 1..=4096)?;
        within("[core] scheduler", core.scheduler, 1..=4096)?;
        within("[core] misses", core.misses, 1..=128)?;
        within("[core] mispredict_cycles", core.mispredict_cycles, 0..=100)?;
        within("[core] line_ns", core.line_ns, 0.0..=100.0)?;
        l1.check("l1", 1 << 10..=1 << 20)?;
        l2.check("l2", 4 << 10..=64 << 20)?;
        llc.check("llc", 16 << 10..=1 << 30)?;
        // The model's own memory goes by sets.
        within("[l2] size ÷ ways ÷ 64", l2.sets(), 1..=1 << 16)?;
        within("[llc] size ÷ ways ÷ 64", llc.sets(), 1..=1 << 20)?;
        if !l1.sets().is_power_of_two() {
            return Err(format!(
                "[l1] has {} sets, which is no power of two: change its size or ways",
                l1.sets()
            ));
        }
        for ((inner_name, inner), (outer_name, outer)) in
            [(("l1", l1), ("l2", l2)), (("l2", l2), ("llc", llc))]
        {
            if inner.size >= outer.size {
                return Err(format!(
                    "[{outer_name}] has {} bytes, and must be larger than [{inner_name}] with {}, as it holds all that is in there",
                    outer.size, inner.size
                ));
            }
            if inner.latency_ns > outer.latency_ns {
                return Err(format!(
                    "[{outer_name}] takes {} ns, and cannot be faster than [{inner_name}] with {} ns",
                    outer.latency_ns, inner.latency_ns
                ));
            }
        }
        within("[tlb] l1_entries", tlb.l1_entries, 1..=1024)?;
        within("[tlb] l2_entries", tlb.l2_entries, tlb.l1_entries..=1 << 16)?;
        within("[tlb] l2_latency_ns", tlb.l2_latency_ns, 0.0..=100.0)?;
        within("[tlb] walk_ns", tlb.walk_ns, 0.0..=1000.0)?;
        within("[prefetch] streams", prefetch.streams, 0..=64)?;
        within("[prefetch] distance", prefetch.distance, 0..=256)?;
        within("[prefetch] strides", prefetch.strides, 0..=64)?;
        within("[prefetch] in_flight", prefetch.in_flight, 1..=256)?;
        if !MemorySpec::HUGE_PAGES.contains(&memory.huge_pages.as_str()) {
            let typed = &memory.huge_pages;
            return Err(format!(
                "[memory] huge_pages is {typed:?}, and must be default, always, madvise or never"
            ));
        }
        let Some(timing) = memory.dram.timing else {
            return Err(format!("the DRAM {:?} needs a [timing] section", memory.dram.name));
        };
        if 2.0 * (timing.rfc + timing.rp + timing.rcd + timing.burst) > timing.refi
            || timing.burst < 0.5
        {
            return Err(format!(
                "the DRAM {:?} refreshes for half of its time, or has a tCK below 0.125 ns",
                memory.dram.name
            ));
        }
        within("[memory] latency_ns", memory.latency_ns, 1.0..=1000.0)?;
        let least = Controller::idle_latency(&memory.dram, timing, memory.latency_ns)
            .max(llc.latency_ns)
            .ceil();
        if memory.latency_ns < least {
            return Err(format!(
                "[memory] latency_ns is {}, but [llc] or the DRAM alone takes {least} ns",
                memory.latency_ns
            ));
        }
        Ok(())
    }

    /// Whether the two differ in more than their names.
    pub fn differs_from(&self, other: &Self) -> bool {
        let mut renamed = Self { name: self.name.clone(), ..other.clone() };
        renamed.memory.dram.name.clone_from(&self.memory.dram.name);
        *self != renamed
    }
}
