//! The `perf_event_open` counters that a program can be asked to read around its regions.

#[derive(Clone, Copy, Debug)]
pub struct Counter {
    /// As `perf` spells it.
    pub name: &'static str,
    /// `type` and `config` of `perf_event_attr`.
    pub kind: u32,
    pub config: u64,
    /// What it counts happens only in the kernel. The others count user code, with any privileges.
    pub in_kernel: bool,
}

const fn hardware(name: &'static str, config: u64) -> Counter {
    Counter { name, kind: 0, config, in_kernel: false }
}

const fn software(name: &'static str, config: u64) -> Counter {
    Counter { name, kind: 1, config, in_kernel: false }
}

const fn misses(name: &'static str, cache: u64, operation: u64) -> Counter {
    Counter { name, kind: 3, config: cache | operation << 8 | 1 << 16, in_kernel: false }
}

/// Programs and daemons of different ages know a counter by its place here: only ever append.
pub const COUNTERS: [Counter; 16] = [
    hardware("cycles", 0),
    hardware("instructions", 1),
    hardware("cache-references", 2),
    hardware("cache-misses", 3),
    hardware("branches", 4),
    hardware("branch-misses", 5),
    misses("llc-load-misses", 2, 0),
    misses("llc-store-misses", 2, 1),
    misses("dtlb-load-misses", 3, 0),
    misses("dtlb-store-misses", 3, 1),
    software("task-clock", 1),
    software("page-faults", 2),
    software("minor-faults", 5),
    software("major-faults", 6),
    Counter { in_kernel: true, ..software("context-switches", 3) },
    Counter { in_kernel: true, ..software("cpu-migrations", 4) },
];

/// One bit for each of [`COUNTERS`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "daemon", derive(serde::Serialize, serde::Deserialize))]
pub struct CounterSet(pub u32);

impl CounterSet {
    pub fn indices(self) -> impl Iterator<Item = usize> {
        (0..COUNTERS.len()).filter(move |index| self.0 >> index & 1 == 1)
    }
}

#[cfg(feature = "daemon")]
impl core::str::FromStr for CounterSet {
    type Err = alloc::string::String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = COUNTERS.map(|counter| counter.name);
        let names = text.split([',', ';', ' ']).filter(|name| !name.is_empty());
        let bits = names.map(|name| {
            let plain = name.to_lowercase().replace('_', "-");
            let index = known.iter().position(|known| *known == plain);
            index
                .ok_or_else(|| alloc::format!("no counter {name:?}; they are {}", known.join(", ")))
        });
        bits.into_iter().try_fold(Self(0), |set, index| Ok(Self(set.0 | 1 << index?)))
    }
}
