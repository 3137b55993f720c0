//! What the events that come from one record of the hooks have in common.

use hmtt_hook_abi::Header;
use hmtt_protocol::event::{Body, Event, KernelEvent};
use hmtt_protocol::{Mark, Nanos};

#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub time: Nanos,
    pub span: Nanos,
    pub pid: u32,
    pub tid: u32,
    pub mark: Option<Mark>,
}

impl Stamp {
    pub fn at(time: Nanos) -> Self {
        Self { time, ..Self::default() }
    }

    pub fn of(header: &Header) -> Self {
        let mark = Mark { stream: header.cpu, sequence: header.sequence };
        let mark = (header.sequence != Header::UNMARKED).then_some(mark);
        Self { tid: header.tid, mark, ..Self::at(Nanos(header.time)) }
    }

    pub fn event(self, body: KernelEvent) -> Event {
        let Self { time, span, pid, tid, mark } = self;
        Event { time, span, pid, tid, mark, body: Body::Kernel(body) }
    }
}

/// A fault's page was mapped before its record got a place in the ring, and so before the `next`
/// record's time. Its own time may be far later, if its hook was held up. It then moves back, without
/// its mark, or all the later records of its process would have to move behind it.
#[inline]
pub fn no_later_than(fault: Header, next: u64) -> Header {
    if fault.time <= next {
        fault
    } else {
        Header { time: next, sequence: Header::UNMARKED, ..fault }
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn only_a_held_up_fault_moves_and_leaves_its_mark() {
        let fault = Header { time: 900, sequence: 7, ..Header::new_zeroed() };
        let stamps = [900, 20].map(|next| Stamp::of(&no_later_than(fault, next)));
        let found = stamps.map(|it| (it.time.0, it.mark.map(|mark| mark.sequence)));
        assert_eq!(found, [(900, Some(7)), (20, None)]);
    }
}
