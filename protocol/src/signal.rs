//! Orders from a guest to the virtual card. Programs that link `hmtt-api` have them compiled in.

/// An order from guest code to the virtual card. On any CPU it is one instruction that does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Signal {
    /// Begin to follow the guest, paused. Until now it ran at QEMU's full speed.
    Arm,
    Record,
    /// Pass markers alone.
    Pause,
    /// Pause, and ignore `Record` from now on.
    Stop,
    /// Hand over the last records.
    End,
}

impl Signal {
    /// In the order of their numbers.
    pub const ALL: [Self; 5] = [Self::Arm, Self::Record, Self::Pause, Self::Stop, Self::End];
    /// A long `nop` whose displacement spells "HMT", followed by the signal's number.
    const PREFIX: [u8; 7] = [0x0f, 0x1f, 0x84, 0x00, b'H', b'M', b'T'];

    pub fn decode(instruction: &[u8]) -> Option<Self> {
        let [number] = instruction.strip_prefix(&Self::PREFIX)? else { return None };
        Self::ALL.get(*number as usize).copied()
    }

    #[cfg(target_arch = "x86_64")]
    #[inline]
    pub fn send(self) {
        fn nop<const NUMBER: u8>() {
            // SAFETY: a `nop` touches no memory, register or flag, whatever its operand.
            unsafe {
                core::arch::asm!(
                    // Aligned, so that it never straddles two pages.
                    ".p2align 3",
                    ".byte 0x0f, 0x1f, 0x84, 0x00, 'H', 'M', 'T', {}",
                    const NUMBER,
                    options(nostack, preserves_flags)
                );
            }
        }
        match self {
            Self::Arm => nop::<0>(),
            Self::Record => nop::<1>(),
            Self::Pause => nop::<2>(),
            Self::Stop => nop::<3>(),
            Self::End => nop::<4>(),
        }
    }
}
