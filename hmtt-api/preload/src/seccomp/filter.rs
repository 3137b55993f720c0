//! Runs a seccomp filter as the kernel would, on a system call that we have in mind.

use core::ffi::c_long;

use hmtt_runtime::system::Arguments;
use libc::sock_filter;

const AUDIT_ARCH_X86_64: u64 = 0xc000_003e;
/// The size of `struct seccomp_data`.
const DATA_SIZE: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Allowed,
    /// The call fails, and nothing else happens.
    Fails,
    /// The thread is killed or signalled, a supervisor is asked, or a success is made up.
    Harmful,
}

pub fn judge(filter: &[sock_filter], number: c_long, arguments: &Arguments) -> Verdict {
    let result = run(filter, number, arguments).unwrap_or(libc::SECCOMP_RET_KILL_PROCESS);
    match result & libc::SECCOMP_RET_ACTION_FULL {
        libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG => Verdict::Allowed,
        libc::SECCOMP_RET_ERRNO if result & libc::SECCOMP_RET_DATA != 0 => Verdict::Fails,
        _ => Verdict::Harmful,
    }
}

/// Half a word of `struct seccomp_data`.
fn load(offset: u32, number: c_long, arguments: &Arguments) -> Option<u32> {
    let word = match offset as usize / 8 {
        0 => AUDIT_ARCH_X86_64 << 32 | number as u64,
        // Filters ask which library a call comes from, so any address in the shim will do.
        1 => load as *const () as u64,
        index => *arguments.get(index - 2)? as u64,
    };
    Some((word >> (offset % 8 * 8)) as u32)
}

/// `None` if the kernel would not take the filter. Every jump leads forwards, so this ends.
fn run(filter: &[sock_filter], number: c_long, arguments: &Arguments) -> Option<u32> {
    let (mut a, mut x, mut memory) = (0u32, 0u32, [0; libc::BPF_MEMWORDS as usize]);
    let mut next = 0;
    loop {
        let sock_filter { code, jt, jf, k } = *filter.get(next)?;
        next += 1;
        let code = u32::from(code);
        let (class, mode, operation) = (code & 0x07, code & 0xe0, code & 0xf0);
        let operand = if code & libc::BPF_X == 0 { k } else { x };
        match class {
            libc::BPF_LD | libc::BPF_LDX => {
                *(if class == libc::BPF_LD { &mut a } else { &mut x }) = match mode {
                    libc::BPF_ABS => load(k, number, arguments)?,
                    libc::BPF_LEN => DATA_SIZE,
                    libc::BPF_IMM => k,
                    libc::BPF_MEM => *memory.get(k as usize)?,
                    _ => return None,
                }
            }
            libc::BPF_ST => *memory.get_mut(k as usize)? = a,
            libc::BPF_STX => *memory.get_mut(k as usize)? = x,
            libc::BPF_ALU => a = compute(operation, a, operand)?,
            libc::BPF_JMP if operation == libc::BPF_JA => next += k as usize,
            libc::BPF_JMP => {
                next += usize::from(if holds(operation, a, operand)? { jt } else { jf })
            }
            libc::BPF_RET => return Some(if code & libc::BPF_A == 0 { k } else { a }),
            _ if code & libc::BPF_TXA == 0 => x = a,
            _ => a = x,
        }
    }
}

fn compute(operation: u32, a: u32, operand: u32) -> Option<u32> {
    Some(match operation {
        libc::BPF_ADD => a.wrapping_add(operand),
        libc::BPF_SUB => a.wrapping_sub(operand),
        libc::BPF_MUL => a.wrapping_mul(operand),
        libc::BPF_DIV => a.checked_div(operand)?,
        libc::BPF_AND => a & operand,
        libc::BPF_OR => a | operand,
        libc::BPF_XOR => a ^ operand,
        libc::BPF_LSH => a.wrapping_shl(operand),
        libc::BPF_RSH => a.wrapping_shr(operand),
        libc::BPF_NEG => a.wrapping_neg(),
        _ => return None,
    })
}

fn holds(test: u32, a: u32, operand: u32) -> Option<bool> {
    Some(match test {
        libc::BPF_JEQ => a == operand,
        libc::BPF_JGT => a > operand,
        libc::BPF_JGE => a >= operand,
        libc::BPF_JSET => a & operand != 0,
        _ => return None,
    })
}
