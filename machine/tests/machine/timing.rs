//! Times that follow from a machine's figures by arithmetic.

use hmtt_machine::code::{Plan, decode};

use crate::driver::*;

const GIB: u64 = 1 << 30;

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found / expected - 1.0).abs() <= share, "{found}, not {expected}");
}

#[test]
fn a_chase_takes_the_latency_of_the_level_that_holds_it() {
    for (bytes, latency) in [(16 << 10, 1.2), (128 << 10, 3.5), (4 << 20, 12.0)] {
        let mut driver = Driver::new("", 1);
        let mut lines = Vec::from_iter((0..bytes).step_by(64));
        fastrand::Rng::with_seed(1).shuffle(&mut lines);
        driver.play(CHASE, false, lines.iter().copied());
        assert_near(
            driver.play(CHASE, false, lines.iter().copied().cycle().take(100_000)),
            latency,
            0.05,
        );
    }
    let mut driver = Driver::new("[memory]\nlatency_ns = 120\n[tlb]\nl2_latency_ns = 0", 1);
    assert_near(driver.play(CHASE, false, random_lines(20_000, GIB)), 120.0, 0.05);
}

#[test]
fn independent_misses_overlap_up_to_the_buffers_or_the_window() {
    let pace = |core: &str| {
        let mut driver =
            Driver::new(&format!("[core]\n{core}\n[memory]\nlatency_ns = 300\nchannels = 8"), 1);
        driver.play(SUM, false, random_lines(30_000, GIB))
    };
    assert_near(pace("misses = 4"), 300.0 / 4.0, 0.1);
    assert_near(pace("misses = 16"), 300.0 / 16.0, 0.1);
    assert_near(pace("misses = 16\nwindow = 8"), 300.0 / 2.0, 0.1);
}

#[test]
fn instructions_that_wait_for_misses_fill_the_scheduler() {
    let machine = "[core]\nscheduler = 4\n[memory]\nlatency_ns = 300\nchannels = 8";
    // One instruction of each round waits.
    assert_near(
        Driver::new(machine, 1).play(SUM, false, random_lines(30_000, GIB)),
        300.0 / 5.0,
        0.1,
    );
}

#[test]
fn a_stream_is_as_fast_as_the_channels_allow() {
    let pace = |channels: u32| {
        let text = format!(
            "[core]\nwidth = 8\n[prefetch]\nin_flight = 200\ndistance = 200\n[memory]\nchannels = {channels}"
        );
        Driver::new(&text, 1).play(SUM, false, (0..200_000).map(|line| line * 64))
    };
    // Lines of one bank group come every other burst of 2.52 ns, and a few are under way in the next.
    assert!((2.52..5.3).contains(&pace(1)), "{}", pace(1));
    assert_near(pace(2), pace(1) / 2.0, 0.3);
}

#[test]
fn prefetchers_hide_the_latency_of_a_regular_chase() {
    for step in [64, -64, 320, -1024] {
        let pace = |changes| {
            Driver::new(changes, 1).play(
                CHASE,
                false,
                (0..20_000).map(|it| GIB.wrapping_add_signed(it * step)),
            )
        };
        assert!(3.0 * pace("") < pace("[prefetch]\nstreams = 0\nstrides = 0"), "{step}");
    }
}

#[test]
fn the_stalls_of_all_requests_add_up_to_the_time_that_was_lost() {
    for code in [CHASE, SUM] {
        let mut driver = Driver::new("", 1);
        let busy = driver.play(SUM, false, [0; 10_000]);
        driver.finish();
        let time = driver.play(code, false, random_lines(50_000, GIB)) - busy;
        let stalls: u64 = driver.finish().iter().map(|request| request.stall).sum();
        assert_near(stalls as f64 / 1e3 / 50_000.0, time, 0.03);
    }
}

#[test]
fn a_chase_through_a_variable_in_memory_does_not_overlap() {
    // `mov rax, [rbp]; mov rax, [rax]; mov [rbp], rax`, as without optimisation.
    let mut driver = Driver::new("", 1);
    let plan = driver.plan(&[&[0x48, 0x8b, 0x45, 0], &[0x48, 0x8b, 0], &[0x48, 0x89, 0x45, 0]]);
    for node in random_lines(5000, GIB) {
        driver.system.enter(&plan, &plan);
        for (step, access) in
            plan.steps.iter().zip([access(GIB, false), access(node, false), access(GIB, true)])
        {
            if !driver.system.hits(access, || step) {
                driver.system.access(step, access, false, &driver.tables);
            }
        }
    }
    assert_near(driver.system.read_clock(0) as f64 / 1e3 / 5000.0, 80.0, 0.1);
}

#[test]
fn only_a_branch_without_a_pattern_costs_time() {
    let cycles = |goes_left: &mut dyn FnMut(u32) -> bool| {
        let mut driver = Driver::new("", 1);
        let sides =
            [1, 2].map(|address| Plan::new(&[decode(&[0x75, 0xf0], 0)], address, &driver.spec));
        (0..50_000).map(goes_left).fold(false, |last, next| {
            driver.system.enter(&sides[usize::from(last)], &sides[usize::from(next)]);
            next
        });
        driver.system.now() as f64 / 1e3 / 50_000.0 * 3.5
    };
    let mut random = fastrand::Rng::with_seed(1);
    assert_near(cycles(&mut |round| round % 7 == 0), 1.0, 0.05);
    assert_near(cycles(&mut |_| random.bool()), 1.0 + 16.0 / 2.0, 0.05);
}

#[test]
fn cpus_in_turns_share_the_time_and_meet_in_dram() {
    let time = |cpus: usize, code: Code, step: u64| {
        let (mut driver, mut done) = (Driver::new("", cpus), vec![0; cpus]);
        let plan = driver.plan(code);
        while done.iter().any(|rounds| *rounds < 100_000) {
            for (cpu, rounds) in (0..).zip(&mut done).filter(|(_, rounds)| **rounds < 100_000) {
                driver.system.begin_turn(cpu as usize);
                let mut is_over = false;
                while !is_over && *rounds < 100_000 {
                    driver.system.enter(&plan, &plan);
                    is_over = driver.system.ends_turn();
                    let access = access(cpu * (GIB + 8192) + *rounds * step, false);
                    driver.system.access(&plan.steps[0], access, false, &driver.tables);
                    *rounds += 1;
                }
                if *rounds == 100_000 {
                    driver.system.halt();
                }
            }
        }
        let time = driver.system.read_clock(0) as f64;
        assert!(driver.finish().is_sorted_by_key(|request| request.time));
        time
    };
    // Each is woken a little after the one before.
    assert_near(time(4, SUM, 0), time(1, SUM, 0), 0.2);
    // 400,000 lines cannot cross one channel in less.
    assert!((1.0..1.4).contains(&(time(4, SUM, 64) / (400_000.0 * 2520.0))));
}
