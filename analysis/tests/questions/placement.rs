use super::*;

const COLD: u64 = 16 * MIB;
const HOT: u64 = 32 * MIB;
const SIZE: u64 = 64 * 4096;

fn with_arrays() -> (Synthetic, Task) {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "program");
    object(&mut machine, task, "cold", COLD, SIZE);
    object(&mut machine, task, "hot", HOT, SIZE);
    (machine, task)
}

fn policy(result: &Value, name: &str) -> Value {
    row(&result["policies"], "policy", name).clone()
}

#[test]
fn first_touch_gives_the_tier_to_the_cold_array_and_the_others_do_not() {
    let (mut machine, _) = with_arrays();
    sweep(&mut machine, COLD, SIZE, 1);
    sweep(&mut machine, HOT, SIZE, 19);
    let result = ask(&machine, fast_tier_of(SIZE));
    assert_eq!(result["fast_objects"].as_array().unwrap().len(), 1);
    assert_eq!(row(&result["fast_objects"], "object", "hot")["footprint"], SIZE);
    assert_near(&policy(&result, "first touch")["fast_share"], 0.05, 1e-9);
    assert_near(&policy(&result, "hottest first")["fast_share"], 0.95, 1e-9);
    assert_near(&policy(&result, "by object")["mean_access_ns"], 0.95 * 90.0 + 0.05 * 250.0, 1e-9);
    // Each hot page moves up after four passes, and a cold one down.
    assert_near(&policy(&result, "migration")["fast_share"], 0.8, 1e-9);
    assert_eq!(policy(&result, "migration")["pages_moved"], 128);
    assert_eq!(policy(&result, "migration")["slow_written"], SIZE);
}

#[test]
fn migration_beats_any_fixed_placement_when_the_hot_set_moves() {
    let (mut machine, _) = with_arrays();
    sweep(&mut machine, COLD, SIZE, 60);
    sweep(&mut machine, HOT, SIZE, 60);
    let result = ask(&machine, fast_tier_of(SIZE));
    assert_near(&policy(&result, "hottest first")["fast_share"], 0.5, 1e-9);
    assert!(policy(&result, "migration")["fast_share"].as_f64() > Some(0.75), "{result:#}");
}

#[test]
fn a_page_that_two_objects_share_counts_once() {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "program");
    object(&mut machine, task, "whole", COLD, SIZE);
    sweep(&mut machine, COLD, SIZE / 2 + 1024, 1);
    machine.name_range(task, VIRTUAL + COLD + SIZE / 2 + 1024, 3072, "guest");
    machine.clock();
    sweep(&mut machine, COLD + SIZE / 2 + 1024, 3072, 1);
    let result = ask(&machine, fast_tier_of(SIZE));
    let footprint = |name| row(&result["fast_objects"], "object", name)["footprint"].clone();
    assert_eq!([footprint("whole"), footprint("guest")], [SIZE / 2 + 1024, 3072]);
    assert_eq!(result["footprint_bytes"], SIZE / 2 + 4096);
    assert_eq!(policy(&result, "by object")["fast_share"], 1.0);
}

#[test]
fn memory_that_is_handed_on_counts_for_each_object_and_once_for_the_process() {
    let (mut machine, task) = with_arrays();
    sweep(&mut machine, COLD, SIZE, 1);
    machine.name_range(task, VIRTUAL + COLD, SIZE / 2, "later");
    machine.clock();
    sweep(&mut machine, COLD, SIZE / 2, 3);
    let result = ask(&machine, fast_tier_of(SIZE));
    let footprint = |name| row(&result["fast_objects"], "object", name)["footprint"].clone();
    assert_eq!([footprint("cold"), footprint("later")], [SIZE, SIZE / 2]);
    assert_eq!(result["processes"][0]["footprint"], SIZE);
}

#[test]
fn an_unmapped_page_frees_its_place() {
    let (mut machine, task) = with_arrays();
    sweep(&mut machine, COLD, SIZE, 1);
    machine.unmap(task, VIRTUAL + COLD, COLD, SIZE);
    sweep(&mut machine, HOT, SIZE, 1);
    assert_eq!(policy(&ask(&machine, fast_tier_of(SIZE)), "first touch")["fast_share"], 1.0);
}

#[test]
fn nvm_keeps_the_written_array_out_and_counts_its_wear() {
    let (mut machine, _) = with_arrays();
    sweep(&mut machine, COLD, SIZE, 3);
    (0..2).flat_map(|_| lines(HOT, SIZE)).for_each(|line| machine.write(line));
    assert_eq!(ask(&machine, fast_tier_of(SIZE))["fast_objects"][0]["object"], "cold (pid 10)");
    let slow = asked::placement::Slow::Nvm;
    let nvm = asked::placement::Options { fast: SIZE, slow, ..Default::default() };
    let result = ask(&machine, Question::from(nvm));
    assert_eq!(result["fast_objects"][0]["object"], "hot (pid 10)");
    let first_touch = policy(&result, "first touch");
    assert_eq!([&first_touch["slow_written"], &first_touch["worst_page_writes"]], [2 * SIZE, 128]);
    assert_near(&first_touch["lifetime_days"], machine.cycle as f64 / 86_400e9 * 1e7 / 2.0, 0.05);
    assert_eq!(policy(&result, "hottest first")["slow_written"], 0);
}

#[test]
fn each_prefetcher_covers_the_walk_it_is_made_for() {
    for (stride, rates) in [(64, [0.0, 1.0, 1.0]), (192, [0.0, 0.0, 1.0])] {
        let mut machine = Synthetic::default();
        (0..100_000).for_each(|step| machine.read(COLD + step * stride));
        // Large enough for the sets to be sampled.
        let result = ask(&machine, fast_tier_of(4 * MIB));
        for (prefetcher, rate) in ["none", "next line", "stride"].into_iter().zip(rates) {
            assert_near(
                &row(&result["dram_cache"], "prefetcher", prefetcher)["hit_rate"],
                rate,
                0.01,
            );
        }
    }
}
