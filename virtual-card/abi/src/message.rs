//! What the plugin tells the host between records, in entries of the same length.

/// A record's word has its stall in nanoseconds from this bit on, above the address.
pub const UPPER_SHIFT: u32 = 40;
pub const MOST_STALL_NS: u64 = u64::MAX >> UPPER_SHIFT;
pub const USES_AN_ENTRY: usize = 16;

/// Stands in place of a cycle. The next word is its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// The next two words hold [`USES_AN_ENTRY`] bytes. Each is how much was used of the line that the
    /// next record in turn fetched, as captures store it.
    Uses,
    /// The guest has read this value from its time-stamp counter. `Time` follows.
    Counter,
    /// The modelled time of that reading, in nanoseconds.
    Time,
    /// A line of a page table, and from [`UPPER_SHIFT`] on how many TLB misses found it in a cache.
    CachedWalks,
    /// Ends a row of those, with the nanoseconds up to the last `Time` that they cover.
    EndOfWalks,
    /// So many flushes and software prefetches had an address that could not be found.
    UnknownHints,
    /// This QEMU gives no way to end a CPU's turn.
    LongTurns,
    /// From this modelled time on, accesses are recorded, or are not.
    Recording,
    NotRecording,
    /// So many recorded reads went into a last level that had not been full since it was empty.
    ColdReads,
    /// The next two words are a piece of the truth's legend.
    Legend,
    /// For the write-backs that follow: the cycle of the last marker before their last stores, or 0.
    StoredAfter,
}

impl Message {
    const ALL: [Self; 12] = [
        Self::Uses,
        Self::Counter,
        Self::Time,
        Self::CachedWalks,
        Self::EndOfWalks,
        Self::UnknownHints,
        Self::LongTurns,
        Self::Recording,
        Self::NotRecording,
        Self::ColdReads,
        Self::Legend,
        Self::StoredAfter,
    ];

    pub const fn to_word(self) -> u64 {
        !(self as u64)
    }

    #[inline]
    pub fn from_word(word: u64) -> Option<Self> {
        Self::ALL.get(!word as usize).copied()
    }
}
