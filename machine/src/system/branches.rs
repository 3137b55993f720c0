//! Guesses which block follows a branch: by the path that led there, or else by the branch alone.

use std::hint::select_unpredictable;

const BY_PATH: usize = 1 << 14;
const BY_BRANCH: usize = 1 << 13;

#[derive(Clone, Copy, Default)]
#[repr(align(4))]
struct Guess {
    tag: u8,
    /// A sure guess outlasts one mistake.
    is_sure: bool,
    next: u16,
}

pub(super) struct Predictor {
    by_path: Box<[Guess; BY_PATH]>,
    by_branch: Box<[Guess; BY_BRANCH]>,
    /// Of the last 32 branches.
    path: u64,
}

impl Guess {
    #[inline(always)]
    fn after(self, next: u16) -> Self {
        let kept = select_unpredictable(self.is_sure, self.next, next);
        Self { tag: self.tag, is_sure: self.next == next, next: kept }
    }
}

impl Predictor {
    pub fn new() -> Self {
        let (by_path, by_branch) =
            (Box::new([Guess::default(); _]), Box::new([Guess::default(); _]));
        Self { by_path, by_branch, path: 0 }
    }

    /// Whether it would have guessed that the block `next` follows the block `branch`.
    #[inline(always)]
    pub fn foresees(&mut self, branch: u32, next: u32) -> bool {
        let hash = (self.path ^ u64::from(branch)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        self.path = self.path << 2 ^ u64::from(next >> 24);
        let (by_path, tag, next) =
            (&mut self.by_path[(hash >> 8) as usize % BY_PATH], hash as u8 | 1, next as u16);
        // Without branches, as the host guesses badly where the guest does.
        let (is_known, by_branch) =
            (by_path.tag == tag, &mut self.by_branch[branch as usize % BY_BRANCH]);
        let old = *by_path;
        let guess = select_unpredictable(is_known, &mut *by_path, by_branch);
        let learnt = guess.after(next);
        *guess = learnt;
        let new = select_unpredictable(learnt.is_sure, old, Guess { tag, is_sure: false, next });
        *by_path = select_unpredictable(is_known, learnt, new);
        learnt.is_sure
    }
}
