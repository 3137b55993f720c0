use super::*;

fn with_arrays() -> Synthetic {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "program");
    object(&mut machine, task, "input", 16 * MIB, MIB);
    object(&mut machine, task, "table", 32 * MIB, 2 * MIB);
    machine
}

#[test]
fn a_change_of_object_or_of_bandwidth_begins_a_phase() {
    let mut machine = with_arrays();
    let mut starts = Vec::new();
    for (paddr, size, passes, pace) in
        [(16 * MIB, MIB, 4, 10), (32 * MIB, 2 * MIB, 2, 10), (32 * MIB, MIB, 1, 40)]
    {
        starts.push(machine.cycle);
        machine.pace = pace;
        sweep(&mut machine, paddr, size, passes);
    }
    let result = ask(&machine, "phases");
    assert_eq!(result["count"], 3, "{:#}", result["phases"]);
    let expected = [("input", MIB, 6400.0), ("table", 2 * MIB, 6400.0), ("table", MIB, 1600.0)];
    for (index, (object, size, bandwidth)) in expected.into_iter().enumerate() {
        let phase = &result["phases"][index];
        assert!(
            phase["start_ns"].as_u64().unwrap().abs_diff(starts[index])
                <= result["resolution_ns"].as_u64().unwrap()
        );
        assert_eq!(phase["top_object"], format!("{object} (pid 10)"));
        assert_near(&phase["working_set"], size as f64, 0.04);
        assert_near(&phase["bandwidth_mb_per_s"], bandwidth, 0.02);
    }
}

#[test]
fn noise_makes_no_phase() {
    let (mut machine, mut random) = (with_arrays(), fastrand::Rng::with_seed(1));
    for _ in 0..3000 {
        let array = if random.bool() { 16 * MIB } else { 32 * MIB };
        sweep(&mut machine, array + 64 * random.u64(..8000), 64 * random.u64(1..40), 1);
        machine.wait(random.u64(..1000));
    }
    assert_eq!(ask(&machine, "phases")["count"], 1);
}
