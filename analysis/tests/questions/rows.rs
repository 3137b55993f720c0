use super::*;

/// In the default map, addresses this far apart are in one bank and different rows.
const ROW_STEP: u64 = 1 << 18;

fn two_arrays(distance: u64) -> Synthetic {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "program");
    object(&mut machine, task, "left", 16 * MIB, 8192);
    object(&mut machine, task, "right", 16 * MIB + distance, 8192);
    for line in lines(16 * MIB, 8192) {
        machine.read(line);
        machine.read(line + distance);
    }
    machine
}

fn rows(memory: Memory, refresh: bool) -> Question {
    asked::rows::Options { memory, refresh }.into()
}

fn outcomes(result: &Value) -> [u64; 3] {
    ["hits", "conflicts", "empty"].map(|key| result[key].as_u64().unwrap())
}

#[test]
fn arrays_in_one_bank_close_each_others_rows() {
    let result = ask(&two_arrays(ROW_STEP), "rows");
    assert_eq!(outcomes(&result), [0, 255, 1]);
    assert_eq!(row(&result["pairs"], "first", "left")["second"], "right (pid 10)");
    assert_eq!(result["pairs"][0]["conflicts"], 255);
    assert_eq!(outcomes(&result["banks"][0]), [0, 255, 1]);
}

#[test]
fn arrays_in_different_ranks_keep_their_rows_open() {
    let result = ask(&two_arrays(ROW_STEP + (1 << 17)), "rows");
    assert_eq!(outcomes(&result), [254, 0, 2]);
    assert_eq!(outcomes(&result["ranks"][1]), [127, 0, 1]);
    assert_eq!(outcomes(row(&result["objects"], "object", "right")), [127, 0, 1]);
}

#[test]
fn an_xor_map_moves_the_next_row_to_another_bank() {
    let memory = Memory { dram: Some("coffee-lake".into()), page_policy: None };
    assert_eq!(ask(&two_arrays(ROW_STEP), rows(memory, false))["conflicts"], 0);
}

#[test]
fn closed_pages_leave_every_bank_empty() {
    assert_eq!(
        outcomes(&ask(&two_arrays(ROW_STEP), rows(pages(PagePolicy::Closed), false))),
        [0, 0, 256]
    );
}

#[test]
fn refresh_closes_a_row_that_waits() {
    let mut machine = Synthetic::default();
    machine.pace = 10_000;
    sweep(&mut machine, MIB, 640, 1);
    assert_eq!(outcomes(&ask(&machine, "rows")), [9, 0, 1]);
    assert_eq!(outcomes(&ask(&machine, rows(Memory::default(), true))), [0, 0, 10]);
}

#[test]
fn a_process_that_is_filtered_out_still_closes_rows() {
    let mut machine = Synthetic::default();
    let (ours, other) = (machine.process(10, "ours"), machine.process(11, "other"));
    object(&mut machine, ours, "ours", MIB, 4096);
    object(&mut machine, other, "other", MIB + ROW_STEP, 4096);
    for _ in 0..10 {
        machine.run(0, other);
        machine.read(MIB + ROW_STEP);
        machine.run(0, ours);
        machine.read(MIB);
    }
    assert_eq!(outcomes(&try_ask(&machine, only_pid(10), "rows").unwrap()), [0, 10, 0]);
}
