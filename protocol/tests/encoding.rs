//! The bytes here are spelled out by hand, from postcard's specification.
#![cfg(feature = "events")]

use hmtt_protocol::event::{
    Allocator, Body, Event, KernelEvent, Lost, Mapping, ProgramEvent, StackId,
};
use hmtt_protocol::{Mark, Nanos, SpaceId, VirtAddr};
use proptest::prelude::*;

/// A time of 5, a span of 1, pid 7, tid 8, and mark 3 of stream 2.
const HEAD: [u8; 7] = [5, 1, 7, 8, 1, 2, 3];
const ALLOC: [u8; 7] = [1, 2, 0x80, 0x20, 24, 9, 2];
const FORMER_MAPPING: [u8; 12] = [0, 6, 4, 16, 32, 2, b'/', b'x', 64, 1, 0, 1];
const FORMER_LOSS: [u8; 3] = [1, 16, 6];

fn event(body: Body) -> Event {
    let mark = Some(Mark { stream: 2, sequence: 3 });
    Event { time: Nanos(105), span: Nanos(1), pid: 7, tid: 8, mark, body }
}

fn alloc() -> Event {
    let (vaddr, stack, allocator) = (VirtAddr(0x1000), StackId(9), Allocator::Pool);
    event(Body::Program(ProgramEvent::Alloc { vaddr, size: 24, stack, allocator }))
}

fn mapping(build_id: Option<Vec<u8>>) -> Event {
    let mapping = Box::new(Mapping {
        name: "/x".into(),
        file_offset: 64,
        writable: true,
        executable: false,
        shared: true,
        build_id,
        version: None,
    });
    let (space, vaddr) = (SpaceId(4), VirtAddr(16));
    event(Body::Kernel(KernelEvent::Mapping { space, vaddr, size: 32, mapping }))
}

fn loss(lost: Option<Lost>) -> Event {
    event(Body::Program(ProgramEvent::Loss { count: 6, lost: lost.map(Box::new) }))
}

fn stored(bodies: &[&[u8]]) -> Vec<u8> {
    let one = |body: &&[u8]| [&[(HEAD.len() + body.len()) as u8], &HEAD[..], body].concat();
    bodies.iter().flat_map(one).collect()
}

fn decode_all(mut bytes: &[u8]) -> Option<Vec<Event>> {
    let mut events = Vec::new();
    while !bytes.is_empty() {
        events.push(Event::decode(&mut bytes, Nanos(100)).ok()?);
    }
    Some(events)
}

#[test]
fn an_event_is_its_length_and_its_fields() {
    let mut bytes = Vec::new();
    alloc().encode(Nanos(100), &mut bytes).unwrap();
    assert_eq!(bytes, stored(&[&ALLOC]));
}

#[test]
fn fields_of_a_later_release_are_skipped() {
    let later = [&ALLOC[..], &[1, 0xff, 0xff, 3]].concat();
    let bytes = stored(&[&later, &ALLOC]);
    assert_eq!(decode_all(&bytes), Some(vec![alloc(), alloc()]));
    let mut rest = &bytes[..];
    assert_eq!(Event::decode_heap(&mut rest, Nanos(100)), Some(alloc()));
    assert_eq!(rest, stored(&[&ALLOC]));
}

#[test]
fn fields_that_an_earlier_release_lacked_are_empty() {
    let events = decode_all(&stored(&[&FORMER_MAPPING, &FORMER_LOSS, &ALLOC]));
    assert_eq!(events, Some(vec![mapping(None), loss(None), alloc()]));
}

#[test]
fn a_kind_of_a_later_release_keeps_its_time_and_mark() {
    let unknown = |family, kind| event(Body::Unknown { family, kind });
    let events = decode_all(&stored(&[&[1, 100, 0xff, 1], &[9, 0], &ALLOC]));
    assert_eq!(events, Some(vec![unknown(1, 100), unknown(9, 0), alloc()]));
}

