use hmtt_protocol::{LINE_SIZE, PhysAddr};

/// The bit of the address's line, in a word that has one for each line of the frame.
#[inline(always)]
pub(crate) fn line_bit(address: PhysAddr) -> u64 {
    1 << (address.page_offset() / LINE_SIZE)
}
