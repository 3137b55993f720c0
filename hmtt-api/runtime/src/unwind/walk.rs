//! Unwinds a stack that has not been seen before, and notes each word that the result depends on.

use hmtt_protocol::PAGE_SHIFT;
use hmtt_ring_abi::{MAX_FRAMES, MODULE_SHIFT};

use super::modules::{Modules, Object};
use super::rules::{Base, Rule};
use crate::ring::Ring;
use crate::system;

/// A frame takes its return address, and at most a frame pointer and a word that that points to.
pub const MAX_CHECKS: usize = 3 * MAX_FRAMES;
const MAX_RULES: usize = 1 << 13;

/// A word of the stack and its value: a flag for a value that is counted from the base, 47 bits of
/// value, and the word's index from the base in 16 bits.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Check(u64);

impl Check {
    /// The innermost return address.
    pub const FIRST: Self = Self(1);
    const RELATIVE: u64 = 1 << 63;
    const VALUE_SHIFT: u32 = 16;
    const VALUE: u64 = !Self::RELATIVE & u64::MAX << Self::VALUE_SHIFT;

    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.0
    }

    /// The same check, with the value that the stack has now.
    ///
    /// # Safety
    /// The word must be readable.
    #[inline(always)]
    pub unsafe fn observe(self, base: *const u64) -> Self {
        // SAFETY: the caller vouches for it.
        self.with(unsafe { self.word(base) }, base)
    }

    /// What [`Self::observe`] gives, if that differs.
    ///
    /// # Safety
    /// The word must be readable.
    #[inline(always)]
    pub unsafe fn failure(self, base: *const u64) -> Option<Self> {
        // SAFETY: the caller vouches for it.
        let word = unsafe { self.word(base) };
        // Most checks are of a return address, and hold.
        if word == self.0 >> Self::VALUE_SHIFT {
            return None;
        }
        Some(self.with(word, base)).filter(|found| *found != self)
    }

    #[inline(always)]
    unsafe fn word(self, base: *const u64) -> u64 {
        // SAFETY: the caller vouches for it.
        unsafe { base.wrapping_add(self.0 as u16 as usize).read_volatile() }
    }

    #[inline(always)]
    fn with(self, word: u64, base: *const u64) -> Self {
        let origin = if self.0 & Self::RELATIVE == 0 { 0 } else { base as u64 };
        Self(word.wrapping_sub(origin) << Self::VALUE_SHIFT & Self::VALUE | self.0 & !Self::VALUE)
    }
}

/// What is known of a return address. Zeros are an empty entry.
#[derive(Clone, Copy, Default)]
struct Known {
    /// With its module's number.
    frame: u64,
    rule: Rule,
}

#[repr(C)]
pub struct Walker {
    rule_mask: usize,
    /// Of the last stack's frames and checks.
    lengths: (usize, usize),
    frames: [u64; MAX_FRAMES],
    /// Where each frame's part of the stack begins.
    stack_pointers: [u64; MAX_FRAMES],
    checks: [Check; MAX_CHECKS],
    modules: Modules,
    rules: [Known; MAX_RULES],
}

/// Reads the stack, which wrong unwind tables or a coroutine's stack may lead out of.
struct Reader {
    base: *const u64,
    readable_page: u64,
    checks: usize,
}

impl Reader {
    fn read(&mut self, address: u64, flag: u64, checks: &mut [Check]) -> Option<u64> {
        let distance = address.checked_sub(self.base as u64).filter(|it| it.is_multiple_of(8))?;
        let index = u16::try_from(distance / 8).ok()?;
        if address >> PAGE_SHIFT != self.readable_page {
            self.readable_page =
                system::is_readable(address as usize).then_some(address >> PAGE_SHIFT)?;
        }
        // SAFETY: the word's page has just been found readable.
        unsafe {
            checks[self.checks] = Check(u64::from(index) | flag).observe(self.base);
            self.checks += 1;
            Some(self.base.wrapping_add(index.into()).read_volatile())
        }
    }
}

