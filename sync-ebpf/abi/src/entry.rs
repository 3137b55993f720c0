//! The format of x86-64 page tables.

pub const PER_TABLE: u64 = 512;
/// What a table of level 2 translates.
pub const GIGABYTE: u64 = 1 << 30;
pub const PRESENT: u64 = 1;
pub const WRITABLE: u64 = 1 << 1;
pub const DIRTY: u64 = 1 << 6;
pub const HUGE: u64 = 1 << 7;
/// Linux: mapped without rights, and with the address inverted.
pub const PROT_NONE: u64 = 1 << 8;
/// Linux: the zero page, or memory of a driver.
pub const SPECIAL: u64 = 1 << 9;
/// Linux: where `DIRTY` goes while an entry is read-only.
pub const SAVED_DIRTY: u64 = 1 << 58;
/// Under AMD's SME and SEV, one of these bits says "encrypted": see [`crate::Machine::addresses`].
pub const ADDRESS: u64 = 0x000f_ffff_ffff_f000;

/// The logarithm of how many bytes an entry at `level` translates.
#[inline]
pub const fn shift(level: u64) -> u64 {
    3 + 9 * level
}

#[inline]
pub const fn index(address: u64, level: u64) -> u64 {
    (address >> shift(level)) % PER_TABLE
}

/// For an entry above level 1.
#[inline]
pub const fn is_table(entry: u64) -> bool {
    entry & (PRESENT | HUGE) == PRESENT
}

/// The physical address of the page that a last-level entry maps in its bits `addresses`.
#[inline]
pub const fn page(entry: u64, level: u64, addresses: u64) -> Option<u64> {
    let mask = addresses >> shift(level) << shift(level);
    if entry & PRESENT != 0 {
        Some(entry & mask)
    } else if entry & PROT_NONE != 0 {
        Some(!entry & mask)
    } else {
        None
    }
}
