//! Which lines reach DRAM.

use std::collections::HashMap;

use hmtt_machine::code::{Hint, Step, decode, recipe};
use hmtt_machine::system::{Request, RequestKind};
use hmtt_protocol::Op;

use crate::driver::*;

fn count(requests: &[Request], kind: RequestKind) -> usize {
    requests.iter().filter(|request| request.kind == kind).count()
}

#[test]
fn prefetchers_stop_at_the_end_of_a_page() {
    for (has_huge_pages, expected) in [(false, 64), (true, 64 + 20)] {
        let mut driver = Driver::new("", 1);
        driver.tables.has_huge_pages = has_huge_pages;
        driver.play(SUM, false, (0..4096).step_by(8));
        let requests = driver.finish();
        assert_eq!(
            count(&requests, RequestKind::Demand) + count(&requests, RequestKind::Prefetch),
            expected
        );
        assert_eq!(count(&requests, RequestKind::Demand), 3);
    }
}

#[test]
fn whole_lines_are_stored_without_a_read() {
    let mut driver = Driver::new("", 1);
    // `movnti [rsi], rax`
    driver.play(&[&[0x48, 0x0f, 0xc3, 0x06]], true, (0..64_000).step_by(8));
    for line in 2000..3000 {
        driver.system.access(&Step::NONE, access(line * 64, true), true, &driver.tables);
    }
    let requests = driver.finish();
    assert_eq!(
        [RequestKind::Demand, RequestKind::WriteBack].map(|kind| count(&requests, kind)),
        [0, 1000]
    );
}

#[test]
fn a_walk_that_hits_a_cache_is_counted_and_stays_off_the_bus() {
    let mut driver = Driver::new("[prefetch]\nstrides = 0", 1);
    driver.tables.has_huge_pages = false;
    (0..3).for_each(|_| _ = driver.play(SUM, false, (0..4096).map(|page| page * 4096)));
    let on_bus = count(&driver.finish(), RequestKind::Walk);
    assert_eq!(driver.system.cached_walks.len(), 3 * 4096 - 4096 / 8);
    assert_eq!(on_bus, 4096 / 8 + 3);
}

#[test]
fn a_store_takes_the_line_from_other_cpus() {
    let mut driver = Driver::new("", 2);
    let mut time = |cpu, is_write: bool| {
        driver.system.begin_turn(cpu);
        driver.play(if is_write { FILL } else { CHASE }, is_write, [0]);
        driver.play(CHASE, false, [0; 2]);
        let is_there = driver.system.hits(access(0, true), || &Step::NONE);
        driver.system.begin_turn(1 - cpu);
        (is_there, driver.system.hits(access(0, false), || &Step::NONE))
    };
    assert_eq!(
        [time(0, true), time(1, false), time(1, true)],
        [(true, false), (false, true), (true, false)]
    );
    assert_eq!(count(&driver.finish(), RequestKind::Demand), 1);
}

/// Whatever the CPUs do, each store reaches DRAM in the end, and nothing else is written.
#[test]
fn write_backs_agree_with_a_table_of_last_stores() {
    let tiny =
        "[l1]\nsize = '1K'\nways = 2\n[l2]\nsize = '4K'\nways = 2\n[llc]\nsize = '18K'\nways = 3";
    let (mut driver, mut random) = (Driver::new(tiny, 3), fastrand::Rng::with_seed(4));
    let (mut dirty, mut address) = (HashMap::new(), 0);
    let mut check = |driver: &mut Driver, stored: Option<(u64, u64)>| {
        for write in driver.system.new_requests().filter(|request| request.op() == Op::Write) {
            assert_eq!(dirty.remove(&write.line), Some(write.origin));
        }
        dirty.extend(stored);
        dirty.len()
    };
    let plan = driver.plan(SUM);
    for step in 1..200_000 {
        address =
            if random.u8(..4) == 0 { random.u64(..600) * 64 } else { (address + 64) % (600 * 64) };
        let access =
            hmtt_machine::system::Access { origin: step, ..access(address, random.bool()) };
        driver.system.enter(&plan, &plan);
        let mut stored = None;
        match random.u8(..40) {
            0 => driver.system.begin_turn(random.usize(..3)),
            hint @ 1..=3 => {
                let hint = [Hint::Flush, Hint::WriteBack, Hint::Prefetch][usize::from(hint) - 1];
                driver.system.hint(hint, &Step::NONE, access, &driver.tables);
            }
            _ => {
                if !driver.system.hits(access, || &plan.steps[0]) {
                    driver.system.access(&plan.steps[0], access, false, &driver.tables);
                }
                stored = access.is_write.then_some((access.line, step));
            }
        }
        check(&mut driver, stored);
    }
    (0..600).for_each(|line| {
        driver.system.hint(Hint::Flush, &Step::NONE, access(line * 64, false), &driver.tables)
    });
    assert_eq!(check(&mut driver, None), 0);
}

#[test]
fn an_address_that_the_emulator_never_stores_is_calculated_or_called_unknown() {
    const FLUSH: &[u8] = &[0x0f, 0xae, 0x38];
    const ZERO: &[u8] = &[0x31, 0xc0];
    let steps = |code: &[&[u8]], stores_all| {
        let block = Vec::from_iter(code.iter().map(|bytes| decode(bytes, 0)));
        recipe(&block, 1, stores_all).map(|recipe| recipe.len())
    };
    // `lea rax, [rbx + 64]` and `imul rax, rbx`
    let (simple, hard): (&[u8], &[u8]) = (&[0x48, 0x8d, 0x43, 0x40], &[0x48, 0x0f, 0xaf, 0xc3]);
    assert_eq!(steps(&[hard, FLUSH], false), Some(1));
    assert_eq!(steps(&[simple, FLUSH, ZERO], false), Some(2));
    assert_eq!(steps(&[hard, FLUSH, ZERO], false), None);
    assert_eq!(steps(&[hard, FLUSH, ZERO], true), Some(1));
}
