//! The disk's own accesses. A plugin cannot see them, so they are taken from QEMU's trace log.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::ops::Range;
use std::os::fd::AsRawFd;

use hmtt_protocol::Op;

pub struct DiskLog {
    log: BufReader<File>,
    line: String,
    /// What the command in hand does to memory.
    op: Op,
}

impl DiskLog {
    pub fn new(log: File) -> Self {
        Self { log: BufReader::new(log), line: String::new(), op: Op::Write }
    }

    /// The physical ranges that the device has been told to read or write since the last call.
    pub fn transfers(&mut self) -> Vec<(Op, Range<u64>)> {
        let mut transfers = Vec::new();
        while self.log.read_line(&mut self.line).is_ok() && self.line.ends_with('\n') {
            match self.line.split_once("pci_nvme_").and_then(|(_, rest)| rest.split_once(' ')) {
                Some(("write", _)) => self.op = Op::Read,
                Some(("read" | "admin_cmd", _)) => self.op = Op::Write,
                Some(("map_addr", fields)) => transfers.extend(range(fields).map(|r| (self.op, r))),
                _ => {}
            }
            self.line.clear();
        }
        if !transfers.is_empty() {
            self.free_what_was_read();
        }
        transfers
    }

    fn free_what_was_read(&mut self) {
        let read = self.log.stream_position().unwrap_or(0) as i64;
        let hole = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        // SAFETY: takes no pointer, and the descriptor is ours.
        unsafe { libc::fallocate(self.log.get_ref().as_raw_fd(), hole, 0, read) };
    }
}

/// From `addr 0x1f000 len 4096`.
fn range(fields: &str) -> Option<Range<u64>> {
    let (start, length) = fields.trim().strip_prefix("addr 0x")?.split_once(" len ")?;
    let start = u64::from_str_radix(start, 16).ok()?;
    Some(start..start.checked_add(length.parse().ok()?)?)
}
