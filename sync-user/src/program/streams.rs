//! Lends the threads' marker streams.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

use hmtt_protocol::{Mark, MarkerWindow};
use hmtt_ring_abi::Grant;

pub struct ThreadMarkers {
    pub window: MarkerWindow,
    /// Open for reading only, since traced programs get it.
    pub file: File,
    /// Where the threads' half of the window starts in `file`.
    pub offset: u64,
}

pub struct Streams {
    markers: ThreadMarkers,
    /// The next mark of each free stream. Numbers go on from one borrower to the next.
    free: VecDeque<Mark>,
}

impl Streams {
    pub fn new(markers: ThreadMarkers) -> Self {
        let streams = markers.window.cpu_streams()..markers.window.streams();
        Self { markers, free: streams.map(|stream| Mark { stream, sequence: 0 }).collect() }
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.markers.file.as_fd()
    }

    pub fn lend(&mut self) -> Option<(Mark, Grant)> {
        let mark = self.free.pop_front()?;
        let ThreadMarkers { window, offset, .. } = self.markers;
        let place = u64::from(mark.stream - window.cpu_streams()) * MarkerWindow::STREAM_SIZE;
        let grant = Grant {
            stream: mark.stream.into(),
            first_sequence: mark.sequence,
            stream_offset: offset + place,
            window,
            ..Grant::default()
        };
        Some((mark, grant))
    }

    pub fn take_back(&mut self, next: Mark) {
        self.free.push_back(next);
    }
}
