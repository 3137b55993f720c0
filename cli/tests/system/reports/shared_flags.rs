//! The flags of "Reading a capture", on every command that takes them.

use std::fs;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_capture::classic::{Layout, Writer};
use hmtt_protocol::event::{DmaAction, DmaDirection, KernelEvent, LockKind, ProgramEvent};
use hmtt_protocol::{BusRecord, Cycles, Op, PhysAddr, VirtAddr};
use serde_json::Value;

use crate::support::{Case, cases, fails, hmtt, json, succeeds, wait_until};

pub fn cases() -> Vec<Case> {
    cases![
        each_filter_selects_the_same_work_in_every_command,
        top_shortens_every_ranking,
        threads_sets_the_size_of_the_pool_and_not_the_result,
        a_classic_trace_takes_its_layout_and_its_clock,
        a_capture_keeps_its_own_clock_and_says_so,
    ]
}

/// Counts the units of [`shifts`] in a command's output.
type Units = fn(&str) -> u64;

/// `@` stands for the capture.
const READERS: [(&str, Units); 15] = [
    ("info @ --json", |out| number(&parse(out)["trust"]["attributed"])),
    ("report @ --json --by object", |out| sum(&parse(out)["rows"], ("name", "field"), "reads")),
    ("events @", |out| out.lines().filter(|line| parse(line)["kind"] == "tag").count() as u64),
    ("who @ 0x300000 --json", |out| parse(out)["owners"].as_array().unwrap().len() as u64),
    ("counters @ --json", |out| number(&parse(out)["regions"]["unit"]["entries"])),
    ("compare @ --with @ --json --by object", |out| {
        let result = parse(out);
        let row = result["rows"].as_array().unwrap().iter().find(|row| row["name"] == "field");
        number(&row.unwrap()["after"]["value"])
    }),
    ("analyze rows @ --json", |out| {
        ["hits", "conflicts", "empty"].map(|column| of_field(out, column)).iter().sum()
    }),
    ("analyze cache @ --json", |out| of_field(out, "misses")),
    ("analyze tlb @ --json", |out| number(&parse(out)["walks"])),
    ("analyze locks @ --json", |out| number(&parse(out)["acquisitions"])),
    ("analyze dma @ --json", |out| of_field(out, "first_touches")),
    ("analyze power @ --json", |out| of_field(out, "reads")),
    ("analyze placement @ --json", |out| of_field(out, "reads")),
    ("analyze phases @ --json", |out| of_field(out, "reads")),
    ("analyze sharing @ --json", |out| sum(&parse(out)["edges"], ("kind", "message"), "count")),
];

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn number(value: &Value) -> u64 {
    value.as_f64().unwrap() as u64
}

fn sum(table: &Value, (key, name): (&str, &str), column: &str) -> u64 {
    let rows = table.as_array().unwrap().iter().filter(|row| row[key] == name);
    rows.map(|row| number(&row[column])).sum()
}

fn of_field(output: &str, column: &str) -> u64 {
    sum(&parse(output)["objects"], ("object", "field"), column)
}

fn read(words: &str, capture: &Path) -> Command {
    let mut command = hmtt();
    let words = words.split(' ').map(|word| if word == "@" { capture } else { word.as_ref() });
    command.args(words);
    command
}

/// 15 units of work in four shifts of 10 ms, so that each choice of shifts has a sum of its own.
fn shifts(folder: &Path) -> std::path::PathBuf {
    let mut machine = Synthetic::new(1);
    for (pid, table, field) in [(10, 0x10_0000, 0x20_0000), (20, 0x11_0000, 0x21_0000)] {
        let task = machine.process(pid, &format!("worker {pid}"));
        let (space, paddr, vaddr) = (task.space, PhysAddr(table), VirtAddr(0x4000_0000));
        machine.kernel(task, KernelEvent::PageTable { space, paddr, vaddr, level: 1 });
        machine.map(task, vaddr.0, field, 4096);
        machine.name_range(task, vaddr.0, 4096, "field");
        let shifts = match pid {
            10 => [("early", 1), ("late", 2)],
            _ => [("early", 4), ("late", 8)],
        };
        for (region, units) in shifts {
            machine.begin_region(task, region);
            (0..units).for_each(|_| unit(&mut machine, task, table, field));
            machine.end_region(task);
            machine.cycle = machine.cycle.next_multiple_of(10_000_000);
        }
    }
    machine.save(&folder.join("capture")).unwrap();
    folder.join("capture")
}

/// One of each thing that a command counts.
fn unit(machine: &mut Synthetic, task: Task, table: u64, field: u64) {
    machine.wait(100_000);
    machine.begin_region(task, "unit");
    machine.program(task, ProgramEvent::Tag { value: 1 });
    let (vaddr, kind, stack) = (VirtAddr(0x1000), LockKind::Mutex, machine.stack(&["work"]));
    machine.program(task, ProgramEvent::Lock { vaddr, kind, wait_ns: 0, holder: None, stack });
    machine.program(task, ProgramEvent::Unlock { vaddr });
    let (channel, message, bytes) = (machine.name("diary"), machine.cycle, 1);
    machine.program(task, ProgramEvent::Send { channel, message, bytes });
    machine.program(task, ProgramEvent::Receive { channel, message, bytes });
    machine.map(task, 0x5000_0000, 0x30_0000, 4096);
    machine.unmap(task, 0x5000_0000, 0x30_0000, 4096);
    machine.dma(DmaAction::Map, DmaDirection::FromDevice, field, 4096);
    machine.dma(DmaAction::Unmap, DmaDirection::FromDevice, field, 4096);
    machine.read(table);
    machine.read(field);
    machine.end_region(task);
}

