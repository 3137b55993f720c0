//! The controller alone, with the default DRAM: rows of 8 KiB, whose bank comes round every 256 KiB.

use hmtt_machine::dram::{Controller, DEFAULT_PRESET, Dram};

const NEXT_ROW: u64 = (256 << 10) / 64;
const CLOCK: u64 = 630;
const START: u64 = 1000 * CLOCK;

fn controller() -> Controller {
    let dram = Dram::load(DEFAULT_PRESET).unwrap();
    Controller::new(&dram, dram.timing.unwrap())
}

#[test]
fn an_empty_bank_a_hit_and_a_conflict_take_the_datasheets_times() {
    let (mut controller, mut now) = (controller(), START);
    let delays = [0, 1, NEXT_ROW].map(|line| {
        now += 200 * CLOCK;
        (controller.read(line, now) - now) / CLOCK
    });
    assert_eq!(delays, [22, 0, 44]);
}

#[test]
fn a_hit_overtakes_a_request_for_another_row() {
    let mut controller = controller();
    let [first, other_row, hit] = [0, NEXT_ROW, 1].map(|line| controller.read(line, START));
    assert!(first < hit && hit < other_row, "{first}, {hit}, {other_row}");
}

#[test]
fn writes_wait_for_a_batch_that_goes_row_by_row() {
    let mut controller = controller();
    controller.read(1 << 20, START + 500 * CLOCK);
    for ticket in 0..32 {
        assert_eq!(controller.served_writes, []);
        controller.write(ticket % 2 * NEXT_ROW + ticket, START, ticket);
    }
    controller.served_writes.sort_by_key(|(_, time)| *time);
    let rows = Vec::from_iter(controller.served_writes.iter().map(|(ticket, _)| ticket % 2));
    assert_eq!(rows, [[0; 16], [1; 16]].concat());
}

#[test]
fn a_rank_serves_nothing_while_it_refreshes_and_has_closed_its_rows_afterwards() {
    let (mut controller, refresh) = (controller(), 12480 / 2 * CLOCK);
    controller.read(0, refresh - 100 * CLOCK);
    assert_eq!((controller.read(1, refresh + CLOCK) - refresh) / CLOCK, 22 + 560 + 22);
    assert_eq!((controller.read(1 << 11, refresh + CLOCK) - refresh) / CLOCK, 1 + 22);
}

#[test]
fn requests_in_any_order_never_share_the_bus_or_come_before_they_arrive() {
    let (mut controller, mut random) = (controller(), fastrand::Rng::with_seed(2));
    let mut times = Vec::from_iter((0..50_000).map(|step| {
        let (line, arrival) =
            (random.u64(..1 << 14), START + step * 6000 + random.u64(..1_000_000));
        let time = controller.read(line, arrival);
        assert!(time >= arrival);
        time
    }));
    times.sort();
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] >= 4 * CLOCK));
}
