//! Shares each page out among those who use it, so that their footprints add up.
//!
//! A page is its first user's. Whoever else is the first to touch one of its lines takes that line. The
//! kernel has a page, whether it uses or clears it, only until a program comes. If a new user begins
//! with a line that another has used, the memory has been handed on, and its lines count anew.

use crate::questions::prelude::*;

/// The counters of each row, in this order: the selected reads and writes, the same by weight, the
/// bytes that are the row's, and the pages that the kernel has cleared or filled for it.
pub(super) type Counters = [u64; 6];
pub(super) const WEIGHTS: usize = 2;
pub(super) const BYTES: usize = 4;
pub(super) const PREPARED: usize = 5;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Unused,
    Kernels,
    Prepared,
    Used,
    HandedOn,
}

/// Of one life of a page.
#[derive(Clone, Copy, Default)]
pub(super) struct Claim {
    stage: Stage,
    first_user: Labels,
    /// A bit for each line that has been counted, and for each user's number modulo the width.
    lines: u64,
    users: u64,
    /// How many lines others have taken from the first user.
    taken: u8,
}

impl Claim {
    #[inline(always)]
    pub fn add(&mut self, access: Cursor, breakdown: &mut Breakdown<6>) {
        let labels = access.labels();
        let user = 1 << (labels.object.unwrap_or(labels.row).0 % u64::BITS);
        let line = 1 << access.line_in_frame();
        if self.stage < Stage::Used || self.lines & line == 0 || self.users & user == 0 {
            self.add_new(access, [line, user], breakdown);
        }
    }

    fn add_new(&mut self, access: Cursor, [line, user]: [u64; 2], breakdown: &mut Breakdown<6>) {
        let (labels, left) = (access.labels(), PAGE_SIZE - u64::from(self.taken) * LINE_SIZE);
        let stage = match access.source() {
            Source::Preparation => Stage::Prepared,
            _ if access.process().id().is_none() => Stage::Kernels,
            _ => Stage::Used,
        };
        if stage > self.stage {
            match self.stage {
                Stage::Unused => breakdown.add(labels, [0, 0, 0, 0, PAGE_SIZE, 0]),
                _ => breakdown.transfer(self.first_user, labels, BYTES, left),
            }
            if stage == Stage::Prepared {
                breakdown.add(labels, [0, 0, 0, 0, 0, 1]);
            } else if self.stage == Stage::Prepared {
                breakdown.transfer(self.first_user, labels, PREPARED, 1);
            }
            *self = Self { stage, first_user: labels, lines: line, users: user, ..*self };
        }
        if stage < Stage::Used {
            return;
        }
        if self.lines & line != 0 && self.users & user == 0 {
            self.stage = Stage::HandedOn;
            self.lines = 0;
        }
        let Labels { row, object, .. } = self.first_user;
        if self.lines & line == 0 && (row, object) != (labels.row, labels.object) {
            if self.stage == Stage::HandedOn {
                breakdown.rows.of(labels.row)[BYTES] += LINE_SIZE * u64::from(labels.row != row);
                labels.object.inspect(|&it| breakdown.objects.of(it)[BYTES] += LINE_SIZE);
            } else if left > 0 {
                self.taken += 1;
                breakdown.transfer(self.first_user, labels, BYTES, LINE_SIZE);
            }
        }
        self.lines |= line;
        self.users |= user;
    }
}