fn each_filter_selects_the_same_work_in_every_command(folder: &Path) {
    let capture = shifts(folder);
    for (words, units) in READERS {
        // An address has the same owners in any region.
        let early = if words.starts_with("who") { 15 } else { 1 + 4 };
        for (filter, expected) in [
            ("--pid=10,20", 15),
            ("--pid=20", 4 + 8),
            ("--process=worker 20", 4 + 8),
            ("--region=early", early),
            ("--during=early", early),
            ("--from=10ms", 2 + 4 + 8),
            ("--to=30ms", 1 + 2 + 4),
            ("--shard=2/4", 2),
        ] {
            let output = succeeds(read(words, &capture).arg(filter));
            assert_eq!(units(&output), expected, "{words} {filter}:\n{output}");
        }
    }
    let said = read("who @ 0 --region early", &capture).output().unwrap().stderr;
    assert!(String::from_utf8_lossy(&said).contains("does not change who owns"));
}

fn top_shortens_every_ranking(folder: &Path) {
    let capture = shifts(folder);
    for (words, _) in READERS.into_iter().filter(|(words, _)| words.starts_with("analyze")) {
        let [one, all] = ["--top=1", "--top=0"]
            .map(|top| succeeds(read(words.trim_end_matches(" --json"), &capture).arg(top)));
        assert!(one.contains("By process (first 1 of "), "{words}:\n{one}");
        assert!(!all.contains("(first ") && all.lines().count() > one.lines().count(), "{all}");
    }
    let table = succeeds(&mut read("report @ --top 1", &capture));
    assert!(table.contains("(2 more; --top lists them)"), "{table}");
}

fn threads_sets_the_size_of_the_pool_and_not_the_result(folder: &Path) {
    let capture = shifts(folder);
    let threads = (std::thread::available_parallelism().unwrap().get() + 5).min(255);
    for (words, units) in READERS {
        // With its output full, the command stays alive to be looked at.
        let (mut ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.set_nonblocking(true).unwrap();
        while theirs.write(&[b' '; 4096]).is_ok() {}
        theirs.set_nonblocking(false).unwrap();
        let mut command = read(words, &capture);
        command.arg(format!("--threads={threads}")).stdout(OwnedFd::from(theirs));
        let mut child = command.spawn().unwrap();
        drop(command);
        wait_until(&format!("the threads of {words}"), || {
            assert!(child.try_wait().unwrap().is_none(), "{words} has ended");
            let all = fs::read_dir(format!("/proc/{}/task", child.id())).unwrap();
            let names = all.flat_map(|thread| fs::read_to_string(thread?.path().join("comm")));
            names.filter(|name| name != "hmtt-signals\n").count() == 1 + threads
        });
        assert_eq!(units(&io::read_to_string(&mut ours).unwrap()), 15, "{words}");
        assert!(child.wait().unwrap().success());
    }
}

fn a_classic_trace_takes_its_layout_and_its_clock(folder: &Path) {
    let trace = folder.join("x.trace");
    let mut writer = Writer::create(&trace, Layout::DDR4).unwrap();
    writer.map(7, VirtAddr(0x1000), PhysAddr(0x30_0000), 4096).unwrap();
    for cycle in [0, 1_000_000] {
        writer.access(BusRecord::new(Cycles(cycle), PhysAddr(0x30_0000), Op::Read)).unwrap();
    }
    writer.finish().unwrap();

    // The second read comes after 2.5 ms at the layout's clock, and after 4 ms at the given one.
    let flags = ["--from=3ms", "--layout=ddr4", "--cycle-ns=4ns"];
    let lacks = [
        ("counters", "no whole region"),
        ("tlb", "no reads of page tables"),
        ("locks", "no lock or futex events"),
        ("dma", "no DMA events"),
    ];
    for (words, _) in READERS {
        let with = |count: usize| {
            let mut command = read(words, &trace);
            command.args(&flags[..count]);
            command
        };
        assert!(fails(&mut with(1)).contains("--layout"), "{words}");
        assert!(fails(&mut with(2)).contains("runs from 0 to 2.5"), "{words}");
        match lacks.iter().find(|(name, _)| words.contains(name)) {
            Some((_, lack)) => assert!(fails(&mut with(3)).contains(lack), "{words}"),
            None => _ = succeeds(&mut with(3)),
        }
    }
    let rows = &json(read("report @", &trace).args(flags))["rows"];
    assert_eq!([&rows[0]["pid"], &rows[0]["reads"]], [7, 1]);

    let rules = folder.join("rules");
    let rule = "[[rule]]\nname = 'all'\nphysical = 0x300000\nsize = 64\nread = []\nwrite = []";
    fs::write(&rules, rule).unwrap();
    assert!(fails(&mut read("watch @", &trace)).contains("--layout"));
    let alert = json(read("watch @", &trace).args(flags).arg("--rules").arg(rules));
    assert_eq!(alert["time_ns"], 4_000_000);
}

fn a_capture_keeps_its_own_clock_and_says_so(folder: &Path) {
    let output = read("info @ --json --cycle-ns 4", &shifts(folder)).output().unwrap();
    assert_eq!(parse(&String::from_utf8_lossy(&output.stdout))["cycle_ns"], 1.0);
    assert!(String::from_utf8_lossy(&output.stderr).contains("has its own: 1 ns"), "{output:?}");
}
