//! A filter selects what is counted, and never what a model has seen.

use hmtt_annotate::Shard;
use hmtt_protocol::event::{CardRequest, ProgramEvent};

use super::keys::busy_machine;
use super::power::IDLE_MILLIWATTS;
use super::*;

const ARRAY: u64 = 16 * MIB;
const MS: u64 = 1_000_000;

fn with_array(size: u64) -> (Synthetic, Task) {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "program");
    object(&mut machine, task, "array", ARRAY, size);
    (machine, task)
}

/// Each filter that selects just what `work` does.
fn in_region(machine: &mut Synthetic, task: Task, work: impl Fn(&mut Synthetic)) -> [Filter; 3] {
    let later = from_now(machine);
    machine.begin_region(task, "work");
    work(machine);
    machine.end_region(task);
    [later, during("work"), Filter { region: Some("work".into()), ..Filter::default() }]
}

#[test]
fn a_larger_cache_would_hold_what_was_read_before_the_selection() {
    let (mut machine, task) = with_array(MIB);
    sweep(&mut machine, ARRAY, MIB / 2, 1);
    for filter in in_region(&mut machine, task, |machine| sweep(machine, ARRAY, MIB, 1)) {
        let result = try_ask(&machine, filter, cache_of(MIB / 4)).unwrap();
        assert_eq!(result["misses"], MIB / 64);
        assert_eq!(result["larger_caches"][1]["share"], 0.5);
    }
}

#[test]
fn a_larger_cache_would_be_shared_with_the_objects_that_are_not_selected() {
    let (mut machine, task) = with_array(MIB);
    object(&mut machine, task, "small", 2 * ARRAY, 4096);
    for _ in 0..4 {
        sweep(&mut machine, 2 * ARRAY, 4096, 1);
        sweep(&mut machine, ARRAY, MIB, 1);
    }
    let filter = Filter { object: Some("small".into()), ..Filter::default() };
    let sizes = &try_ask(&machine, filter, cache_of(MIB / 2)).unwrap()["larger_caches"];
    assert_eq!([&sizes[0]["misses_saved"], &sizes[1]["misses_saved"]], [0, 3 * 64]);
}

#[test]
fn a_row_that_was_opened_before_the_selection_is_still_open() {
    let (mut machine, task) = with_array(MIB);
    machine.read(ARRAY);
    for filter in in_region(&mut machine, task, |machine| machine.read(ARRAY + 64)) {
        assert_eq!(try_ask(&machine, filter, "rows").unwrap()["hits"], 1);
    }
}

#[test]
fn a_fast_tier_that_was_filled_before_the_selection_is_still_full() {
    let (mut machine, task) = with_array(2 * MIB);
    sweep(&mut machine, ARRAY, MIB, 1);
    for filter in in_region(&mut machine, task, |machine| sweep(machine, ARRAY + MIB, MIB, 1)) {
        let result = try_ask(&machine, filter, fast_tier_of(MIB)).unwrap();
        let share = |policy| &row(&result["policies"], "policy", policy)["fast_share"];
        assert_eq!([share("first touch"), share("hottest first")], [0.0, 1.0]);
    }
}

#[test]
fn shards_add_up_to_the_whole() {
    let machine = busy_machine();
    for (question, figure) in [
        (Ask::question("rows"), "/conflicts"),
        (Ask::question("tlb"), "/saved_by_huge_pages"),
        (Ask::question("power"), "/activates"),
        (Ask::question("power"), "/background_mj"),
        (cache_of(MIB), "/larger_caches/1/misses_saved"),
        (fast_tier_of(MIB), "/policies/3/pages_moved"),
        (Ask::question("sharing"), "/objects/0/bytes_received"),
    ] {
        let ask = |shard| {
            let result = try_ask(&machine, Filter { shard, ..Filter::default() }, question.clone());
            result.unwrap().pointer(figure).unwrap().as_f64().unwrap()
        };
        let (whole, parts) = (ask(None), (1..=3).map(|number| ask(Shard::new(number, 3))));
        let sum: f64 = parts.sum();
        assert!(whole > 0.0 && (sum - whole).abs() < 1e-9 * whole, "{figure}: {sum} of {whole}");
    }
}

#[test]
fn a_region_pays_for_the_background_of_its_own_time() {
    let (mut machine, task) = with_array(MIB);
    let mut filters = Vec::new();
    for _ in 0..2 {
        machine.wait(10 * MS);
        let [_, during, region] = in_region(&mut machine, task, |machine| {
            machine.read(ARRAY);
            machine.wait(MS);
        });
        filters = vec![during, region];
    }
    machine.wait(10 * MS);
    for filter in filters {
        let result = try_ask(&machine, filter, "power").unwrap();
        assert_near(&result["duration_ns"], 2e6, 0.005);
        assert_near(&result["total_mj"], 2e-3 * IDLE_MILLIWATTS, 0.01);
        assert_near(&result["peak_mw"], IDLE_MILLIWATTS, 0.2);
        assert!(result["timeline"][5]["total_mw"].is_null());
    }
}

#[test]
fn a_pause_is_no_phase_and_no_part_of_a_rate() {
    let (mut machine, task) = with_array(MIB);
    sweep(&mut machine, ARRAY, MIB, 4);
    machine.program(task, ProgramEvent::Card(CardRequest::Pause));
    machine.wait(2 * MS);
    machine.program(task, ProgramEvent::Card(CardRequest::Start));
    sweep(&mut machine, ARRAY, MIB, 4);
    let phases = ask(&machine, "phases");
    assert_eq!(phases["count"], 1, "{:#}", phases["phases"]);
    assert_near(&phases["paused_ns"], 2e6, 0.005);
    assert_near(&phases["phases"][0]["bandwidth_mb_per_s"], 6400.0, 0.01);
    assert_near(&ask(&machine, "power")["duration_ns"], 8.0 * 163_840.0, 0.02);
    assert_eq!(ask(&machine, "cache")["gaps"].as_array().unwrap().len(), 1);
}

#[test]
fn a_region_that_keeps_nothing_points_to_during() {
    let (mut machine, task) = with_array(MIB);
    let [_, during, region] = in_region(&mut machine, task, |machine| machine.write(ARRAY));
    assert!(try_ask(&machine, region, "cache").unwrap_err().contains("--during"));
    assert_eq!(try_ask(&machine, during, "cache").unwrap()["write_backs"], 1);
}
