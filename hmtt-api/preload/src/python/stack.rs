//! Walks a thread's Python frames.

use hmtt_ring_abi::MAX_TEXT;
use hmtt_runtime::{Reach, Script, SourceFrame};

use super::code::{Code, Role};
use super::interpreter;
use super::layout::{Entry, INSTRUCTION, Layout, OWNED_BY_STACK, read};

/// The search for a frame of the user's goes no further.
const MOST_FRAMES: usize = 512;
/// Enough to pass over two that `--allocator` names.
const BRIEF_FRAMES: usize = 3;

/// The frames of the calling thread. It must not outlast the call of the allocator.
pub struct Stack {
    layout: &'static Layout,
    /// The record of the innermost call of the interpreter's loop, in the versions that have one.
    running: usize,
    innermost: usize,
}

struct Frame {
    address: usize,
    code: Code,
    /// Stands for its code object and the place in it.
    key: u64,
}

impl Stack {
    /// `None` if the thread runs no Python.
    #[inline(always)]
    pub fn current() -> Option<Self> {
        let (state, layout) = interpreter::thread_state()?;
        // SAFETY: these are fields of the state, and of the record that it points to.
        unsafe {
            let running = Some(read(state, layout.running)).filter(|it| *it != 0)?;
            let innermost = layout.frame.map_or(running, |offset| read(running, offset));
            (innermost != 0).then_some(Self { layout, running, innermost })
        }
    }

    /// From `frame` outwards.
    #[inline(always)]
    fn chain(&self, frame: usize) -> impl Iterator<Item = usize> {
        // SAFETY: a running frame points to its caller's, or to none.
        let previous = |frame: &usize| Some(unsafe { read(*frame, self.layout.previous) });
        core::iter::successors(Some(frame), move |it| previous(it).filter(|outer| *outer != 0))
            .take(MOST_FRAMES)
    }

    #[inline(always)]
    fn is_entry(&self, frame: usize) -> bool {
        // SAFETY: both are fields of a frame.
        unsafe {
            match self.layout.entry {
                Entry::Flagged { flag, .. } => read::<u8>(frame, flag) != 0,
                Entry::Apart { owner } => read::<u8>(frame, owner) == OWNED_BY_STACK,
            }
        }
    }

    #[inline(always)]
    fn visit(&self, Reach { depth, is_brief }: Reach, mut visit: impl FnMut(Frame)) {
        if !is_brief || !self.visit_some(0, BRIEF_FRAMES, &mut visit) {
            self.visit_some(depth, 1, &mut visit);
        }
    }

    /// The innermost `depth`, and further out those that may be the site, until it has had so many
    /// of the user's. Returns whether there was any.
    #[inline(always)]
    fn visit_some(
        &self,
        mut depth: usize,
        mut users: usize,
        visit: &mut impl FnMut(Frame),
    ) -> bool {
        let (has_empty_frames, mut has_any) =
            (matches!(self.layout.entry, Entry::Apart { .. }), false);
        for address in self.chain(self.innermost) {
            if has_empty_frames && self.is_entry(address) {
                continue;
            }
            // SAFETY: any other frame holds a code object, and points to one of its instructions.
            let (code, instruction) = unsafe {
                let code = Code::at(read(address, self.layout.code), self.layout);
                (code, read::<u64>(address, INSTRUCTION))
            };
            let (role, life) = code.role();
            if role == Role::Hidden || role == Role::Library && depth == 0 {
                continue;
            }
            visit(Frame { address, code, key: instruction | life });
            depth = depth.saturating_sub(1);
            (has_any, users) = (true, users.saturating_sub(usize::from(role == Role::User)));
            if users + depth == 0 {
                break;
            }
        }
        has_any
    }

    /// An address in the native frame of the loop that runs `frame`.
    fn runner(&self, frame: usize) -> usize {
        let Entry::Flagged { outer, .. } = self.layout.entry else {
            return self.chain(frame).find(|it| self.is_entry(*it)).unwrap_or(usize::MAX);
        };
        let inner = self.chain(self.innermost).take_while(|it| *it != frame);
        let record = inner.filter(|it| self.is_entry(*it)).try_fold(self.running, |record, _| {
            // SAFETY: a record points to that of the call before, or to none.
            Some(unsafe { read(record, outer) }).filter(|it| *it != 0)
        });
        record.unwrap_or(usize::MAX)
    }
}

impl Script for Stack {
    #[inline(always)]
    fn key(&self, reach: Reach) -> u64 {
        let mut key = 0_u64;
        self.visit(reach, |frame| {
            key = (key.rotate_left(26) ^ frame.key).wrapping_mul(0xf135_7aea_2e62_a9c5);
        });
        key
    }

    fn frames(&self, reach: Reach, visit: &mut dyn FnMut(SourceFrame, u64)) {
        let [mut function, mut file] = [[0; MAX_TEXT]; 2];
        self.visit(reach, |Frame { address, code, .. }| {
            let frame = SourceFrame {
                function: code.function(&mut function),
                file: code.file(&mut file),
                // SAFETY: it is a field of a frame.
                line: code.line(unsafe { read(address, INSTRUCTION) }),
            };
            visit(frame, self.runner(address) as u64);
        });
    }
}
