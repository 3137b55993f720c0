//! Stacks that have an interpreter's frames among the native ones.

use hmtt_ring_abi::{MAX_FRAMES, MAX_STACK_FRAMES, source_frame};

use super::walk::Walker;
use crate::ring::Ring;
use crate::source::{Reach, Script};

const SET_BITS: u32 = 10;
const NUMBER: u64 = 0xffff;

/// The numbers of recent stacks, each below 48 bits of its key. Zeros are an empty table.
#[repr(C)]
pub struct Recent([[u64; 4]; 1 << SET_BITS]);

impl Recent {
    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<u32> {
        let found = self.0[Self::set(key)].iter().find(|entry| (*entry ^ key) & !NUMBER == 0);
        found.map(|entry| (entry & NUMBER) as u32)
    }

    pub fn insert(&mut self, key: u64, number: u32) {
        let set = &mut self.0[Self::set(key)];
        set.rotate_right(1);
        set[0] = key & !NUMBER | u64::from(number);
    }

    #[inline(always)]
    fn set(key: u64) -> usize {
        key as usize % (1 << SET_BITS)
    }
}

/// Defines the script's frames, and puts them in place of the native frames of the last walk that
/// run them. Returns how many of `all` that makes, or `None` if the ring had no room.
pub fn merge(
    walker: &Walker,
    (script, reach): (&dyn Script, Reach),
    all: &mut [u64; MAX_STACK_FRAMES],
    ring: &mut Ring,
) -> Option<usize> {
    let (natives, places) = (walker.frames(), walker.stack_pointers());
    let (mut length, mut next, mut sources, mut is_whole) = (0, 0, 0, true);
    let mut push = |frame| {
        all[length] = frame;
        length += 1;
    };
    script.frames(reach, &mut |frame, runner| {
        while places.get(next).is_some_and(|place| *place <= runner) {
            if places.get(next + 1).is_none_or(|outer| *outer <= runner) {
                push(natives[next]);
            }
            next += 1;
        }
        if is_whole && sources < MAX_FRAMES {
            sources += 1;
            is_whole = frame.define(sources, ring).is_some();
            push(source_frame(sources));
        }
    });
    natives[next..].iter().copied().for_each(push);
    is_whole.then_some(length)
}