impl Walker {
    pub fn is_full(&self) -> bool {
        self.modules.is_full()
    }

    /// To be followed by [`Self::resize`], since rules carry modules' numbers.
    pub fn forget_modules(&mut self) {
        self.modules.forget();
    }

    pub fn take_fleeting_module(&mut self) -> bool {
        self.modules.take_fleeting()
    }

    pub fn resize(&mut self, rules: usize) {
        let rules = rules.min(MAX_RULES);
        self.rules[..rules].fill(Known::default());
        self.rule_mask = rules - 1;
    }

    /// Returns `None` if the ring had no room for a module. Takes kilobytes of stack.
    ///
    /// # Safety
    /// `base` must point to a frame pointer and a return address.
    pub unsafe fn walk(&mut self, base: *const u64, depth: usize, ring: &mut Ring) -> Option<()> {
        let mut reader = Reader { base, readable_page: (base as u64 + 8) >> PAGE_SHIFT, checks: 0 };
        // The stack pointer after the return, and where that frame's `rbp` is kept.
        let (mut top, mut saved_rbp) = (base as u64 + 16, base as u64);
        let mut count = 0;
        while let Some(address @ 1..0x8000_0000_0000) = reader.read(top - 8, 0, &mut self.checks) {
            let Known { frame, rule } = self.look_up(address, ring)?;
            (self.frames[count], self.stack_pointers[count]) = (frame, top);
            count += 1;
            if count == depth {
                break;
            }
            match step(rule, top, saved_rbp, |address| {
                reader.read(address, Check::RELATIVE, &mut self.checks)
            }) {
                Some(outer) if outer.0 > top => (top, saved_rbp) = outer,
                _ => break,
            }
        }
        self.lengths = (count, reader.checks);
        Some(())
    }

    /// Takes the innermost frame alone, whose file the daemon must find by the address.
    ///
    /// # Safety
    /// As for [`Self::walk`].
    pub unsafe fn take_first(&mut self, base: *const u64) {
        // SAFETY: the caller vouches for `base`.
        (self.frames[0], self.checks[0]) = unsafe { (*base.add(1), Check::FIRST.observe(base)) };
        self.lengths = (1, 1);
    }

    pub fn frames(&self) -> &[u64] {
        &self.frames[..self.lengths.0]
    }

    /// Only after [`Self::walk`].
    pub fn stack_pointers(&self) -> &[u64] {
        &self.stack_pointers[..self.lengths.0]
    }

    pub fn checks(&self) -> &[Check] {
        &self.checks[..self.lengths.1]
    }

    fn look_up(&mut self, address: u64, ring: &mut Ring) -> Option<Known> {
        let known = &mut self.rules[(address ^ address >> 13) as usize & self.rule_mask];
        if known.frame % (1 << MODULE_SHIFT) != address {
            // The call may be its function's last instruction.
            let call = address - 1;
            *known = match Object::containing(call) {
                Some(object) => Known {
                    frame: address | self.modules.number(&object, call, ring)? << MODULE_SHIFT,
                    rule: (object.follows_call(address).then(|| Rule::at(&object, call)))
                        .flatten()
                        .unwrap_or_default(),
                },
                None => Known { frame: address, rule: Rule::default() },
            };
        }
        Some(*known)
    }
}

/// The next frame's top and saved `rbp`.
fn step(
    rule: Rule,
    top: u64,
    saved_rbp: u64,
    mut read: impl FnMut(u64) -> Option<u64>,
) -> Option<(u64, u64)> {
    let offset = |from: u64| from.wrapping_add_signed(rule.offset.into());
    let top = match rule.base {
        Base::End => return None,
        Base::Rsp => offset(top),
        Base::Rbp => offset(read(saved_rbp)?),
        Base::Realigned => {
            let rbp = read(saved_rbp)?;
            return Some((read(offset(rbp))?, rbp));
        }
    };
    Some((top, if rule.rbp == 0 { saved_rbp } else { top.wrapping_add_signed(rule.rbp.into()) }))
}
