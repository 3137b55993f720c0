//! Events on their way out of the guest.
//!
//! Encoding is slow under emulation, and nearly all events of a busy program are those of `malloc` and
//! `free`. So these travel as they lie in memory.

use hmtt_protocol::event::{Allocator, Body, Event, ProgramEvent, StackId};
use hmtt_protocol::{Nanos, VirtAddr};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The guest sends references, and the host gets events.
#[derive(Serialize, Deserialize)]
pub struct PackedEvents<E> {
    #[serde(with = "serde_bytes")]
    plain: Vec<u8>,
    /// Each with its place among all.
    others: Vec<(usize, E)>,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Plain {
    time: u64,
    vaddr: u64,
    size: u64,
    pid: u32,
    tid: u32,
    stack: u32,
    is_free: u32,
}

impl Plain {
    #[inline(always)]
    fn of(event: &Event) -> Option<Self> {
        use {
            Allocator::Heap,
            ProgramEvent::{Alloc, Free},
        };
        let Event { time, span: Nanos(0), pid, tid, mark: None, ref body } = *event else {
            return None;
        };
        let (vaddr, size, stack, is_free) = match *body {
            Body::Program(Alloc { vaddr, size, stack, allocator: Heap }) => {
                (vaddr, size, stack.0, 0)
            }
            Body::Program(Free { vaddr, size, allocator: Heap }) => (vaddr, size, 0, 1),
            _ => return None,
        };
        Some(Self { time: time.0, vaddr: vaddr.0, size, pid, tid, stack, is_free })
    }

    fn into_event(self) -> Event {
        let Self { size, pid, tid, .. } = self;
        let (vaddr, allocator) = (VirtAddr(self.vaddr), Allocator::Heap);
        let body = Body::Program(match self.is_free {
            0 => ProgramEvent::Alloc { vaddr, size, stack: StackId(self.stack), allocator },
            _ => ProgramEvent::Free { vaddr, size, allocator },
        });
        Event { time: Nanos(self.time), span: Nanos(0), pid, tid, mark: None, body }
    }
}

impl<'a> PackedEvents<&'a Event> {
    pub fn new(events: &'a [Event]) -> Self {
        let (mut plain, mut others) =
            (Vec::with_capacity(events.len() * size_of::<Plain>()), Vec::new());
        for (place, event) in events.iter().enumerate() {
            match Plain::of(event) {
                Some(event) => plain.extend_from_slice(event.as_bytes()),
                None => others.push((place, event)),
            }
        }
        Self { plain, others }
    }
}

impl PackedEvents<Event> {
    pub fn unpack(self) -> Vec<Event> {
        let plain = self.plain.chunks_exact(size_of::<Plain>());
        let mut events = Vec::with_capacity(plain.len() + self.others.len());
        let mut plain = plain.flat_map(Plain::read_from_bytes).map(Plain::into_event);
        for (place, other) in self.others {
            events.extend(plain.by_ref().take(place.saturating_sub(events.len())));
            events.push(other);
        }
        events.extend(plain);
        events
    }
}

#[cfg(test)]
mod tests {
    use hmtt_protocol::Mark;

    use super::*;

    #[test]
    fn events_come_back_whole_and_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in 0..200 {
            let events = Vec::from_iter((0..count).map(|_| {
                let (vaddr, size, stack) =
                    (VirtAddr(random.u64(..)), random.u64(..), StackId(random.u32(..)));
                let allocator = if random.u8(..5) == 0 { Allocator::Pool } else { Allocator::Heap };
                let body = Body::Program(match random.u8(..5) {
                    0 => ProgramEvent::Unlock { vaddr },
                    1 | 2 => ProgramEvent::Free { vaddr, size, allocator },
                    _ => ProgramEvent::Alloc { vaddr, size, stack, allocator },
                });
                let mark = (random.u8(..5) == 0).then_some(Mark { stream: 1, sequence: size });
                let (time, span) = (Nanos(random.u64(..)), Nanos(random.u64(..6) / 5));
                Event { time, span, pid: random.u32(..), tid: random.u32(..), mark, body }
            }));
            let bytes = postcard::to_stdvec(&PackedEvents::new(&events)).unwrap();
            assert_eq!(
                postcard::from_bytes::<PackedEvents<Event>>(&bytes).unwrap().unpack(),
                events
            );
        }
    }
}
