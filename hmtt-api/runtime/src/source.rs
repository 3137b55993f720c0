//! Frames and code that an interpreter or a virtual machine names itself.

use hmtt_ring_abi::{CodePiece, Kind, MAX_SOURCES, MAX_TEXT, Tag};

use crate::ring::Ring;

const LONGEST_FUNCTION: usize = MAX_TEXT / 4;
const PIECES_AT_ONCE: usize = 64;

#[derive(Clone, Copy)]
pub struct SourceFrame<'a> {
    pub function: &'a [u8],
    /// Without one, `function` is the type of the object.
    pub file: &'a [u8],
    pub line: u32,
}

/// Which of a script's frames are wanted.
#[derive(Clone, Copy)]
pub struct Reach {
    pub depth: usize,
    /// Only a few of the user's own, if there are any.
    pub is_brief: bool,
}

/// The frames that a thread has in an interpreter.
pub trait Script {
    /// The same only for the same frames.
    fn key(&self, reach: Reach) -> u64;

    /// Innermost first, each with an address in the native frame that runs it. It may take
    /// kilobytes of stack.
    fn frames(&self, reach: Reach, visit: &mut dyn FnMut(SourceFrame, u64));
}

impl SourceFrame<'_> {
    /// As the ring's source `number`. `None` if there was no room.
    #[inline(never)]
    pub(crate) fn define(self, number: usize, ring: &mut Ring) -> Option<()> {
        let function = &self.function[..self.function.len().min(LONGEST_FUNCTION)];
        // The end of a path says most.
        let file = &self.file[self.file.len().saturating_sub(MAX_TEXT - function.len())..];
        let (mut text, length) = ([0; MAX_TEXT], function.len() + file.len());
        text[..function.len()].copy_from_slice(function);
        text[function.len()..length].copy_from_slice(file);
        let (tag, words) =
            (Tag::new(Kind::Source, 0, number as u32), [self.line.into(), function.len() as u64]);
        ring.write(tag, None, &words, &text[..length]).then_some(())
    }
}

/// The first of `functions` is the one that was compiled. The pieces follow each other from `start`.
pub(crate) fn name_code<'a>(
    mut start: u64,
    functions: impl Iterator<Item = SourceFrame<'a>>,
    pieces: &[CodePiece],
    ring: &mut Ring,
) -> Option<()> {
    functions.zip(1..=MAX_SOURCES).try_for_each(|(it, number)| it.define(number, ring))?;
    for some in pieces.chunks(PIECES_AT_ONCE) {
        let mut words = [start; 1 + PIECES_AT_ONCE];
        for (word, piece) in words[1..].iter_mut().zip(some) {
            *word = piece.to_word();
            start += u64::from(piece.size);
        }
        ring.write(Tag::new(Kind::Code, 0, 0), None, &words[..=some.len()], &[]).then_some(())?;
    }
    Some(())
}
