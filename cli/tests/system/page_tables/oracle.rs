//! What /proc says about a process, and how the model differs from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use hmtt_protocol::PAGE_SIZE;

use super::model::Process;

const PRESENT: u64 = 1 << 63;
const FRAME: u64 = (1 << 55) - 1;

pub struct Truth {
    pub pages: BTreeMap<u64, u64>,
    /// Addresses, file offset and name.
    areas: Vec<(Range<u64>, u64, String)>,
    tables: usize,
    /// From the root of our cgroup namespace. Empty if the machine has only version 1.
    cgroup: String,
}

impl Truth {
    pub fn of(pid: u32) -> io::Result<Self> {
        let pagemap = File::open(format!("/proc/{pid}/pagemap"))?;
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let tables = status.lines().find_map(|line| line.strip_prefix("VmPTE:"));
        let kilobytes: usize =
            tables.map_or(0, |size| size.replace("kB", "").trim().parse().unwrap());
        let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup"))?;
        let cgroup = cgroups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("").into();
        let (pages, areas) = Default::default();
        let mut truth = Self { pages, areas, tables: kilobytes / 4, cgroup };
        for line in fs::read_to_string(format!("/proc/{pid}/maps"))?.lines() {
            let fields: Vec<&str> = line.splitn(6, ' ').collect();
            let number = |text| u64::from_str_radix(text, 16).unwrap();
            let (start, end) = fields[0].split_once('-').unwrap();
            let range = number(start)..number(end);
            let name = fields[5].trim().trim_end_matches(" (deleted)");
            if name == "[vsyscall]" {
                continue;
            }
            let mut entries = vec![0; ((range.end - range.start) / PAGE_SIZE * 8) as usize];
            pagemap.read_exact_at(&mut entries, range.start / PAGE_SIZE * 8)?;
            let entries = entries.as_chunks().0.iter().map(|entry| u64::from_le_bytes(*entry));
            let pages = range.clone().step_by(PAGE_SIZE as usize).zip(entries);
            let present = pages.filter(|(_, entry)| entry & PRESENT != 0);
            truth.pages.extend(present.map(|(vaddr, entry)| (vaddr, (entry & FRAME) * PAGE_SIZE)));
            truth.areas.push((range, number(fields[2]), name.into()));
        }
        Ok(truth)
    }

    fn name(&self, vaddr: u64) -> &str {
        let area = self.areas.iter().find(|(range, ..)| range.contains(&vaddr));
        area.map_or("no mapping", |(.., name)| name)
    }

    pub fn differences(&self, process: &Process) -> Vec<String> {
        let mut found = Vec::new();
        if !process.is_known {
            found.push("no snapshot".into());
        }
        if !process.cgroup.starts_with('/')
            || !process.cgroup.ends_with(self.cgroup.trim_end_matches('/'))
        {
            found.push(format!("in the cgroup {}, not {}", self.cgroup, process.cgroup));
        }
        let has_ended =
            |tid: &&u32| !Path::new(&format!("/proc/{}/task/{tid}", process.pid)).exists();
        found
            .extend(process.threads.iter().filter(has_ended).map(|tid| format!("{tid} has ended")));
        let differs = |vaddr: &&u64| self.pages.get(vaddr) != process.pages.get(vaddr);
        for &vaddr in self.pages.keys().chain(process.pages.keys()).filter(differs) {
            // Pagemap leaves out mappings of bare frames.
            if !self.name(vaddr).starts_with("[vvar") {
                let (real, ours) = (self.pages.get(&vaddr), process.pages.get(&vaddr));
                found.push(format!("{vaddr:x} ({}) is {real:x?}, not {ours:x?}", self.name(vaddr)));
            }
        }
        for (range, offset, name) in &self.areas {
            let Some((&vaddr, _)) = self.pages.range(range.clone()).next() else { continue };
            let mut mappings = process.mappings.iter().rev();
            let ours = mappings.find(|(start, size, _)| (*start..start + size).contains(&vaddr));
            let is_right = ours.is_some_and(|(start, _, ours)| match name.starts_with('/') {
                true => ours.name == *name && ours.file_offset + range.start == offset + start,
                false => ours.name.starts_with('['),
            });
            if !is_right {
                found.push(format!("{vaddr:x} is in {name:?} at {offset:x}, not {ours:x?}"));
            }
        }
        // The kernel also counts a spare table for each huge page, and not the top ones.
        let counted = process.tables.values().filter(|(level, _)| *level <= 3).count();
        if counted > self.tables {
            found.push(format!("{counted} page tables, of {}", self.tables));
        }
        let tables: BTreeSet<_> = process.tables.values().collect();
        let mut gigabytes = self.pages.keys().map(|vaddr| vaddr >> 30 << 30);
        if let Some(vaddr) = gigabytes.find(|vaddr| !tables.contains(&(2, *vaddr))) {
            found.push(format!("no table for {vaddr:x}"));
        }
        found
    }
}
