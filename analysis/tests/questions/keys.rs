//! Every analysis by every key, and on any number of threads.

use hmtt_protocol::event::{DmaAction, DmaDirection, KernelEvent, LockKind, ProgramEvent};
use hmtt_protocol::{PhysAddr, VirtAddr};

use super::*;

const HEAP: u64 = 16 * MIB;
const TABLES: u64 = MIB;

/// Two threads take turns at 4 MiB of memory, with something for every analysis.
pub fn busy_machine() -> Synthetic {
    let (mut machine, mut random) = (Synthetic::default(), fastrand::Rng::with_seed(1));
    let task = machine.process(10, "program");
    machine.cgroup(task, "/service");
    for number in 0..2 {
        let paddr = PhysAddr(TABLES + 4096 * number);
        let (space, vaddr) = (task.space, VirtAddr(VIRTUAL + HEAP + 2 * MIB * number));
        machine.kernel(task, KernelEvent::PageTable { space, paddr, vaddr, level: 1 });
    }
    object(&mut machine, task, "array", HEAP + 4096, 4 * MIB - 4096);
    machine.map(task, VIRTUAL + HEAP, HEAP, 4096);
    let stack = machine.stack(&["new_node"]);
    lines(VIRTUAL + HEAP, 4096).for_each(|vaddr| machine.alloc(task, vaddr, 64, stack));
    for turn in 0..30 {
        let thread = task.thread(10 + turn % 2);
        machine.run(0, thread);
        machine.begin_region(thread, "turn");
        let (vaddr, kind) = (VirtAddr(VIRTUAL + HEAP + 8), LockKind::Mutex);
        machine
            .program(thread, ProgramEvent::Lock { vaddr, kind, wait_ns: 5, holder: None, stack });
        machine.dma(DmaAction::Map, DmaDirection::FromDevice, HEAP, 4096);
        lines(HEAP, 4096).for_each(|line| machine.write(line));
        machine.dma(DmaAction::Unmap, DmaDirection::FromDevice, HEAP, 4096);
        sweep(&mut machine, HEAP, 4096, 1);
        sweep(&mut machine, HEAP + 4096 * u64::from(turn + 1), 4096, 6);
        for _ in 0..1500 {
            let offset = 4096 + 64 * random.u64(..65_000);
            machine.read(TABLES + offset / 512);
            machine.read(HEAP + offset);
            machine.write(HEAP + offset);
        }
        machine.program(thread, ProgramEvent::Unlock { vaddr });
        machine.end_region(thread);
    }
    machine
}

fn answer_all(machine: &Synthetic, threads: usize, grouping: Grouping) -> Vec<Value> {
    let trace = machine.trace(&Options { threads, ..Options::default() }).unwrap();
    let answers = answer(&trace, &Question::defaults(), grouping).unwrap().0.into_iter();
    answers.map(|findings| serde_json::to_value(findings.unwrap()).unwrap()).collect()
}

fn sum(table: &Value, column: &str) -> u64 {
    table.as_array().unwrap().iter().map(|row| row[column].as_u64().unwrap()).sum()
}

#[test]
fn any_number_of_threads_gives_the_same_answers() {
    let (machine, grouping) = (busy_machine(), Grouping::ByAndObjects(Key::Site.into()));
    let alone = answer_all(&machine, 1, grouping);
    for threads in [2, 3, 16] {
        assert!(answer_all(&machine, threads, grouping) == alone, "{threads} threads");
    }
}

#[test]
fn every_key_divides_the_same_total_and_leaves_the_other_tables() {
    let columns =
        "conflicts misses walks acquisitions written_bytes activates writes reads bytes_received";
    let machine = busy_machine();
    let usual = answer_all(&machine, 1, Grouping::Objects);
    for key in Key::ALL.into_iter().filter(|key| !key.needs_code()) {
        let results = answer_all(&machine, 1, Grouping::ByAndObjects(key.into()));
        for ((result, usual), column) in results.iter().zip(&usual).zip(columns.split(' ')) {
            let total = sum(&usual["objects"], column);
            assert!(total > 0 && sum(&result["rows"], column) == total, "{column} by {key}");
            for table in ["objects", "processes"] {
                assert_eq!(result[table], usual[table], "{column} by {key}");
            }
        }
    }
}

#[test]
fn each_key_has_the_rows_of_a_report() {
    let machine = busy_machine();
    let trace = machine.trace(&Options::default()).unwrap();
    for key in Key::ALL.into_iter().filter(|key| *key != Key::Object && !key.needs_code()) {
        let of_report = trace.report(key).unwrap().rows.into_iter();
        let mut expected = Vec::from_iter(of_report.map(|row| (row.name, row.reads, row.writes)));
        let result = ask_by(&machine, key, "phases");
        let counts = |row: &Value| {
            let [reads, writes] = ["reads", "writes"].map(|column| row[column].as_u64().unwrap());
            (row["name"].as_str().unwrap().to_owned(), reads, writes)
        };
        let mut found = Vec::from_iter(result["rows"].as_array().unwrap().iter().map(counts));
        expected.sort();
        found.sort();
        assert_eq!(found, expected, "{key}");
    }
}

#[test]
fn a_lock_is_counted_with_its_memory_its_thread_and_its_region() {
    let machine = busy_machine();
    for (key, name, count) in [
        (Key::Site, "new_node", 30),
        (Key::Thread, "program (thread 11)", 15),
        (Key::Region, "turn", 30),
    ] {
        let result = ask_by(&machine, key, "locks");
        assert_eq!(row(&result["rows"], "name", name)["acquisitions"], count);
    }
}

#[test]
fn a_process_has_its_cgroup_and_a_cgroup_no_process() {
    let result = ask_by(&busy_machine(), Key::Cgroup, "locks");
    assert_eq!(row(&result["processes"], "process", "program")["cgroup"], "/service");
    let service = row(&result["rows"], "name", "/service");
    assert!(service["acquisitions"] == 30 && service["process"].is_null(), "{service}");
}

#[test]
fn a_site_of_many_objects_outranks_one_larger_object() {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "program");
    machine.map(task, VIRTUAL, HEAP, MIB);
    let [many, one] = [["page_cache"], ["buffer"]].map(|functions| machine.stack(&functions));
    (0..192).for_each(|page| machine.alloc(task, VIRTUAL + 4096 * page, 4096, many));
    machine.alloc(task, VIRTUAL + 4096 * 192, MIB / 4, one);
    machine.clock();
    sweep(&mut machine, HEAP, MIB, 1);
    let result = ask_by(&machine, Key::Site, "cache");
    assert_eq!(result["rows"][0]["name"], "page_cache (page_cache.c:1)");
    assert_eq!(result["rows"][0]["misses"], 192 * 64);
    assert_eq!(result["strides"][0]["site"], "page_cache (page_cache.c:1) (pid 10)");
    assert_eq!(result["objects"][0]["misses"], 64 * 64);
}

#[test]
fn the_unsure_share_is_that_of_the_table_shown() {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "program");
    machine.map(task, VIRTUAL, HEAP, 4096);
    let stacks = [["left"], ["right"]].map(|functions| machine.stack(&functions));
    for (vaddr, stack) in [VIRTUAL, VIRTUAL + 32].into_iter().zip(stacks) {
        machine.alloc(task, vaddr, 32, stack);
    }
    machine.clock();
    sweep(&mut machine, HEAP, 256, 1);
    let share = |key| ask_by(&machine, key, "rows")["unsure_share"].clone();
    assert_eq!([Key::Site, Key::Process].map(share), [0.25, 0.0]);
}
