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
    /// The thread has begun the region whose [`region_key`] is in `rdi`.
    EnterRegion,
    /// It is about to end its innermost one.
    LeaveRegion,
}

/// Stands for a region's name. This is FNV-1a.
pub fn region_key(name: &[u8]) -> u64 {
    let add = |key: u64, byte: &u8| (key ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    name.iter().fold(0xcbf2_9ce4_8422_2325, add)
}

impl Signal {
    /// In the order of their numbers.
    pub const ALL: [Self; 7] = [
        Self::Arm,
        Self::Record,
        Self::Pause,
        Self::Stop,
        Self::End,
        Self::EnterRegion,
        Self::LeaveRegion,
    ];
    /// A long `nop` whose displacement spells "HMT", followed by the signal's number.
    const PREFIX: [u8; 7] = [0x0f, 0x1f, 0x84, 0x00, b'H', b'M', b'T'];

    pub fn decode(instruction: &[u8]) -> Option<Self> {
        let [number] = instruction.strip_prefix(&Self::PREFIX)? else { return None };
        Self::ALL.get(*number as usize).copied()
    }

    #[cfg(target_arch = "x86_64")]
    #[inline]
    pub fn send(self) {
        self.send_with(0);
    }

    #[cfg(target_arch = "x86_64")]
    #[inline]
    pub fn send_with(self, value: u64) {
        fn nop<const NUMBER: u8>(value: u64) {
            // SAFETY: a `nop` touches no memory, register or flag, whatever its operand.
            unsafe {
                core::arch::asm!(
                    // After a jump, QEMU has stored all registers. Aligned, it never straddles two pages.
                    "jmp 2f",
                    ".p2align 3",
                    "2:",
                    ".byte 0x0f, 0x1f, 0x84, 0x00, 'H', 'M', 'T', {}",
                    const NUMBER,
                    in("rdi") value,
                    options(nostack, preserves_flags)
                );
            }
        }
        match self {
            Self::Arm => nop::<0>(value),
            Self::Record => nop::<1>(value),
            Self::Pause => nop::<2>(value),
            Self::Stop => nop::<3>(value),
            Self::End => nop::<4>(value),
            Self::EnterRegion => nop::<5>(value),
            Self::LeaveRegion => nop::<6>(value),
        }
    }
}
