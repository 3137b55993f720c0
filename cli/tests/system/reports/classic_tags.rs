//! A classic trace whose tags the memory controller has reordered, made byte by byte.

use std::fs;
use std::path::Path;

use crate::support::{Case, cases, hmtt, json};

const TAGS: u64 = 0x6_4c00_0000;
const PCI_HOLE: u64 = 2 << 30;
const PAGES: u64 = 200;
const READS_A_PAGE: u64 = 3;
const PIDS: std::ops::Range<u32> = 100..112;

pub fn cases() -> Vec<Case> {
    cases![one_swapped_pair_of_classic_tags_costs_only_the_accesses_beside_it]
}

/// Each process in turn maps and reads the same frames, and then frees them.
fn write_trace(trace: &Path, swapped: usize) {
    let (mut bus, mut tags, mut log) = (Vec::new(), Vec::new(), Vec::new());
    let mut tag = |bus: &mut Vec<u64>, kind: u64| {
        bus.push(TAGS - PCI_HOLE + ((tags.len() as u64 % 64) << 20) + (kind << 12));
        tags.push(bus.len() - 1);
    };
    tag(&mut bus, 2);
    for pid in PIDS {
        for (kind, code, reads) in [(0, 0xec, READS_A_PAGE), (1, 0xfc, 0)] {
            for page in 0..PAGES {
                let frame = 0x1000 + page;
                tag(&mut bus, kind);
                bus.extend((0..reads).map(|line| (frame << 12) + 64 * line));
                log.push(code);
                log.extend(pid.to_le_bytes());
                log.extend(((0x70000 + page) << 24 | frame).to_le_bytes());
            }
        }
    }
    bus.swap(tags[swapped], tags[swapped + 1]);
    let (is_read, cycles) = (1 << 31, 20 << 32);
    let words = (0u64..).zip(bus).map(|(index, at)| at >> 6 | is_read | cycles | index << 40);
    let bytes: Vec<u8> = words.flat_map(|word| word.to_le_bytes().into_iter().take(6)).collect();
    fs::write(trace, bytes).unwrap();
    let parts: [&[u8]; 5] = [&[b'@'; 16], &[b'#'; 16], &[b'&'; 16], &log, &[b'$'; 16]];
    fs::write(trace.with_extension("kt"), parts.concat()).unwrap();
}

fn one_swapped_pair_of_classic_tags_costs_only_the_accesses_beside_it(folder: &Path) {
    // Among the first process's frees, which have no access between them, and among its maps.
    for (swapped, most_unknown) in [(250, 0), (100, 3 * READS_A_PAGE)] {
        let trace = folder.join(format!("{swapped}.trace"));
        write_trace(&trace, swapped);
        let report = json(hmtt().arg("report").arg(trace));
        let rows = report["rows"].as_array().unwrap();
        for pid in PIDS {
            let row = rows.iter().find(|row| row["pid"] == pid).unwrap();
            let all = PAGES * READS_A_PAGE;
            let least = if pid == PIDS.start { all - most_unknown } else { all };
            assert!((least..=all).contains(&row["reads"].as_u64().unwrap()), "{report}");
        }
    }
}
