//! Each analysis's own flags, on made-up captures whose answers can be worked out by hand.

use std::fs;
use std::process::Command;

use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_capture::{CardKind, Manifest, Writer};
use hmtt_protocol::event::{Body, KernelEvent, LockKind, MeasurementEvent, ProgramEvent};
use hmtt_protocol::{Nanos, PhysAddr, VirtAddr};

use super::*;
use crate::support::fails;

const ARRAY: u64 = 16 << 20;
const PAGE: u64 = 4096;

pub fn cases() -> Vec<Case> {
    cases![
        rows_takes_a_memory_system_and_refresh,
        cache_takes_a_size_and_ways,
        tlb_takes_a_size_and_a_length_of_sequence,
        locks_takes_a_length_of_sequence,
        power_takes_a_memory_system_a_policy_and_an_interval,
        power_takes_a_meters_column_and_offset,
        rapl_readings_alone_keep_to_the_time_range,
        placement_takes_latencies_a_threshold_and_an_endurance,
        a_higher_sensitivity_finds_a_smaller_change,
    ]
}

/// Saves what `play` does with a process that has mapped 32 MiB at [`ARRAY`], to the same frames.
fn save(folder: &Path, play: impl FnOnce(&mut Synthetic, Task)) {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "program");
    machine.map(task, ARRAY, ARRAY, 32 << 20);
    play(&mut machine, task);
    machine.save_with_walks(&folder.join("capture")).unwrap();
}

fn command(folder: &Path, words: &str) -> Command {
    let mut command = hmtt();
    command.current_dir(folder).arg("analyze").args(words.split(' ')).arg("capture");
    command
}

fn ask(folder: &Path, words: &str) -> Value {
    json(&mut command(folder, words))
}

fn length(table: &Value) -> usize {
    table.as_array().unwrap().len()
}

fn rows_takes_a_memory_system_and_refresh(folder: &Path) {
    // Bit 7 is a column of the default map. Reads are 10 µs apart, and refreshes 7.9 µs.
    save(folder, |machine, _| {
        machine.pace = 10_000;
        (0..100).for_each(|step| machine.read(ARRAY + step % 2 * 128));
    });
    fs::write(folder.join("mine"), "[map]\ncolumn = 6\nrow = '7-33'").unwrap();
    for (words, expected) in [
        ("rows", [99, 0, 1]),
        ("rows --refresh", [0, 0, 100]),
        ("rows --dram haswell", [98, 0, 2]),
        ("rows --dram mine", [0, 99, 1]),
    ] {
        let result = ask(folder, words);
        assert_eq!(["hits", "conflicts", "empty"].map(|key| &result[key]), expected, "{words}");
    }
}

fn cache_takes_a_size_and_ways(folder: &Path) {
    save(folder, |machine, _| (0..1024).for_each(|line| machine.read(ARRAY + 64 * line)));
    for (words, sets) in [("cache --llc 64K", 64), ("cache --llc 64K --ways 4", 256)] {
        let result = ask(folder, words);
        assert_eq!([&result["llc_bytes"], &result["sets"][0]["misses"]], [64 << 10, 1024 / sets]);
    }
}

fn tlb_takes_a_size_and_a_length_of_sequence(folder: &Path) {
    save(folder, |machine, task| {
        let table = |number: u64| PhysAddr(0x10_0000 + number * PAGE);
        for number in 0..4 {
            let (paddr, vaddr) = (table(number), VirtAddr(ARRAY + (number << 21)));
            let space = task.space;
            machine.kernel(task, KernelEvent::PageTable { space, paddr, vaddr, level: 1 });
        }
        (0..40).for_each(|walk| machine.read(table(walk % 4).0));
    });
    for (words, saved, listed) in
        [("tlb --entries 4", 36, 40), ("tlb --entries 3 --sequence 7", 0, 7)]
    {
        let result = ask(folder, words);
        assert_eq!(
            (&result["saved_by_huge_pages"], length(&result["sequence"])),
            (&saved.into(), listed)
        );
    }
}

fn locks_takes_a_length_of_sequence(folder: &Path) {
    save(folder, |machine, task| {
        let (vaddr, kind, stack) = (VirtAddr(ARRAY), LockKind::Mutex, machine.stack(&["work"]));
        for wait_ns in 0..9 {
            machine.program(task, ProgramEvent::Lock { vaddr, kind, wait_ns, holder: None, stack });
            machine.program(task, ProgramEvent::Unlock { vaddr });
        }
    });
    let result = ask(folder, "locks --sequence 3");
    let waits = result["sequence"].as_array().unwrap().iter().map(|step| &step["wait_ns"]);
    assert_eq!(
        (Vec::from_iter(waits.cloned()), &result["acquisitions"]),
        ([0, 1, 2].map(Value::from).into(), &9.into())
    );
}

/// 100 reads of one row, and then silence until just before 4 ms.
fn one_burst(machine: &mut Synthetic, _: Task) {
    machine.pace = 1;
    (0..100).for_each(|_| machine.read(ARRAY));
    machine.cycle = 3_990_000;
}

