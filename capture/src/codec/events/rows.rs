//! Reads the events of formats 1 and 2: end to end, inside one zstd frame.

use std::fmt::Display;
use std::io;

use hmtt_protocol::Nanos;
use hmtt_protocol::event::Event;
use zstd::zstd_safe::{self, DCtx};

use crate::frame::MAX_PAYLOAD;

#[derive(Default)]
pub(super) struct RowDecoder {
    context: DCtx<'static>,
    plain: Vec<u8>,
}

impl RowDecoder {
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
        decoded.map_err(unreadable)
    }
}

pub(super) fn unreadable(cause: impl Display) -> io::Error {
    io::Error::other(format!("an event is unknown to this hmtt, or malformed ({cause})"))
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
