//! The frames and the code that a ring's interpreter or virtual machine has named itself.

use std::sync::Arc;

use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::{Compiled, CompiledPiece, StackFrame};
use hmtt_ring_abi::CodePiece;

use super::ring;

/// Of the words of a `Source` record.
pub fn frame(words: &[u64]) -> Option<StackFrame> {
    let (&[line, function_length], rest) = words.split_first_chunk()?;
    let (text, line) = (ring::text(rest), line as u32);
    // A NUL in a function's name ends the text early.
    let (function, file) =
        text.split_at_checked(function_length as usize).unwrap_or((&text, b"<>"));
    let [function, file] = [function, file].map(|it| String::from_utf8_lossy(it).into_owned());
    Some(match file.is_empty() {
        true => StackFrame::of_type(function),
        false => StackFrame::of_source(function, file, line),
    })
}

/// The first of `functions` is the one that was compiled. `None` if a piece names none of them.
pub fn compiled(mut start: u64, pieces: &[u64], functions: &[Arc<StackFrame>]) -> Option<Compiled> {
    let mut all = Compiled::default();
    let mut number = |text: &String| {
        all.texts.iter().position(|known| known == text).unwrap_or_else(|| {
            all.texts.push(text.clone());
            all.texts.len() - 1
        }) as u32
    };
    let symbol = number(functions.first()?.function.as_ref()?);
    for CodePiece { size, function, line } in pieces.iter().copied().map(CodePiece::from_word) {
        let (own, size) = (functions.get(function as usize)?, u64::from(size));
        let file = own.source.as_ref().filter(|_| line > 0);
        let source = file.map(|(file, _)| (number(file), line.into()));
        let function = number(own.function.as_ref()?);
        all.pieces.push(CompiledPiece { vaddr: VirtAddr(start), size, symbol, function, source });
        start = start.checked_add(size)?;
    }
    Some(all)
}

/// For a `version` as in `sys.hexversion`, which is 0 before 3.11.
pub fn other_python(version: u32) -> String {
    let which = match version.to_be_bytes() {
        [0, ..] => "A Python before 3.11".into(),
        [major, minor, ..] => format!("This build of Python {major}.{minor}"),
    };
    format!(
        "{which} has native sites only. Python's own lines need a release of CPython 3.11 to 3.13 \
         with the global lock."
    )
}
