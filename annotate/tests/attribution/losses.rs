//! A loss casts doubt on what it could have changed, and on nothing else.

use hmtt_annotate::Key;
use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_protocol::event::{KernelEvent, LossCause, LossScope, Lost, Mapping, ProgramEvent};
use hmtt_protocol::{SpaceId, VirtAddr};

use crate::support::{FRAME, LINE, OTHER, PAGE, one_process, open, owners, rows};

const TABLE: &str = "table (table.c:1)";
const UNSURE: &str = "[one of several]";

fn lose_hook_records(machine: &mut Synthetic, space: Option<SpaceId>, scope: LossScope) {
    let cause = LossCause::RingFull;
    machine.kernel(Task::NONE, KernelEvent::Loss { space, cause, count: 7, scope });
}

fn lose_shim_events(machine: &mut Synthetic, task: Task, lost: Option<Lost>) {
    machine.program(task, ProgramEvent::Loss { count: 1, lost: lost.map(Box::new) });
}

#[test]
fn after_lost_events_all_is_unknown_until_the_snapshot() {
    let (mut machine, a) = one_process(1);
    lose_hook_records(&mut machine, None, LossScope::Memory);
    machine.read(FRAME);
    machine.read(OTHER);
    machine.run(0, a);
    machine.kernel(a, KernelEvent::Snapshot { space: a.space });
    machine.read(FRAME);
    assert_eq!(owners(&machine), ["[unknown]", "[unknown]", "a 0x1000"]);
    assert_eq!(open(&machine).trust().lost_events, 7);
}

#[test]
fn a_loss_in_one_address_space_leaves_the_others_known() {
    let (mut machine, a) = one_process(1);
    let b = machine.process(11, "b");
    machine.map(b, 0x5000, OTHER, PAGE);
    lose_hook_records(&mut machine, Some(a.space), LossScope::Memory);
    machine.read(OTHER);
    machine.write(OTHER);
    machine.run(0, a);
    machine.read(FRAME);
    assert_eq!(owners(&machine), ["b 0x5000", "b 0x5000", "[unknown]"]);
}

#[test]
fn a_lost_switch_costs_the_thread_and_not_the_process() {
    let (mut machine, a) = one_process(1);
    machine.run(0, a.thread(12));
    lose_hook_records(&mut machine, None, LossScope::Switches);
    machine.read(FRAME);
    machine.run(0, a);
    machine.read(FRAME);
    assert_eq!(owners(&machine), ["a 0x1000"; 2]);
    assert_eq!(rows(&machine, Key::Thread), [UNSURE, "a (thread 10)"]);
}

#[test]
fn a_loss_without_addresses_spares_new_objects_and_what_can_hold_none() {
    let (mut machine, a) = one_process(1);
    let mapping = Box::new(Mapping { name: "/bin/a".into(), writable: true, ..Mapping::default() });
    let (space, vaddr) = (a.space, VirtAddr(0x9000));
    machine.kernel(a, KernelEvent::Mapping { space, vaddr, size: PAGE, mapping });
    machine.map(a, vaddr.0, OTHER, PAGE);
    let stack = machine.stack(&["table"]);
    machine.alloc(a, 0x1000, LINE, stack);
    lose_shim_events(&mut machine, a, None);
    machine.alloc(a, 0x1040, LINE, stack);
    [FRAME, FRAME + LINE, OTHER].into_iter().for_each(|paddr| machine.read(paddr));
    assert_eq!(rows(&machine, Key::Site), [UNSURE, TABLE, "/bin/a"]);
}

#[test]
fn a_loss_with_addresses_spares_the_other_objects_and_the_region() {
    let (mut machine, a) = one_process(1);
    let stack = machine.stack(&["table"]);
    machine.begin_region(a, "work");
    machine.alloc(a, 0x1000, LINE, stack);
    machine.alloc(a, 0x1040, 2 * LINE, stack);
    // The lost event may be the `free` of the second object, which ends all of it.
    let ranges = vec![(VirtAddr(0x1040), 1)];
    lose_shim_events(&mut machine, a, Some(Lost { ranges, ..Lost::default() }));
    (0..4).for_each(|line| machine.read(FRAME + line * LINE));
    assert_eq!(rows(&machine, Key::Site), [TABLE, UNSURE, UNSURE, "[anon]"]);
    assert_eq!(rows(&machine, Key::Region), ["work"; 4]);
}

#[test]
fn a_lost_region_event_spares_the_objects() {
    let (mut machine, a) = one_process(1);
    let stack = machine.stack(&["table"]);
    machine.alloc(a, 0x1000, LINE, stack);
    machine.begin_region(a, "work");
    lose_shim_events(&mut machine, a, Some(Lost { regions: true, ..Lost::default() }));
    machine.read(FRAME);
    machine.begin_region(a, "later");
    machine.read(FRAME);
    assert_eq!(rows(&machine, Key::Site), [TABLE; 2]);
    assert_eq!(rows(&machine, Key::Region), [UNSURE, "later"]);
}
