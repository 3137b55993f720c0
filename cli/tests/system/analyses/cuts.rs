//! `--by`, `--site` and `--object` on every analysis and on `compare`, and the lines under a table.

use std::process::Command;

use hmtt_annotate::synthetic::Synthetic;
use hmtt_protocol::event::{
    CardRequest, DmaAction, DmaDirection, KernelEvent, LockKind, ProgramEvent,
};
use hmtt_protocol::{PhysAddr, VirtAddr};

use super::*;
use crate::support::fails;

pub fn cases() -> Vec<Case> {
    cases![
        every_analysis_is_by_site_unless_told_otherwise,
        every_analysis_keeps_one_site_or_object,
        compare_keeps_one_site_or_object,
        the_footer_names_what_is_unsure_left_out_or_paused,
    ]
}

/// Each analysis, a column of its breakdown, and what one turn of [`save`] adds to that.
const COLUMNS: [(&str, &str, u64); 9] = [
    ("rows --page-policy closed", "empty", 3),
    ("cache", "misses", 2),
    ("tlb", "walks", 1),
    ("locks", "acquisitions", 1),
    ("dma", "first_touches", 1),
    ("power", "reads", 2),
    ("placement", "reads", 2),
    ("phases", "reads", 2),
    ("sharing", "bytes_received", 64),
];

/// The object `apple` from the site `grow` has 3 turns, and `brick` from `bake` has 5. In each, one
/// thread writes a line that a device has filled, and another reads it.
fn save(folder: &Path) {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "program");
    for (number, name, site, turns) in [(1, "apple", "grow", 3), (2, "brick", "bake", 5)] {
        let (table, address, stack) = (number << 12, number << 21, machine.stack(&[site]));
        let (space, paddr, vaddr) = (task.space, PhysAddr(table), VirtAddr(address));
        machine.kernel(task, KernelEvent::PageTable { space, paddr, vaddr, level: 1 });
        machine.map(task, address, address, 4096);
        machine.alloc(task, address, 4096, stack);
        machine.name_range(task, address, 4096, name);
        for line in (0..turns).map(|turn| address + 64 * turn) {
            machine.run(0, task);
            machine.begin_region(task, "turn");
            let kind = LockKind::Mutex;
            machine
                .program(task, ProgramEvent::Lock { vaddr, kind, wait_ns: 0, holder: None, stack });
            machine.program(task, ProgramEvent::Unlock { vaddr });
            machine.dma(DmaAction::Map, DmaDirection::FromDevice, line, 64);
            machine.dma(DmaAction::Unmap, DmaDirection::FromDevice, line, 64);
            machine.read(table);
            machine.read(line);
            machine.write(line);
            machine.run(0, task.thread(11));
            machine.read(line);
            machine.end_region(task);
        }
    }
    machine.program(task, ProgramEvent::Card(CardRequest::Pause));
    machine.wait(2_000_000);
    machine.program(task, ProgramEvent::Card(CardRequest::Start));
    machine.read(0x100_0000);
    machine.save(&folder.join("capture")).unwrap();
}

fn command(folder: &Path, words: &str) -> Command {
    let mut command = hmtt();
    command.current_dir(folder).args(words.split(' '));
    command
}

fn every_analysis_is_by_site_unless_told_otherwise(folder: &Path) {
    save(folder);
    for (question, column, each) in COLUMNS {
        let with = |flags: &str| command(folder, &format!("analyze {question} capture{flags}"));
        let text = succeeds(&mut with(""));
        assert!(text.contains("\nBy site\n") && text.contains("Unsure by site: 0.00%"), "{text}");
        assert!(text.contains("bake (bake.c:1)") && !text.contains("By object"), "{text}");
        let text = succeeds(&mut with(" --by object"));
        assert!(text.contains("\nBy object\n") && text.contains("brick"), "{text}");

        let (usual, by_site) = (json(&mut with("")), json(&mut with(" --by site")));
        assert_eq!(object(&usual, "brick")[column], 5 * each, "{question}");
        assert_eq!(row(&by_site["rows"], "name", "bake")[column], 5 * each, "{question}");
        assert_eq!(by_site["objects"], usual["objects"], "{question}");
        assert_eq!([&usual["by"], &by_site["by"]], ["object", "site"]);
    }
}

fn every_analysis_keeps_one_site_or_object(folder: &Path) {
    save(folder);
    for (question, column, each) in COLUMNS {
        for (filter, name, turns) in [("--site grow", "apple", 3), ("--object rick", "brick", 5)] {
            let result =
                json(&mut command(folder, &format!("analyze {question} capture {filter}")));
            assert_eq!(result["objects"].as_array().unwrap().len(), 1, "{question} {filter}");
            assert_eq!(object(&result, name)[column], turns * each, "{question} {filter}");
        }
    }
}

fn compare_keeps_one_site_or_object(folder: &Path) {
    save(folder);
    let compare = |flags: &str| command(folder, &format!("compare capture --with capture {flags}"));
    for (filter, turns) in [("--site grow", 3), ("--object rick", 5)] {
        assert_eq!(json(&mut compare(filter))["total"]["after"]["value"], f64::from(3 * turns));
        assert!(fails(compare(filter).arg("--metric=time")).contains("belongs to no object"));
        let counters = format!("counters capture {filter}");
        assert!(fails(&mut command(folder, &counters)).contains("belong to no object"));
    }
    assert!(succeeds(&mut compare("--by site")).contains("Unsure by site: 0.00%"));
    let time =
        |filter| json(compare(filter).arg("--metric=time"))["total"]["after"]["value"].clone();
    assert_near(&serde_json::json!({"ns": time("--during turn")}), "ns", 8.0 * 12_040.0, 0.01);
}

fn the_footer_names_what_is_unsure_left_out_or_paused(folder: &Path) {
    save(folder);
    let text = succeeds(&mut command(folder, "analyze cache capture --region turn"));
    assert!(text.contains("left out 16 other reads and 8 writes"), "{text}");
    assert!(text.contains("The card was paused for 2.00"), "{text}");

    // The line holds two objects from different sites.
    let mut machine = Synthetic::default();
    let task = machine.process(10, "program");
    machine.map(task, 0x10_0000, 0x10_0000, 4096);
    for (vaddr, site) in [(0x10_0000, "grow"), (0x10_0020, "bake")] {
        let stack = machine.stack(&[site]);
        machine.alloc(task, vaddr, 32, stack);
    }
    machine.clock();
    machine.read(0x10_0000);
    machine.save(&folder.join("mixed")).unwrap();
    let text = succeeds(&mut command(folder, "analyze rows mixed"));
    assert!(text.contains("Unsure by site: 100.00%") && text.contains("0.00% ambiguous"), "{text}");
}