fn power_takes_a_memory_system_a_policy_and_an_interval(folder: &Path) {
    save(folder, one_burst);
    let usual = ask(folder, "power");
    assert_eq!((&usual["activates"], length(&usual["timeline"])), (&1.into(), 4));
    assert_eq!(ask(folder, "power --page-policy closed")["activates"], 100);
    assert_eq!(length(&ask(folder, "power --interval 250us")["timeline"]), 16);
    // 8 chips at 1.35 V draw 157 mA instead of 38, for 4 clocks of 1.25 ns.
    let read_mj = 8.0 * 1.35 * (157.0 - 38.0) * 4.0 * 1.25e-9;
    assert_near(&ask(folder, "power --dram haswell"), "read_mj", 100.0 * read_mj, 1e-6);
}

fn power_takes_a_meters_column_and_offset(folder: &Path) {
    save(folder, one_burst);
    let log = "Time (ms);CPU (W);DIMM (W)\n0;50;1\n1;60;2\n2;70;3\n3;80;4\n";
    fs::write(folder.join("log.csv"), log).unwrap();
    let watts = |flags: &str| -> Value {
        let result = ask(folder, &format!("power --meter log.csv {flags}"));
        let milliwatts = result["timeline"].as_array().unwrap().iter().map(|row| &row["meter_mw"]);
        milliwatts.map(|power| power.as_f64().map(|power| (power / 1e3).round() as u64)).collect()
    };
    assert_eq!(watts("--meter-column cpu_w"), serde_json::json!([50, 60, 70, 80]));
    assert_eq!(
        watts("--meter-column dimm_w --meter-offset 1ms"),
        serde_json::json!([null, 1, 2, 3])
    );
    assert_eq!(
        watts("--meter-column dimm_w --meter-offset -2ms"),
        serde_json::json!([3, 4, null, null])
    );
    assert!(fails(&mut command(folder, "power --meter log.csv")).contains("--meter-column"));
}

fn rapl_readings_alone_keep_to_the_time_range(folder: &Path) {
    let mut machine = Synthetic::default();
    let start = machine.events[0].time;
    for (millisecond, microjoules) in [(1, 1000), (2, 2000), (3, 4000)] {
        let energy = MeasurementEvent::Energy { domain: "package-0".into(), microjoules };
        machine.event(Task::NONE, Body::Measurement(energy), false);
        let reading = machine.events.last_mut().unwrap();
        (reading.time, reading.span) = (Nanos(start.0 + millisecond * 1_000_000), Nanos(1_000_000));
    }
    let writer = Writer::create(folder.join("capture"), Manifest::new(CardKind::None)).unwrap();
    writer.events().write(&machine.events).unwrap();
    writer.finish().unwrap();
    for (words, millijoules) in
        [("power", 7.0), ("power --from 2ms", 4.0), ("power --to 2.001ms", 3.0)]
    {
        assert_near(&ask(folder, words)["measured"][0], "energy_mj", millijoules, 0.01);
    }
}

fn placement_takes_latencies_a_threshold_and_an_endurance(folder: &Path) {
    // A cold page takes the only fast place, before a hot one has 599 reads and 400 writes.
    save(folder, |machine, _| {
        machine.read(ARRAY);
        (0..599).for_each(|_| machine.read(ARRAY + PAGE));
        (0..400).for_each(|_| machine.write(ARRAY + PAGE));
    });
    let policy = |name: &str, flags: &str| {
        let result = ask(folder, &format!("placement --fast 4K {flags}"));
        row(&result["policies"], "policy", name).clone()
    };
    let times = "--fast-latency 100ns --slow-read 200ns --slow-write 700ns";
    let mean = (100.0 + 599.0 * 200.0 + 400.0 * 700.0) / 1000.0;
    assert_near(&policy("first touch", times), "mean_access_ns", mean, 1e-9);
    // The two pages change places after 50 slow reads.
    let migration = policy("migration", &format!("{times} --promote-after 50 --move-cost 1us"));
    let mean = (950.0 * 100.0 + 50.0 * 200.0 + 2.0 * 1000.0) / 1000.0;
    assert_near(&migration, "mean_access_ns", mean, 1e-9);

    let run_ns =
        json(hmtt().arg("info").arg(folder.join("capture")))["length_ns"].as_f64().unwrap();
    let days = run_ns / 86_400e9 * 1e6 * 64.0 / 400.0;
    assert_near(&policy("first touch", "--endurance 1e6"), "lifetime_days", days, 1e-6);
}

fn a_higher_sensitivity_finds_a_smaller_change(folder: &Path) {
    save(folder, |machine, _| {
        for pace in [10, 12] {
            machine.pace = pace;
            (0..250_000).for_each(|line| machine.read(ARRAY + 64 * line));
        }
    });
    let counts =
        ["phases", "phases --sensitivity 4"].map(|words| ask(folder, words)["count"].clone());
    assert_eq!(counts, [1, 2]);
}
