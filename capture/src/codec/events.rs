//! Events end to end, each time given from the previous one, inside one zstd frame.

use std::io;

use hmtt_protocol::Nanos;
use hmtt_protocol::event::Event;
use zstd::zstd_safe::{self, DCtx};

use crate::frame::{Encoded, MAX_PAYLOAD};

const BLOCK_EVENTS: u32 = 1 << 13;
const BLOCK_BYTES: usize = 1 << 20;
const MAX_EVENT: usize = MAX_PAYLOAD / 2;

#[derive(Default)]
pub(crate) struct EventEncoder {
    plain: Encoded,
    previous: Nanos,
}

impl EventEncoder {
    pub fn push(&mut self, event: &Event) -> io::Result<()> {
        let (plain, Nanos(time)) = (&mut self.plain, event.time);
        let before = plain.payload.len();
        event.encode(self.previous, &mut plain.payload).map_err(io::Error::other)?;
        if plain.payload.len() - before > MAX_EVENT {
            plain.payload.truncate(before);
            return Err(io::Error::other("an event is larger than 4 MiB"));
        }
        plain.start = if plain.count == 0 { time } else { plain.start.min(time) };
        plain.end = plain.end.max(time);
        plain.count += 1;
        self.previous = event.time;
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.plain.count >= BLOCK_EVENTS || self.plain.payload.len() >= BLOCK_BYTES
    }

    pub fn take(&mut self, level: i32) -> io::Result<Option<Encoded>> {
        let Self { plain, .. } = std::mem::take(self);
        if plain.count == 0 {
            return Ok(None);
        }
        Ok(Some(Encoded { payload: zstd::bulk::compress(&plain.payload, level)?, ..plain }))
    }
}

#[derive(Default)]
pub(crate) struct EventDecoder {
    context: DCtx<'static>,
    plain: Vec<u8>,
}

impl EventDecoder {
    /// `version` is the capture's.
    pub fn decode(
        &mut self,
        payload: &[u8],
        count: u32,
        version: u64,
        events: &mut Vec<Event>,
    ) -> io::Result<()> {
        let size = zstd_safe::get_frame_content_size(payload).ok().flatten();
        let size = size.filter(|&size| size <= MAX_PAYLOAD as u64);
        let size = size.ok_or_else(|| io::Error::other("its size is not plausible"))?;
        self.plain.clear();
        self.plain.reserve(size as usize);
        let name = |code| io::Error::other(zstd_safe::get_error_name(code));
        self.context.decompress(&mut self.plain, payload).map_err(name)?;
        events.clear();
        let decoded = match version {
            ..=1 => take(
                &self.plain,
                count,
                Event::decode_heap_format_1,
                Event::decode_format_1,
                events,
            ),
            _ => take(&self.plain, count, Event::decode_heap, Event::decode, events),
        };
        decoded.map_err(|cause| {
            io::Error::other(format!("an event is unknown to this hmtt, or malformed ({cause})"))
        })
    }
}

fn take<E>(
    mut bytes: &[u8],
    count: u32,
    decode_heap: impl Fn(&mut &[u8], Nanos) -> Option<Event>,
    decode: impl Fn(&mut &[u8], Nanos) -> Result<Event, E>,
    events: &mut Vec<Event>,
) -> Result<(), E> {
    let mut previous = Nanos(0);
    for _ in 0..count {
        previous = match decode_heap(&mut bytes, previous) {
            Some(event) => events.push_mut(event).time,
            None => events.push_mut(decode(&mut bytes, previous)?).time,
        };
    }
    Ok(())
}
