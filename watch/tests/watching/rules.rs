use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_protocol::event::{
    Allocator, Birth, DmaAction, KernelEvent, Mapping, Origin, ProgramEvent,
};
use hmtt_protocol::{Op, SpaceId, VirtAddr};

use crate::detectors::dma;
use crate::{FRAME, KEY, PAGE, alerts, told, vault};

const NONE: [&str; 0] = [];

#[test]
fn a_sensitive_range_is_its_owners_alone() {
    let (mut machine, _) = vault(1);
    machine.read(FRAME);
    machine.write(FRAME);
    let spy = machine.process(20, "spy");
    machine.map(spy, 0x9000, FRAME, 2 * PAGE);
    machine.read(FRAME + PAGE);
    let time = machine.cycle;
    machine.read(FRAME + 0x40);
    let [alert] = &alerts(machine, "")[..] else { panic!("not one alert") };
    let expected = serde_json::json!({
        "time_ns": alert.time_ns, "kind": "rule", "rule": "key", "op": "read",
        "paddr": "0x100040", "vaddr": "0x50000040",
        "who": [{"party": "process", "name": "spy", "pid": 20, "tid": 20, "thread": "spy",
                 "region": null, "function": null}],
        "certain": true, "doubts": [], "message": "spy (20) read key", "repeats": 0,
    });
    assert_eq!(serde_json::to_value(alert).unwrap(), expected);
    assert!(alert.time_ns.abs_diff(time) <= 4 * Synthetic::QUIET);
}

#[test]
fn a_read_while_the_owner_sleeps_is_the_kernels() {
    let play = || {
        let (mut machine, _) = vault(1);
        machine.process(20, "gdb");
        machine.read(FRAME);
        machine
    };
    assert_eq!(told(play(), ""), ["the kernel, for gdb (20) read key at 0x100000"]);
    for allowed in ["gdb", "kernel", "pid:20", "anyone"] {
        let rule = format!("[[rule]]\nname = 'key'\nsensitive = 'key'\nread = '{allowed}'");
        assert_eq!(told(play(), &rule), NONE, "{allowed}");
    }
}

#[test]
fn when_several_could_have_read_all_are_named() {
    let (mut machine, vault) = vault(2);
    let spy = machine.process(20, "spy");
    machine.map(spy, 0x9000, FRAME, PAGE);
    machine.run(1, vault);
    machine.read(FRAME);
    assert_eq!(told(machine, ""), ["spy (20) or vault (10) read key at 0x100000?"]);
}

#[test]
fn a_device_is_no_owner() {
    let (mut machine, _) = vault(1);
    dma(&mut machine, DmaAction::Map, FRAME);
    machine.write(FRAME);
    assert_eq!(told(machine, ""), ["a device wrote key at 0x100000"]);
}

#[test]
fn a_rule_follows_its_page_to_another_frame_and_address() {
    let (mut machine, vault) = vault(1);
    let (moved, copied) = (KEY + 16 * PAGE, FRAME + 16 * PAGE);
    machine.unmap(vault, KEY, FRAME, PAGE);
    machine.map(vault, moved, FRAME, PAGE);
    machine.read(FRAME);
    machine.unmap(vault, moved, FRAME, PAGE);
    machine.map(vault, moved, copied, PAGE);
    machine.map(vault, KEY, FRAME + PAGE, PAGE);
    [FRAME, FRAME + PAGE, copied].into_iter().for_each(|address| machine.read(address));
    let found =
        alerts(machine, "repeat_after = 0\n[[rule]]\nname = 'key'\nsensitive = 'key'\nread = []");
    let places: Vec<_> = found.iter().map(|alert| (alert.paddr.0, alert.vaddr)).collect();
    assert_eq!(places, [(FRAME, Some(VirtAddr(moved))), (copied, Some(VirtAddr(moved)))]);
}

#[test]
fn a_rule_survives_the_free_that_the_shim_reports_for_mremap() {
    for (origin, expected) in [(Origin::Existing, 1), (Origin::Fresh, 0)] {
        let (mut machine, vault) = vault(1);
        let (vaddr, allocator) = (VirtAddr(KEY), Allocator::Mmap);
        machine.program(vault, ProgramEvent::Free { vaddr, size: PAGE, allocator });
        machine.unmap(vault, KEY, FRAME, PAGE);
        machine.map_from(vault, KEY + 16 * PAGE, FRAME, PAGE, origin);
        machine.process(20, "spy");
        machine.read(FRAME);
        assert_eq!(told(machine, "").len(), expected, "{origin:?}");
    }
}

#[test]
fn a_rule_stays_with_a_page_that_has_got_a_copy() {
    let (mut machine, vault) = vault(1);
    machine.unmap(vault, KEY, FRAME, PAGE);
    machine.map(vault, KEY, FRAME + PAGE, PAGE);
    machine.map(vault, KEY + 16 * PAGE, FRAME, PAGE);
    machine.process(20, "spy");
    [FRAME, FRAME + PAGE].into_iter().for_each(|address| machine.read(address));
    assert_eq!(told(machine, ""), ["the kernel, for spy (20) read key at 0x101000"]);
}

