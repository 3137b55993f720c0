//! Events in postcard, each time given from the previous one, inside one zstd frame.

use std::io;

use hmtt_protocol::Nanos;
use hmtt_protocol::event::Event;
use postcard::ser_flavors::Flavor;

use crate::Block;
use crate::frame::MAX_PAYLOAD;
use crate::segment::Encoded;

const BLOCK_EVENTS: u32 = 1 << 13;
const BLOCK_BYTES: usize = 1 << 20;
const MAX_EVENT: usize = MAX_PAYLOAD / 2;

#[derive(Default)]
pub(crate) struct EventEncoder {
    plain: Encoded,
    previous: u64,
}

/// Most fields take a byte or two, for which a call of `memcpy` would cost more than the copy.
struct Bytewise<'a>(&'a mut Vec<u8>);

impl Flavor for Bytewise<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

impl EventEncoder {
    pub fn push(&mut self, event: &Event) -> io::Result<()> {
        let Event { time: Nanos(time), span, pid, tid, mark, body } = event;
        let fields = (time.wrapping_sub(self.previous), span, pid, tid, mark, body);
        let plain = &mut self.plain;
        let before = plain.payload.len();
        postcard::serialize_with_flavor(&fields, Bytewise(&mut plain.payload))
            .map_err(io::Error::other)?;
        if plain.payload.len() - before > MAX_EVENT {
            plain.payload.truncate(before);
            return Err(io::Error::other("an event is larger than 4 MiB"));
        }
        plain.start = if plain.count == 0 { *time } else { plain.start.min(*time) };
        plain.end = plain.end.max(*time);
        plain.count += 1;
        self.previous = *time;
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

pub(crate) fn decode_events(
    payload: &[u8],
    block: &Block,
    events: &mut Vec<Event>,
) -> io::Result<()> {
    let size = zstd::zstd_safe::get_frame_content_size(payload).ok().flatten();
    let size = size.filter(|&size| size <= MAX_PAYLOAD as u64);
    let size = size.ok_or_else(|| io::Error::other("its size is not plausible"))?;
    let plain = zstd::bulk::decompress(payload, size as usize)?;
    let (mut rest, mut previous) = (plain.as_slice(), 0_u64);
    events.clear();
    for _ in 0..block.count {
        let (mut event, after): (Event, _) = postcard::take_from_bytes(rest).map_err(|cause| {
            io::Error::other(format!("an event is unknown to this hmtt, or malformed ({cause})"))
        })?;
        previous = previous.wrapping_add(event.time.0);
        event.time = Nanos(previous);
        events.push(event);
        rest = after;
    }
    Ok(())
}
