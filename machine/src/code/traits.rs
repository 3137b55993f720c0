//! What is particular to single instructions.

use iced_x86::{Instruction, Mnemonic};

/// How an instruction's stores meet the caches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Store {
    #[default]
    Plain,
    NonTemporal,
    /// One step of `rep stos` or `rep movs`.
    String,
}

/// An instruction that names a line, and neither loads nor stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    Prefetch,
    Flush,
    /// As a flush, but the line stays.
    WriteBack,
}

impl Store {
    pub fn of(instruction: &Instruction) -> Self {
        use Mnemonic::*;
        match instruction.mnemonic() {
            Movnti | Movntq | Movntdq | Movntps | Movntpd | Movntss | Movntsd | Vmovntdq
            | Vmovntps | Vmovntpd | Maskmovq | Maskmovdqu | Vmaskmovdqu => Self::NonTemporal,
            _ if instruction.is_string_instruction() && instruction.has_rep_prefix() => {
                Self::String
            }
            _ => Self::Plain,
        }
    }
}

impl Hint {
    pub fn of(instruction: &Instruction) -> Option<Self> {
        use Mnemonic::*;
        match instruction.mnemonic() {
            Prefetch | Prefetchw | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 => {
                Some(Self::Prefetch)
            }
            Clflush | Clflushopt => Some(Self::Flush),
            Clwb => Some(Self::WriteBack),
            _ => None,
        }
    }
}

/// In cycles, from its registers to its result. Round figures that fit cores since about 2015.
pub(super) fn latency(instruction: &Instruction) -> u32 {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Mov | Movzx | Movaps | Movapd | Movups | Movupd | Movdqa | Movdqu | Vmovaps | Vmovapd
        | Vmovups | Vmovupd | Vmovdqa | Vmovdqu | Push | Pop | Call | Ret | Stosb | Stosw
        | Stosd | Stosq | Movsb | Movsw | Movsd | Movsq => 0,
        Imul | Mul | Mulx | Crc32 | Addsd | Addss | Addpd | Addps | Subsd | Subss | Subpd
        | Subps | Vaddsd | Vaddss | Vaddpd | Vaddps | Vsubsd | Vsubss | Vsubpd | Vsubps => 3,
        Mulsd | Mulss | Mulpd | Mulps | Vmulsd | Vmulss | Vmulpd | Vmulps | Vfmadd132sd
        | Vfmadd213sd | Vfmadd231sd | Vfmadd132ss | Vfmadd213ss | Vfmadd231ss | Vfmadd132pd
        | Vfmadd213pd | Vfmadd231pd | Vfmadd132ps | Vfmadd213ps | Vfmadd231ps | Cvtsi2sd
        | Cvttsd2si | Aesenc => 4,
        Div | Idiv | Divsd | Divss | Divpd | Divps | Vdivsd | Vdivss | Vdivpd | Vdivps | Sqrtsd
        | Sqrtss | Sqrtpd | Sqrtps | Vsqrtsd | Vsqrtss | Vsqrtpd | Vsqrtps => 14,
        _ => 1,
    }
}

/// In cycles: for how long it holds up all that follows, besides taking its place among the others.
pub(super) fn hold_up(instruction: &Instruction) -> u32 {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Syscall | Sysret | Sysretq | Pause | Rdtsc | Rdtscp => 30,
        Iretq | Cpuid | Invlpg | Wrmsr => 150,
        Div | Idiv | Divsd | Divpd | Vdivsd | Vdivpd | Sqrtsd | Sqrtpd | Vsqrtsd | Vsqrtpd => 4,
        _ if is_fence(instruction) => 15,
        _ => 0,
    }
}

/// Whether what follows waits for all earlier loads and stores.
pub fn is_fence(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let is_exchange =
        instruction.mnemonic() == Xchg && instruction.op0_kind() == iced_x86::OpKind::Memory;
    instruction.has_lock_prefix()
        || is_exchange
        || matches!(instruction.mnemonic(), Mfence | Sfence | Lfence | Cpuid | Iretq | Wrmsr)
}

pub(super) fn has_memory_operand(instruction: &Instruction) -> bool {
    let is_only_address = matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop);
    !is_only_address && instruction.op_kinds().any(|kind| kind == iced_x86::OpKind::Memory)
}

pub(super) fn uses_vector_unit(instruction: &Instruction) -> bool {
    (0..instruction.op_count()).any(|operand| instruction.op_register(operand).is_vector_register())
}