#[test]
fn a_sites_rule_covers_inner_objects_and_later_pages_but_no_forked_child() {
    let mut machine = Synthetic::default();
    let (task, stack) = (machine.process(10, "vault"), machine.stack(&["make_key"]));
    machine.alloc(task, KEY, 8 * PAGE, stack);
    machine.name_range(task, KEY + 7 * PAGE, 64, "inner");
    machine.map_from(task, KEY + 7 * PAGE, FRAME, PAGE, Origin::Fresh);
    let child = Task { space: SpaceId(99), pid: 11, tid: 11 };
    let (space, name, cause) = (child.space, "child".into(), Birth::Fork);
    machine
        .kernel(child, KernelEvent::ProcessStart { space, parent: 10, name, cause, tracer: false });
    machine.map(child, KEY + 7 * PAGE, FRAME, PAGE);
    machine.read(FRAME);
    machine.run(0, child);
    machine.read(FRAME);
    let rule = "[[rule]]\nname = 'it'\nsite = 'make_key'";
    assert_eq!(told(machine, rule), ["child (11) read it at 0x100000"]);
}

#[test]
fn a_write_is_certain_only_if_its_line_was_fetched_under_the_rule() {
    let (mut machine, vault) = vault(1);
    machine.write(FRAME);
    machine.read(FRAME + 0x40);
    machine.write(FRAME + 0x40);
    machine.read(FRAME + 0x80);
    machine.unmap(vault, KEY, FRAME, PAGE);
    machine.write(FRAME + 0x80);
    machine.write(FRAME + 0xc0);
    assert_eq!(
        told(machine, "[[rule]]\nname = 'key'\nsensitive = 'key'\nwrite = 'nobody'"),
        ["0x100000?", "0x100040", "0x100080?"].map(|at| format!("vault (10) wrote key at {at}"))
    );
}

#[test]
fn a_region_can_be_the_only_reader() {
    let (mut machine, vault) = vault(1);
    machine.begin_region(vault, "sign");
    machine.read(FRAME);
    machine.end_region(vault);
    machine.read(FRAME + 0x40);
    let rule = "[[rule]]\nname = 'key'\nsensitive = 'key'\nread = ['region:sign']";
    assert_eq!(told(machine, rule), ["vault (10) read key at 0x100040"]);
}

#[test]
fn an_objects_rule_ends_with_the_object() {
    for memory in ["site = 'make_key'", "site = 'make_key.c:1'", "object = 'secret'"] {
        let mut machine = Synthetic::default();
        let task = machine.process(10, "vault");
        machine.map(task, KEY, FRAME, PAGE);
        let (wanted, other) = (machine.stack(&["make_key"]), machine.stack(&["other"]));
        machine.alloc(task, KEY, 0x50, wanted);
        machine.name_range(task, KEY, 0x50, "secret");
        machine.alloc(task, KEY + 0x80, 0x40, other);
        [0, 0x40, 0x80].into_iter().for_each(|offset| machine.read(FRAME + offset));
        machine.free(task, KEY);
        machine.read(FRAME);
        assert_eq!(
            told(machine, &format!("[[rule]]\nname = 'it'\n{memory}\nread = 'nobody'")),
            ["vault (10) read it at 0x100000", "vault (10) read it at 0x100040?"],
            "{memory}"
        );
    }
}

#[test]
fn ranges_are_found_by_physical_and_by_virtual_address() {
    for memory in ["physical = 0x100040", "virtual = 0x50000040\nprocess = 'vault'"] {
        let mut machine = Synthetic::default();
        let other = machine.process(11, "other");
        machine.map(other, KEY, FRAME + PAGE, PAGE);
        machine.read(FRAME + PAGE + 0x40);
        let task = machine.process(10, "vault");
        machine.map(task, KEY, FRAME, PAGE);
        [0, 0x40, 0x80].into_iter().for_each(|offset| machine.read(FRAME + offset));
        let rule = format!("[[rule]]\nname = 'it'\n{memory}\nsize = 64\nread = []\nwrite = []");
        assert_eq!(told(machine, &rule), ["vault (10) read it at 0x100040"], "{memory}");
    }
}

#[unsafe(no_mangle)]
static WATCHED_SYMBOL: [u8; 4096] = [7; 4096];

#[test]
fn a_symbol_is_found_where_the_loader_put_it() {
    let program = std::env::current_exe().unwrap().display().to_string();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let first = maps.lines().find(|line| line.ends_with(&program)).unwrap();
    let base = u64::from_str_radix(first.split('-').next().unwrap(), 16).unwrap();
    let symbol = std::hint::black_box(WATCHED_SYMBOL.as_ptr()) as u64;

    let mut machine = Synthetic::default();
    let task = machine.process(10, "test");
    let (space, vaddr, size) =
        (task.space, VirtAddr(base), (symbol - base + 2 * PAGE) & !(PAGE - 1));
    let mapping = Box::new(Mapping { name: program.clone(), ..Mapping::default() });
    machine.kernel(task, KernelEvent::Mapping { space, vaddr, size, mapping });
    machine.map(task, base, FRAME, size);
    let [before, first, last, after] = [symbol - 64, symbol, symbol + 4095, symbol + 4096 + 63];
    for address in [before, first, last, after] {
        machine.access(FRAME + address - base, Op::Read);
    }
    let rule = format!(
        "repeat_after = 0\n[[rule]]\nname = 'it'\nsymbol = 'WATCHED_SYMBOL'\nfile = '{program}'\nread = []"
    );
    let lines: Vec<_> = alerts(machine, &rule).iter().map(|alert| alert.vaddr).collect();
    assert_eq!(lines, [first, last].map(|address| Some(VirtAddr(address & !63))));
}

#[test]
fn repeats_are_counted_and_not_told() {
    let (mut machine, _) = vault(1);
    machine.process(20, "spy");
    (0..5).for_each(|line| machine.read(FRAME + 64 * line));
    machine.wait(2_000_000);
    machine.read(FRAME);
    let found = alerts(machine, "repeat_after = '1ms'");
    assert_eq!(found.iter().map(|alert| alert.repeats).collect::<Vec<_>>(), [0, 4]);
}
