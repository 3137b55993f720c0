//! Reads a function's machine code, to find where its probes go.

use std::collections::BTreeSet;

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind};
use rustc_hash::FxHashMap;

use crate::names::Elf;

/// Enough for the instructions that [`cheapest_stop`] passes, and the one that it stops at.
pub const PROLOGUE: u64 = 16;
const LONGEST_INSTRUCTION: u64 = 15;
const MOST_INSTRUCTIONS: usize = 1 << 13;

/// The kernel emulates a probed `push` or jump, but single-steps anything else, which takes a
/// second and slower trap. So pass instructions that change only the flags, to reach such a one.
pub fn cheapest_stop(code: &[u8]) -> usize {
    let mut passed = 0;
    loop {
        passed += match code.get(passed..).unwrap_or_default() {
            [0x50..=0x57, ..] | [0x41, 0x50..=0x57, ..] => return passed, // push
            [0x70..=0x7f | 0xe9 | 0xeb, ..] | [0x0f, 0x80..=0x8f, ..] => return passed, // jumps
            [0xf3, 0x0f, 0x1e, 0xfa, ..] => 4,                            // endbr64
            [0x48, 0x85, 0xc0..=0xff, ..] => 3,                           // test reg, reg
            [0x80, 0x3d, ..] => 7,                                        // cmpb $n, x(%rip)
            _ => return 0,
        };
    }
}

/// The file offsets of the `ret` instructions that jumps lead to from `entry`: direct ones, and those
/// through the slots of `imports`.
///
/// A probe in the middle of an instruction would break the program. So this decodes only what can
/// run next, and never falls through to an address that `is_start` of a function.
pub fn exits(
    elf: &Elf,
    entry: u64,
    imports: &FxHashMap<u64, u64>,
    is_start: impl Fn(u64) -> bool,
) -> Vec<u64> {
    let (mut exits, mut seen, mut due) = (Vec::new(), BTreeSet::new(), vec![entry]);
    while let Some(address) = due.pop().filter(|_| seen.len() < MOST_INSTRUCTIONS) {
        let Some(offset) = elf.segments.file_offset(address).filter(|_| seen.insert(address))
        else {
            continue;
        };
        let code = elf.contents.read(offset, LONGEST_INSTRUCTION);
        let instruction = Decoder::with_ip(64, &code, address, DecoderOptions::NONE).decode();
        let (next, is_direct) =
            (instruction.next_ip(), instruction.op0_kind() == OpKind::NearBranch64);
        let target = is_direct.then(|| instruction.near_branch_target());
        match instruction.mnemonic() {
            Mnemonic::Ret => exits.push(offset),
            Mnemonic::Jmp if instruction.is_ip_rel_memory_operand() => {
                due.extend(imports.get(&instruction.ip_rel_memory_address()));
            }
            Mnemonic::Jmp => due.extend(target),
            Mnemonic::INVALID | Mnemonic::Int3 | Mnemonic::Ud2 | Mnemonic::Hlt => {}
            // No compiler writes `add [rax], al`, which is what the zeros between sections read as.
            _ if code.starts_with(&[0, 0]) => {}
            // It has come to the next function past a call that never returns.
            _ if is_start(next) => {
                due.extend(target.filter(|_| instruction.mnemonic() != Mnemonic::Call))
            }
            Mnemonic::Call => due.push(next),
            _ => due.extend(target.into_iter().chain([next])),
        }
    }
    exits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_moves_only_past_instructions_that_keep_the_arguments() {
        let test_then_jump = [0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x85, 0xff, 0x0f, 0x84, 0, 0, 0, 0];
        assert_eq!(cheapest_stop(&test_then_jump), 7);
        assert_eq!(cheapest_stop(&[0x41, 0x54, 0x55]), 0);
        let move_then_push = [0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x89, 0xf7, 0x55];
        assert_eq!(cheapest_stop(&move_then_push), 0);
        assert_eq!(cheapest_stop(&[0x80, 0x3d, 0x55]), 0);
    }
}
