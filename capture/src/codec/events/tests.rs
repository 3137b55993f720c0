use hmtt_protocol::event::{Body, Event, KernelEvent, ProgramEvent, StackId};
use hmtt_protocol::{Mark, Nanos, PhysAddr, SpaceId, VirtAddr};

use super::layout::{ALLOCATORS, LOCK_KINDS, ORIGINS};
use super::{EventDecoder, EventEncoder};
use crate::frame::VERSION;

/// Of any length, and now and then the largest.
fn number(random: &mut fastrand::Rng) -> u64 {
    let any = if random.u8(..8) == 0 { u64::MAX } else { random.u64(..) };
    any.checked_shr(random.u32(..80)).unwrap_or(0)
}

fn any_event(random: &mut fastrand::Rng) -> Event {
    let [time, span, pid, tid, sequence, vaddr, paddr, size, id] = [(); 9].map(|()| number(random));
    let (vaddr, stack, space) = (VirtAddr(vaddr), StackId(id as u32), SpaceId(id as u32));
    let paddr = PhysAddr(if random.bool() { paddr << 12 } else { paddr });
    let (allocator, origin) = (ALLOCATORS[random.usize(..3)], ORIGINS[random.usize(..3)]);
    let (kind, holder) = (LOCK_KINDS[random.usize(..5)], random.bool().then_some(pid as u32));
    let huge = random.bool();
    let body = match random.u8(..10) {
        0 => Body::Program(ProgramEvent::Alloc { vaddr, size, stack, allocator }),
        1 => Body::Program(ProgramEvent::Free { vaddr, size, allocator }),
        2 => Body::Program(ProgramEvent::Lock { vaddr, kind, wait_ns: size, holder, stack }),
        3 => Body::Program(ProgramEvent::Unlock { vaddr }),
        4 => Body::Program(ProgramEvent::FunctionEnter { function: stack }),
        5 => Body::Program(ProgramEvent::FunctionExit),
        6 => Body::Kernel(KernelEvent::Map { space, vaddr, paddr, size, huge, origin }),
        7 => Body::Kernel(KernelEvent::Unmap { space, vaddr, paddr, size }),
        8 => Body::Kernel(KernelEvent::Switch { cpu: size as u16, space: huge.then_some(space) }),
        _ => Body::Kernel(KernelEvent::Notice { text: size.to_string() }),
    };
    let mark = random.bool().then_some(Mark { stream: id as u16, sequence });
    Event { time: Nanos(time), span: Nanos(span), pid: pid as u32, tid: tid as u32, mark, body }
}

fn encode(encoder: &mut EventEncoder, events: &[Event]) -> Vec<u8> {
    encoder.fill(&mut &events[..]).unwrap();
    let (block, times) = (encoder.take().unwrap(), events.iter().map(|event| event.time.0));
    assert_eq!((Some(block.start), Some(block.end)), (times.clone().min(), times.max()));
    block.payload.clone()
}

fn decode(payload: &[u8], count: usize) -> Option<Vec<Event>> {
    let mut events = Vec::new();
    EventDecoder::default().decode(payload, count as u32, VERSION, &mut events).ok()?;
    Some(events)
}

#[test]
fn any_events_come_back_from_each_block_alone() {
    let (mut random, mut encoder) = (fastrand::Rng::with_seed(1), EventEncoder::new(1));
    for count in [1, 2, 8000, 300, 1] {
        let events: Vec<Event> = (0..count).map(|_| any_event(&mut random)).collect();
        let payload = encode(&mut encoder, &events);
        assert!(decode(&payload, count).unwrap() == events, "{count} events");
        assert!(decode(&payload, count + 1).is_none());
    }
}

/// The bytes are spelled out from `docs/formats.md`.
#[test]
fn a_block_is_as_the_manual_says() {
    let event =
        |time, mark, body| Event { time: Nanos(time), span: Nanos(0), pid: 7, tid: 35, mark, body };
    let (stack, allocator) = (StackId(9), ALLOCATORS[0]);
    let alloc = ProgramEvent::Alloc { vaddr: VirtAddr(0x1000), size: 24, stack, allocator };
    let free = ProgramEvent::Free { vaddr: VirtAddr(0xff0), size: 0, allocator };
    let events = [
        event(200, None, Body::Program(alloc)),
        event(201, None, Body::Kernel(KernelEvent::Clock)),
        event(205, Some(Mark { stream: 2, sequence: 3 }), Body::Program(free)),
    ];
    let columns: [&[u8]; 7] = [
        &[0xc8, 1, 4],
        &[1 | 2 << 5, 0, 4 | 1 << 5],
        &[3 | 1 << 5, 3 | 1 << 7],
        &[0x00, 0x20, 31],
        &[24, 9],
        &[7, 35, 2, 6],
        &[7, 1, 0, 7, 35, 0, 0, 1],
    ];
    let stored = columns.map(|column| [&[column.len() as u8, 0, 0, 0], column].concat()).concat();
    assert_eq!(encode(&mut EventEncoder::new(1), &events), stored);
    assert_eq!(decode(&stored, 3).unwrap(), events);
}

#[test]
fn a_changed_block_gives_an_error_or_as_many_events() {
    let mut random = fastrand::Rng::with_seed(2);
    let events: Vec<Event> = (0..20).map(|_| any_event(&mut random)).collect();
    let whole = encode(&mut EventEncoder::new(1), &events);
    for place in 0..whole.len() {
        assert!(decode(&whole[..place], 20).is_none(), "cut at {place}");
        let mut payload = whole.clone();
        payload[place] = random.u8(..);
        assert!(decode(&payload, 20).is_none_or(|events| events.len() == 20));
    }
}
