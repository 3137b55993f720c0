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
