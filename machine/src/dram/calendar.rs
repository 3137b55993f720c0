//! At which clocks one channel can still take a read or a write.

use hmtt_protocol::Op;

/// Longer than any request is booked ahead, or than any CPU lags behind.
const PAGES: usize = 1 << 11;
const CLOCKS_A_PAGE: u64 = u64::BITS as u64;
/// Ranks and bank groups beyond these share their closed times with others.
const RANKS: usize = 2;
const GROUPS: usize = 8;

/// The least clocks from one command to the next. They are those of DDR4-3200.
mod gap {
    pub const BURST: u32 = 4;
    pub const READS_OF_TWO_RANKS: u32 = 5;
    pub const WITHIN_GROUP: u32 = 8;
    pub const READ_TO_WRITE: u32 = 11;
    pub const WRITE_TO_READ_OF_OTHER_RANK: u32 = 1;
    pub const WRITE_TO_READ: u32 = 24;
    pub const WRITE_TO_READ_WITHIN_GROUP: u32 = 32;
}

/// The bit of a pattern that stands for the booked clock.
const MIDDLE: u32 = 32;

/// The clocks at which another command can neither lead by `before` nor follow by `after`.
const fn too_close(before: u32, after: u32) -> u64 {
    u64::MAX >> (MIDDLE - after) & u64::MAX << (MIDDLE + 1 - before)
}

/// By the booked command and then by the other: what is closed on other ranks, on its own, and in its
/// bank group.
const CLOSED: [[[u64; 3]; 2]; 2] = {
    use gap::*;
    let group = too_close(WITHIN_GROUP, WITHIN_GROUP);
    let burst = too_close(BURST, BURST);
    [
        [
            [too_close(READS_OF_TWO_RANKS, READS_OF_TWO_RANKS), burst, group],
            [
                too_close(WRITE_TO_READ_OF_OTHER_RANK, READ_TO_WRITE),
                too_close(WRITE_TO_READ, READ_TO_WRITE),
                too_close(WRITE_TO_READ_WITHIN_GROUP, READ_TO_WRITE),
            ],
        ],
        [
            [
                too_close(READ_TO_WRITE, WRITE_TO_READ_OF_OTHER_RANK),
                too_close(READ_TO_WRITE, WRITE_TO_READ),
                too_close(READ_TO_WRITE, WRITE_TO_READ_WITHIN_GROUP),
            ],
            [burst, burst, group],
        ],
    ]
};

/// A bit for each closed clock: for reads, and for writes.
#[derive(Clone, Copy, Default)]
struct Page {
    number: u64,
    ranks: [[u64; 2]; RANKS],
    groups: [[u64; 2]; GROUPS],
}

#[derive(Clone, Copy)]
pub(super) struct Burst {
    pub op: Op,
    pub rank: usize,
    pub group: Option<usize>,
}

pub(super) struct Calendar(Box<[Page]>);

impl Calendar {
    pub const CLOCKS_A_BURST: u64 = gap::BURST as u64;

    pub fn new() -> Self {
        Self(vec![Page::default(); PAGES].into())
    }

    #[inline(always)]
    fn page(&mut self, number: u64) -> &mut Page {
        let page = &mut self.0[number as usize % PAGES];
        if page.number != number {
            *page = Page { number, ..Page::default() };
        }
        page
    }

    #[inline]
    pub fn first_free(&mut self, mut clock: u64, Burst { op, rank, group }: Burst) -> u64 {
        loop {
            let page = self.page(clock / CLOCKS_A_PAGE);
            let in_group = group.map_or(0, |group| page.groups[group % GROUPS][op as usize]);
            match !(page.ranks[rank % RANKS][op as usize] | in_group) >> (clock % CLOCKS_A_PAGE) {
                0 => clock = (clock + 1).next_multiple_of(CLOCKS_A_PAGE),
                free => return clock + u64::from(free.trailing_zeros()),
            }
        }
    }

    /// The clock is at least [`MIDDLE`].
    #[inline]
    pub fn book(&mut self, clock: u64, Burst { op, rank, group }: Burst) {
        let first = clock.saturating_sub(MIDDLE.into());
        for half in [0, 1] {
            let part = |pattern: u64| {
                (u128::from(pattern) << (first % CLOCKS_A_PAGE) >> (half * CLOCKS_A_PAGE)) as u64
            };
            let page = self.page(first / CLOCKS_A_PAGE + half);
            for (other, [other_rank, own_rank, own_group]) in
                CLOSED[op as usize].into_iter().enumerate()
            {
                page.ranks[(rank + 1) % RANKS][other] |= part(other_rank);
                page.ranks[rank % RANKS][other] |= part(own_rank);
                page.groups[group.unwrap_or(0) % GROUPS][other] |= part(own_group);
            }
        }
    }
}
