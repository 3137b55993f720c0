use hmtt_protocol::Nanos;
use hmtt_protocol::event::{Body, MeasurementEvent};

use super::*;

/// Two ranks of 8 chips at 1.2 V: standby, and refresh for 560 clocks in 12,480.
pub const IDLE_MILLIWATTS: f64 = 2.0 * 9.6 * (37.0 + (250.0 - 52.0) * 560.0 / 12480.0);

pub fn with_pages(policy: PagePolicy) -> Question {
    asked::power::Options { memory: pages(policy), ..Default::default() }.into()
}

/// Busy in the milliseconds that `pattern` marks with `#`, with one read in each of the others.
pub fn bursts(pattern: &str) -> Synthetic {
    let mut machine = Synthetic::default();
    machine.pace = 100;
    for (millisecond, mark) in (0..).zip(pattern.chars()) {
        machine.cycle = machine.cycle.max(millisecond * 1_000_000);
        sweep(&mut machine, 16 * MIB, if mark == '#' { 9_000 * 64 } else { 64 }, 1);
    }
    machine.cycle = pattern.len() as u64 * 1_000_000 - 2 * Synthetic::QUIET;
    machine.clock();
    machine
}

#[test]
fn each_command_costs_what_the_datasheet_says() {
    let mut machine = Synthetic::default();
    sweep(&mut machine, 16 * MIB, 1000 * 64, 1);
    lines(16 * MIB, 500 * 64).for_each(|line| machine.write(line));
    let result = ask(&machine, with_pages(PagePolicy::Closed));
    // 8 chips at 1.2 V, milliamperes above standby, and clocks of 0.63 ns.
    let millijoules =
        |count: f64, milliampere_clocks: f64| count * 9.6 * milliampere_clocks * 0.63e-9;
    assert_near(&result["read_mj"], millijoules(1000.0, (168.0 - 52.0) * 4.0), 1e-9);
    assert_near(&result["write_mj"], millijoules(500.0, (150.0 - 52.0) * 4.0), 1e-9);
    assert_near(
        &result["activate_mj"],
        millijoules(1500.0, 57.0 * 74.0 - 52.0 * 52.0 - 37.0 * 22.0),
        1e-9,
    );
}

#[test]
fn an_idle_millisecond_costs_standby_and_refresh() {
    let timeline = &ask(&bursts("#.#."), "power")["timeline"];
    assert_near(&timeline[1]["total_mw"], IDLE_MILLIWATTS, 0.005);
    assert!(timeline[2]["total_mw"].as_f64().unwrap() > 1.1 * IDLE_MILLIWATTS);
}

#[test]
fn rapl_readings_lie_beside_the_model() {
    let mut machine = bursts("#");
    for (end, microjoules) in [(2_000_000, 3000), (3_000_000, 5000)] {
        machine.read(MIB);
        for (domain, scale) in [("package-0", 10), ("package-0/dram", 1)] {
            machine.cycle = end - Synthetic::QUIET;
            let energy = MeasurementEvent::Energy {
                domain: domain.into(),
                microjoules: microjoules * scale,
            };
            machine.event(Task::NONE, Body::Measurement(energy), false);
            machine.events.last_mut().unwrap().span = Nanos(1_000_000);
        }
    }
    machine.clock();
    let result = ask(&machine, "power");
    assert!(result["timeline"][0]["rapl_mw"].is_null());
    assert_near(&result["timeline"][1]["rapl_mw"], 3000.0, 0.01);
    assert_near(&result["timeline"][2]["rapl_mw"], 5000.0, 0.01);
    assert_near(&row(&result["measured"], "source", "RAPL package-0/dram")["energy_mj"], 8.0, 0.01);
}

#[test]
fn the_time_before_the_first_access_costs_energy_too() {
    let mut machine = Synthetic::default();
    machine.wait(10_000_000);
    machine.read(MIB);
    assert_near(&ask(&machine, "power")["mean_mw"], IDLE_MILLIWATTS, 0.005);
}
