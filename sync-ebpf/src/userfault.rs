//! The pages that userfaultfd fills and moves, which pass no fault and may change no counter.

use hmtt_hook_abi::Cause;

use crate::kernel::{field, read_user};
use crate::walk::hmtt_look;

const COPY: u32 = 0xc028_aa03;
const ZERO_PAGE: u32 = 0xc020_aa04;
const MOVE: u32 = 0xc028_aa05;
const CONTINUE: u32 = 0xc020_aa07;

#[inline(always)]
pub fn changes_pages(command: u32) -> bool {
    matches!(command, COPY | ZERO_PAGE | MOVE | CONTINUE)
}

/// The address space that the file serves, which may be another process's.
#[inline(always)]
pub fn mm_of(file: u64) -> u64 {
    field!(field!(file, file_private), userfault_mm)
}

/// Reports what an `ioctl` that [`changes_pages`] has done. Its argument starts with the target, the
/// source if it has one, and the length.
#[inline(always)]
pub fn report(mm: u64, command: u32, argument: u64) {
    let length = read_user(argument + if matches!(command, COPY | MOVE) { 16 } else { 8 });
    let mut cause = Cause::Fault;
    if command == MOVE {
        hmtt_look(mm, read_user(argument + 8), length, Cause::Change as u16);
        cause = Cause::Arrival;
    }
    hmtt_look(mm, read_user(argument), length, cause as u16);
}
