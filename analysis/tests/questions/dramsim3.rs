//! The figures here are those that DRAMsim3 gave for these requests, 200 clocks apart, with its
//! `DDR4_8Gb_x8_3200.ini`. It counts energy by the clock, which is 0.63 ns.

use hmtt_protocol::Op;

use super::*;

/// Short runs of lines from random places; a quarter are writes, if any are.
fn requests(with_writes: bool) -> Synthetic {
    let mut machine = Synthetic::default();
    machine.pace = 126;
    let (mut random, mut line) = (1u64, 0);
    for _ in 0..10_000 {
        random =
            random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        line = if (random >> 37) % 4 == 0 { random >> 39 } else { line + 1 };
        let op = if with_writes && (random >> 35) % 4 == 0 { Op::Write } else { Op::Read };
        machine.access((1 << 32) + line * 64, op);
    }
    machine
}

#[test]
fn rows_agree_exactly_without_refresh() {
    let result = ask(&requests(false), "rows");
    assert_eq!(["hits", "conflicts", "empty"].map(|key| &result[key]), [7398, 2570, 32]);
}

#[test]
fn energy_agrees() {
    // DRAMsim3 holds writes back and sends them in batches, which opens more rows, and lets
    // ranks rest for longer.
    for (with_writes, policy, expected, [activate, background]) in [
        (false, PagePolicy::Open, [0.011_541, 0.028_063, 0.0, 0.214_593, 1.225_155], [0.02, 0.015]),
        (
            true,
            PagePolicy::Open,
            [0.013_607, 0.021_005, 0.005_953, 0.214_593, 1.226_691],
            [0.2, 0.015],
        ),
        (
            true,
            PagePolicy::Closed,
            [0.042_344, 0.021_005, 0.005_953, 0.214_593, 0.913_539],
            [0.001, 0.04],
        ),
    ] {
        let result = ask(&requests(with_writes), power::with_pages(policy));
        let keys = ["activate_mj", "read_mj", "write_mj", "refresh_mj", "background_mj"];
        // Our trace also has 7 µs of events, which is 0.6% more time.
        let tolerances = [activate, 0.002, 0.002, 0.01, background];
        for ((key, expected), tolerance) in keys.into_iter().zip(expected).zip(tolerances) {
            assert_near(&result[key], expected, tolerance);
        }
    }
}
