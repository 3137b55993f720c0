//! The events that name instructions.

use std::collections::BTreeSet;

use hmtt_protocol::event::{Code, FileKey, Instruction};
use rustc_hash::FxHashMap;

use crate::Symbols;
use crate::kernel::KernelSymbols;
use crate::lines::Line;
use crate::types::{Export, Program};

/// With their longest names, so many still fit an event.
const MOST_INSTRUCTIONS: usize = 1 << 11;

#[derive(Default)]
struct Texts(FxHashMap<String, u32>);

impl Texts {
    fn number(&mut self, text: String) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(text).or_insert(next)
    }

    fn into_list(self) -> Vec<String> {
        let mut all = Vec::from_iter(self.0);
        all.sort_by_key(|(_, number)| *number);
        all.into_iter().map(|(text, _)| text).collect()
    }
}

pub fn of_kernel(addresses: &BTreeSet<u64>, list: &str) -> Vec<Code> {
    let (symbols, addresses) = (KernelSymbols::parse(list), Vec::from_iter(addresses));
    let event = |addresses: &[&u64]| {
        let mut texts = Texts::default();
        let instructions = addresses.iter().filter_map(|&&offset| {
            let symbol = Some(texts.number(symbols.function_at(offset)?.into()));
            Some(Instruction { offset, symbol, ..Instruction::default() })
        });
        let instructions = instructions.collect();
        Code { file: FileKey::kernel(), instructions, texts: texts.into_list(), ..Code::default() }
    };
    addresses.chunks(MOST_INSTRUCTIONS).map(event).collect()
}

/// `blank` has all that the events share.
pub fn of_file(
    blank: &Code,
    offsets: BTreeSet<u64>,
    symbols: &mut Symbols,
    mut program: Option<&mut Program>,
) -> Vec<Code> {
    let (mut events, mut offsets) = (Vec::new(), offsets.into_iter().peekable());
    while offsets.peek().is_some() {
        let (mut texts, mut types, mut instructions) =
            (Texts::default(), Export::default(), Vec::new());
        while instructions.len() < MOST_INSTRUCTIONS
            && let Some(offset) = offsets.next_if(|_| !types.is_full())
        {
            let Some(Line { symbol, function, source }) = symbols.line(offset) else { continue };
            let member = program.as_deref_mut().and_then(|program| {
                let (index, offset) = program.member(offset)?;
                Some((types.add(&program.table, index)?, offset))
            });
            instructions.push(Instruction {
                offset,
                symbol: symbol.map(|name| texts.number(name)),
                function: function.map(|name| texts.number(name)),
                source: source.map(|(file, line)| (texts.number(file), line)),
                member,
            });
        }
        events.push(Code {
            texts: texts.into_list(),
            types: types.into_types(),
            instructions,
            ..blank.clone()
        });
    }
    let is_damaged = symbols.is_damaged() || program.is_some_and(|program| program.is_damaged());
    if let Some(last) = events.last_mut().filter(|_| is_damaged) {
        last.flaw = Some(damage(&blank.file));
    }
    events
}

pub fn damage(file: &FileKey) -> String {
    format!(
        "The debug information of {} is damaged, so some of it has only symbols or offsets.",
        file.path
    )
}

pub fn of_missing(file: FileKey) -> Code {
    let flaw = format!(
        "{} could not be read as it was when it ran, so its code has only offsets.",
        file.path
    );
    Code { file, flaw: Some(flaw), ..Code::default() }
}
