//! What the card models, against oracles that share nothing with it.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use super::{GUEST, LARGE, info, run, share};
use crate::support::{Case, Need, cases, compile, hmtt, json, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        physical_addresses_agree_with_pagemap_below_and_above_4_gib: [GUEST, Need::Root],
        misses_agree_with_cachegrind: [GUEST, Need::Program("valgrind")],
        two_deterministic_runs_give_one_trace: [GUEST, Need::Seconds(90)],
        the_disks_accesses_are_told_from_the_cpus: [GUEST, Need::Seconds(50)],
        the_boot_is_named_by_memory_map_and_sections: [GUEST, Need::Seconds(80)],
    ]
}

fn export(capture: &Path, columns: &str) -> String {
    succeeds(hmtt().arg("export").arg(capture).args(["--format", "csv", "--columns", columns]))
}

fn physical_addresses_agree_with_pagemap_below_and_above_4_gib(folder: &Path) {
    let program = compile::<&str>(folder, "cli/tests/system/virtual_card/own_frames.c", &[]);
    for (shape, high) in [(&[][..], false), (&LARGE, true)] {
        let pagemap = succeeds(run(folder, &[shape, &["--llc", "256K"]].concat()).arg(&program));
        let exported = export(&folder.join("cap"), "vaddr,paddr");
        let seen: HashSet<&str> = exported.lines().collect();
        assert_eq!(pagemap.lines().count(), 512);
        for page in pagemap.lines() {
            assert!(seen.contains(page), "no access to {page}");
            let paddr = u64::from_str_radix(page.split_once(",0x").unwrap().1, 16).unwrap();
            assert_eq!(paddr >= 4 << 30, high, "{page}");
        }
        fs::remove_dir_all(folder.join("cap")).unwrap();
    }
}

fn misses_agree_with_cachegrind(folder: &Path) {
    let walk = compile::<&str>(folder, "examples/walk.c", &[]);
    let small_pages = compile::<&str>(folder, "cli/tests/system/virtual_card/small_pages.c", &[]);
    let mut misses = Vec::new();
    for order in ["rows", "columns"] {
        let arguments = [order, "40000", "2"];
        let mut cachegrind = Command::new("valgrind");
        cachegrind.args(["--tool=cachegrind", "--cache-sim=yes", "--LL=1048576,16,64"]);
        cachegrind.arg("--cachegrind-out-file=peer").arg(&walk).args(arguments).current_dir(folder);
        succeeds(&mut cachegrind);
        let peer = fs::read_to_string(folder.join("peer")).unwrap();
        let line = |start| peer.lines().find_map(|l| l.strip_prefix(start)).unwrap().split(' ');
        let totals = line("events: ").zip(line("summary: "));
        let last_level = totals.filter(|(event, _)| event.contains("Lm"));
        let theirs: f64 = last_level.map(|(_, count)| count.parse::<f64>().unwrap()).sum();

        // Cachegrind sees no kernel. Clearing a small page takes the misses that filling it would
        // have had, but a huge page has left the cache again by then, and is fetched twice.
        succeeds(run(folder, &["--llc", "1M"]).arg(&small_pages).arg(&walk).args(arguments));
        let capture = folder.join("cap");
        let report = json(hmtt().arg("report").arg(&capture).args(["--by", "mapping"]));
        let ours = report["rows"][0]["reads"].as_f64().unwrap();
        assert!((ours / theirs - 1.0).abs() < 0.05, "{order}: {ours} against {theirs}");
        misses.push(ours);
        fs::remove_dir_all(capture).unwrap();
    }
    assert!(misses[1] > 5.0 * misses[0], "{misses:?}");
}

fn two_deterministic_runs_give_one_trace(folder: &Path) {
    let program = compile::<&str>(folder, "cli/tests/system/virtual_card/contended.c", &[]);
    let flags = ["--deterministic", "--llc", "256K", "--repeat", "2"];
    // So large a job reaches the guest in pieces.
    let orders = succeeds(run(folder, &flags).env("BALLAST", "x".repeat(100 << 10)).arg(program));
    let orders: Vec<&str> = orders.lines().collect();
    assert_eq!(orders, [orders[0]; 2]);

    let runs = ["cap/run-001", "cap/run-002"].map(|name| folder.join(name));
    let [first, second] = runs.each_ref().map(|run| export(run, "cycle,op,paddr,pid,vaddr"));
    assert!(first.lines().count() > 10_000 && first == second);
    let [first, second] = runs.each_ref().map(|run| succeeds(hmtt().arg("events").arg(run)));
    assert!(first.contains(r#""kind":"lock""#) && first == second);
}

fn the_disks_accesses_are_told_from_the_cpus(folder: &Path) {
    let image: Vec<u8> = (0..2 << 20).map(|byte: u32| (byte / 7) as u8).collect();
    fs::write(folder.join("a, b.img"), &image).unwrap();
    let script = "dd if=/dev/nvme0n1 of=copy bs=256K iflag=direct && \
                  dd if=/dev/zero of=/dev/nvme0n1 bs=256K count=4 oflag=direct";
    succeeds(run(folder, &["--truth", "--disk", "a, b.img"]).args(["sh", "-c", script]));
    assert!(["copy", "a, b.img"].iter().all(|name| fs::read(folder.join(name)).unwrap() == image));
    let dma = &info(&folder.join("cap"))["accuracy"]["dma"];
    assert!(dma["checked"].as_u64().unwrap() >= (3 << 20) / 64, "{dma}");
    assert!(share(dma, &["right"]) > 0.99, "{dma}");
}

fn the_boot_is_named_by_memory_map_and_sections(folder: &Path) {
    succeeds(run(folder, &["--from-boot", "--memory", "256M", "--llc", "1M"]).arg("true"));
    let report = json(hmtt().arg("report").arg(folder.join("cap")).args(["--by", "mapping"]));
    let names = report["rows"].as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap());
    let names = names.collect::<Vec<_>>().join("\n").to_lowercase();
    for expected in ["reserved", "kernel text", "kernel bss", "libc.so"] {
        assert!(names.contains(expected), "no {expected} in {names}");
    }
    let info = json(hmtt().arg("info").arg(folder.join("cap")));
    assert_eq!(
        (&info["traced"]["stretches"], &info["trust"]["lost_markers"]),
        (&1.into(), &0.into())
    );
}
