//! The buffers in which a CPU gathers non-temporal stores into whole lines.

use crate::Line;

const BUFFERS: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Gathered {
    pub line: Line,
    bytes: u64,
    pub last_store: u64,
}

/// The oldest first.
#[derive(Default)]
pub(super) struct Combining(Vec<Gathered>);

impl Combining {
    pub fn has(&self, line: Line) -> bool {
        self.0.iter().any(|buffer| buffer.line == line)
    }

    /// Returns a buffer that is to be written now: this line's if it is full, or one that makes room.
    pub fn store(&mut self, line: Line, bytes: u64, origin: u64) -> Option<Gathered> {
        let earlier = self.take(line).map_or(0, |buffer| buffer.bytes);
        let buffer = Gathered { line, bytes: earlier | bytes, last_store: origin };
        if buffer.bytes == u64::MAX {
            return Some(buffer);
        }
        self.0.push(buffer);
        (self.0.len() > BUFFERS).then(|| self.0.remove(0))
    }

    pub fn take(&mut self, line: Line) -> Option<Gathered> {
        Some(self.0.remove(self.0.iter().rposition(|buffer| buffer.line == line)?))
    }

    pub fn take_any(&mut self) -> Option<Gathered> {
        self.0.pop()
    }
}