#[test]
fn a_known_kind_that_cannot_be_read_is_not_passed_over() {
    let strange_allocator = [1, 2, 1, 1, 1, 77];
    let endless_stack = [1, 0, 1, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
    assert_eq!(decode_all(&stored(&[&strange_allocator])), None);
    assert_eq!(decode_all(&stored(&[&endless_stack])), None);
}

#[test]
fn format_1_has_neither_lengths_nor_the_later_fields() {
    let bytes = [&HEAD[..], &FORMER_MAPPING, &HEAD, &FORMER_LOSS, &HEAD, &ALLOC].concat();
    let mut rest = &bytes[..];
    let events = [(); 3].map(|()| Event::decode_format_1(&mut rest, Nanos(100)).unwrap());
    assert_eq!(events, [mapping(None), loss(None), alloc()]);
    assert!(rest.is_empty());
}

/// Fails when a kind gains a field and `decode_format_1` does not list what it had.
#[test]
fn every_kind_of_format_1_takes_as_many_bytes_as_it_did() {
    let kernel: &[usize] = &[8, 0, 2, 5, 1, 2, 8, 6, 4, 4, 2, 3, 3, 1, 3, 2, 2, 5, 1, 3];
    let program: &[usize] = &[3, 2, 4, 3, 3, 3, 1, 0, 1, 0, 1, 3, 3, 5, 1, 1, 1];
    let measurement: &[usize] = &[5, 1, 2, 6];
    for (family, kinds) in (0..).zip([kernel, program, measurement]) {
        for (kind, &fields) in (0..).zip(kinds) {
            let bytes = [&HEAD[..], &[family, kind], &[0; 20]].concat();
            let mut rest = &bytes[..];
            let event = Event::decode_format_1(&mut rest, Nanos(0)).unwrap();
            assert_eq!(20 - rest.len(), fields, "{event:?}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(13),
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_quick_way_reads_allocs_and_frees_as_the_general_one_does(
        words in any::<[(u64, u8); 8]>(),
        allocator in prop::sample::select(&[Allocator::Heap, Allocator::Mmap, Allocator::Pool]),
        is_marked: bool,
        is_free: bool,
    ) {
        let [time, span, pid, tid, sequence, vaddr, size, stack] =
            words.map(|(word, shift)| word >> 1 >> (shift % 63));
        let (vaddr, stack) = (VirtAddr(vaddr), StackId(stack as u32));
        let event = Event {
            time: Nanos(time + 100),
            span: Nanos(span),
            pid: pid as u32,
            tid: tid as u32,
            mark: is_marked.then_some(Mark { stream: span as u16, sequence }),
            body: Body::Program(match is_free {
                true => ProgramEvent::Free { vaddr, size, allocator },
                false => ProgramEvent::Alloc { vaddr, size, stack, allocator },
            }),
        };
        let mut bytes = Vec::new();
        for event in [&event, &loss(None)] {
            event.encode(Nanos(100), &mut bytes).unwrap();
        }
        let mut rest = &bytes[..];
        prop_assert_eq!(Event::decode_heap(&mut rest, Nanos(100)), Some(event));
        prop_assert_eq!(Event::decode_heap(&mut rest, Nanos(100)), None);
        prop_assert_eq!(decode_all(rest), Some(vec![loss(None)]));
    }

    #[test]
    fn events_of_any_length_come_back(
        build_id in proptest::collection::vec(any::<u8>(), 0..300),
        ranges in proptest::collection::vec(any::<(u64, u64)>(), 0..20),
        regions: bool,
        functions: bool,
    ) {
        let ranges = ranges.into_iter().map(|(start, size)| (VirtAddr(start), size)).collect();
        let events = vec![
            mapping(Some(build_id)),
            loss(Some(Lost { ranges, regions, functions })),
            event(Body::Kernel(KernelEvent::ThreadEnd { space: SpaceId(4) })),
            event(Body::Unknown { family: 1, kind: 200 }),
        ];
        let mut bytes = Vec::new();
        events.iter().for_each(|event| event.encode(Nanos(100), &mut bytes).unwrap());
        prop_assert_eq!(decode_all(&bytes), Some(events));
        bytes.pop();
        prop_assert_eq!(decode_all(&bytes), None);
    }
}
