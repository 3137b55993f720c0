//! What consumers may ask beside an access's owner: its actor, and the view.

use hmtt_annotate::synthetic::Synthetic;
use hmtt_annotate::{Access, Batch, Error, Needs, Party, Preview};
use hmtt_protocol::event::{Birth, DmaAction, DmaDirection};
use hmtt_protocol::{PhysAddr, VirtAddr};

use crate::support::{FRAME, LINE, OTHER, PAGE, collect, one_process, open, start};

fn actors(machine: &Synthetic) -> Vec<(Party, Option<u32>)> {
    collect(&open(machine), |batch, access| {
        let actor = batch.actor((access.index - batch.first) as usize);
        (actor.party, actor.pid.or(actor.device))
    })
}

#[test]
fn the_actor_need_not_be_the_owner() {
    let (mut machine, _) = one_process(1);
    machine.read(FRAME);
    machine.read(OTHER);
    machine.process(11, "b");
    machine.read(FRAME);
    machine.write(FRAME);
    machine.dma(DmaAction::Map, DmaDirection::FromDevice, FRAME, LINE);
    machine.write(FRAME);
    let (process, kernel) = ((Party::Process, Some(10)), |pid| (Party::Kernel, Some(pid)));
    let expected = [process, kernel(10), kernel(11), process, (Party::Device, Some(1))];
    assert_eq!(actors(&machine), expected);
}

#[test]
fn of_two_possible_actors_only_what_they_share_is_known() {
    let (mut machine, a) = one_process(2);
    let b = machine.process(11, "b");
    machine.map(b, 0x5000, FRAME, PAGE);
    machine.run(1, a);
    machine.read(FRAME);
    assert_eq!(actors(&machine), [(Party::Process, None)]);
}

#[test]
fn a_ring_is_the_daemon_s_to_read_only_while_no_other_cpu_is_busy() {
    let (mut machine, a) = one_process(2);
    let daemon = start(&mut machine, 2, "hmtt", Birth::Exec, true);
    for task in [a, daemon] {
        machine.mapping(task, 0x9000, PAGE, "/memfd:hmtt-ring");
        machine.map(task, 0x9000, OTHER, PAGE);
    }
    machine.run(0, daemon);
    machine.idle(1);
    machine.read(OTHER);
    machine.run(1, a);
    machine.read(OTHER);
    assert_eq!(actors(&machine), [(Party::Process, Some(2)), (Party::Unknown, None)]);
}

#[test]
fn the_view_is_that_of_the_access_s_moment() {
    let (mut machine, a) = one_process(1);
    let stack = machine.stack(&["table"]);
    machine.map(a, 0x2000, OTHER, PAGE);
    machine.read(FRAME);
    machine.alloc(a, 0x2008, 8, stack);
    machine.dma(DmaAction::Map, DmaDirection::ToDevice, OTHER, LINE);
    machine.read(FRAME);
    machine.free(a, 0x2008);
    machine.dma(DmaAction::Unmap, DmaDirection::ToDevice, OTHER, LINE);
    machine.unmap(a, 0x2000, OTHER, PAGE);
    machine.read(FRAME);
    let ask = |&Batch { view, .. }: &Batch, access: &Access| {
        let has_object =
            |at| view.object_at(access.process.unwrap(), VirtAddr(at)).object.is_some();
        let pages: Vec<_> = view.holders(PhysAddr(OTHER).frame()).map(|it| it.page.0).collect();
        (pages, [0x2007, 0x2008].map(has_object), view.buffers_of(1).len(), view.running().count())
    };
    let expected = [
        (vec![0x2000], [false, false], 0, 1),
        (vec![0x2000], [false, true], 1, 1),
        (vec![], [false, false], 0, 1),
    ];
    assert_eq!(collect(&open(&machine), ask), expected);
}

#[test]
fn the_view_lists_outer_objects_beside_inner_ones() {
    let (mut machine, a) = one_process(1);
    let stack = machine.stack(&["table"]);
    machine.map(a, 0x2000, OTHER, PAGE);
    machine.alloc(a, 0x2020, 2 * PAGE, stack);
    machine.name_range(a, 0x2048, 8, "cell");
    machine.read(FRAME);
    let ask = |batch: &Batch, access: &Access| {
        let parts =
            batch.view.objects_in(access.process.unwrap(), VirtAddr(0x2040)..VirtAddr(0x2080));
        let mut bytes: Vec<_> = parts.map(|part| (part.bytes.start.0, part.bytes.end.0)).collect();
        bytes.sort_unstable();
        bytes
    };
    assert_eq!(collect(&open(&machine), ask), [[(0x2020, 0x3000), (0x2048, 0x2050)]]);
}

#[test]
fn a_batch_that_is_not_requested_still_cleans_its_lines() {
    let (mut machine, a) = one_process(1);
    machine.map(a, 0x2000, OTHER, PAGE);
    machine.unmap(a, 0x2000, OTHER, PAGE);
    machine.read(OTHER);
    machine.clock();
    machine.write(OTHER);
    machine.write(OTHER + LINE);
    let (mut shown, mut has_process) = (Vec::new(), Vec::new());
    let trust = open(&machine).visit(Needs { previews: true, ..Needs::default() }, |batch| {
        shown.extend(batch.preview.map(|preview| preview.records.len()));
        batch.preview.iter().filter(|it| it.records.len() == 2).for_each(Preview::request);
        has_process.extend(batch.accesses().map(|access| access.process.is_some()));
        Ok::<_, Error>(())
    });
    assert_eq!((shown, has_process), (vec![1, 2], vec![false, true]));
    assert_eq!(trust.map(|it| (it.accesses, it.unknown)).unwrap(), (3, 1));
}
