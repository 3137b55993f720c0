use hmtt_protocol::event::KernelEvent;
use hmtt_protocol::{PhysAddr, VirtAddr};

use super::*;

const TABLE: u64 = MIB;
const DATA: u64 = 16 * MIB;

fn with_table() -> (Synthetic, Task) {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "program");
    let (paddr, vaddr) = (PhysAddr(TABLE), VirtAddr(VIRTUAL + DATA));
    machine.kernel(task, KernelEvent::PageTable { space: task.space, paddr, vaddr, level: 1 });
    object(&mut machine, task, "array", DATA, 2 * MIB);
    (machine, task)
}

fn walk_to(machine: &mut Synthetic, pages: &[u64]) {
    for page in pages {
        machine.read(TABLE + 8 * page);
        machine.read(DATA + 4096 * page);
    }
}

#[test]
fn walks_name_their_pages_in_groups_of_eight() {
    let (mut machine, _) = with_table();
    walk_to(&mut machine, &[17, 511, 23, 16]);
    let result = ask(&machine, "tlb");
    let group = |page: u64| format!("{:#x}", VIRTUAL + DATA + 4096 * page);
    let sequence = result["sequence"].as_array().unwrap().iter().map(|walk| walk["vaddr"].clone());
    assert_eq!(sequence.collect::<Vec<_>>(), [16, 504, 16, 16].map(group));
    assert_eq!(result["pages"][0]["vaddr"], group(16));
    assert_eq!(result["pages"][0]["walks"], 3);
    assert_eq!(row(&result["objects"], "object", "array")["walks"], 4);
    assert_eq!(result["saved_by_huge_pages"], 3);
}

#[test]
fn filters_keep_the_walks_of_tables_made_earlier() {
    let (mut machine, _) = with_table();
    walk_to(&mut machine, &[1, 2]);
    machine.wait(100_000);
    let later = from_now(&machine);
    machine.wait(100_000);
    walk_to(&mut machine, &[3]);
    assert_eq!(try_ask(&machine, later, "tlb").unwrap()["walks"], 1);
    assert_eq!(try_ask(&machine, only_pid(10), "tlb").unwrap()["walks"], 3);
}

#[test]
fn a_freed_table_gives_no_walks() {
    let (mut machine, task) = with_table();
    walk_to(&mut machine, &[1]);
    machine.kernel(task, KernelEvent::PageTableFree { space: task.space, paddr: PhysAddr(TABLE) });
    walk_to(&mut machine, &[2]);
    assert_eq!(ask(&machine, "tlb")["walks"], 1);
}

#[test]
fn a_region_keeps_the_walks_made_during_it() {
    let (mut machine, task) = with_table();
    walk_to(&mut machine, &[1]);
    machine.begin_region(task, "work");
    walk_to(&mut machine, &[2, 3]);
    machine.end_region(task);
    walk_to(&mut machine, &[4]);
    let filter = Filter { region: Some("work".into()), ..Filter::default() };
    assert_eq!(try_ask(&machine, filter, "tlb").unwrap()["walks"], 2);
}

#[test]
fn an_object_keeps_the_walks_for_its_pages_and_the_tlb_sees_the_others() {
    let (mut machine, task) = with_table();
    machine.name_range(task, VIRTUAL + DATA + MIB, MIB, "upper half");
    machine.clock();
    walk_to(&mut machine, &[1, 300, 2, 400, 3]);
    let filter = Filter { object: Some("upper".into()), ..Filter::default() };
    let result = try_ask(&machine, filter, "tlb").unwrap();
    assert_eq!([&result["walks"], &result["saved_by_huge_pages"]], [2, 2]);
    assert_eq!(result["sequence"].as_array().unwrap().len(), 2);
}
