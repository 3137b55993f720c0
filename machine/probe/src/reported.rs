//! What the kernel and the processor say about the caches and the TLB.

use std::fs;
use std::path::Path;

use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Reported {
    /// Those that hold data, nearest to the core first.
    pub caches: Vec<ReportedCache>,
    /// Entries for 4 KiB pages of data, nearest first. Empty where the processor does not say.
    pub tlb_entries: Vec<u64>,
    /// When the kernel gives programs huge pages.
    pub huge_pages: Option<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct ReportedCache {
    pub level: u64,
    pub size: u64,
    pub line_size: u64,
    pub ways: Option<u64>,
}

impl Reported {
    pub fn read(cpu: usize) -> Self {
        let folder = format!("/sys/devices/system/cpu/cpu{cpu}/cache");
        let choices =
            fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();
        let huge_pages = choices.split(['[', ']']).nth(1).map(String::from);
        Self { caches: caches(Path::new(&folder)), tlb_entries: tlb_entries(), huge_pages }
    }
}

fn caches(folder: &Path) -> Vec<ReportedCache> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut caches: Vec<_> = entries.filter_map(|entry| data_cache(&entry.path())).collect();
    caches.sort_by_key(|cache| cache.level);
    caches
}

fn data_cache(folder: &Path) -> Option<ReportedCache> {
    let text = |name| fs::read_to_string(folder.join(name)).ok();
    let number = |name| text(name)?.trim().trim_end_matches('K').parse::<u64>().ok();
    (text("type")?.trim() != "Instruction").then_some(ReportedCache {
        level: number("level")?,
        size: number("size")? << 10,
        line_size: number("coherency_line_size")?,
        ways: number("ways_of_associativity"),
    })
}

#[cfg(target_arch = "x86_64")]
fn tlb_entries() -> Vec<u64> {
    use std::arch::x86_64::{__cpuid, __cpuid_count};
    const INTEL_TLBS: u32 = 0x18;
    const AMD_FIRST_LEVEL: u32 = 0x8000_0005;
    const AMD_SECOND_LEVEL: u32 = 0x8000_0006;

    // Each maker leaves the other's fields zero.
    let mut entries = Vec::new();
    if __cpuid(0x8000_0000).eax >= AMD_SECOND_LEVEL {
        entries.push(__cpuid(AMD_FIRST_LEVEL).ebx >> 16 & 0xff);
        entries.push(__cpuid(AMD_SECOND_LEVEL).ebx >> 16 & 0xfff);
    }
    if __cpuid(0).eax >= INTEL_TLBS {
        for leaf in 0..=__cpuid_count(INTEL_TLBS, 0).eax.min(32) {
            let tlb = __cpuid_count(INTEL_TLBS, leaf);
            let (data, unified, loads_only) = (1, 3, 4);
            if [data, unified, loads_only].contains(&(tlb.edx & 0x1f)) && tlb.ebx & 1 != 0 {
                entries.push((tlb.ebx >> 16).saturating_mul(tlb.ecx));
            }
        }
    }
    entries.sort_unstable();
    entries.into_iter().filter(|count| *count > 0).map(u64::from).collect()
}

#[cfg(not(target_arch = "x86_64"))]
fn tlb_entries() -> Vec<u64> {
    Vec::new()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_caches_are_listed_by_level() {
        let root = tempfile::tempdir().unwrap();
        for (index, kind, level, size) in
            [(0, "Unified", "2", "1280K"), (1, "Instruction", "1", "32K"), (2, "Data", "1", "48K")]
        {
            let folder = root.path().join(format!("index{index}"));
            fs::create_dir(&folder).unwrap();
            for (name, text) in
                [("type", kind), ("level", level), ("size", size), ("coherency_line_size", "64")]
            {
                fs::write(folder.join(name), format!("{text}\n")).unwrap();
            }
        }
        let cache =
            |level, kib: u64| ReportedCache { level, size: kib << 10, line_size: 64, ways: None };
        assert_eq!(caches(root.path()), [cache(1, 48), cache(2, 1280)]);
    }
}
