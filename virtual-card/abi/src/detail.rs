//! What the plugin tells the host of a record, besides the record.

/// Who made an access, in one word.
///
/// Its code is the physical address of a program's instruction, since QEMU runs one translation of
/// it wherever it is mapped, or the virtual address of the kernel's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin(pub u64);

impl Origin {
    /// For what no CPU made, and for markers.
    pub const NOBODY: Self = Self(0);
    pub const DEVICE: Self = Self(1);

    const BYTE_SHIFT: u32 = 48;
    const CPU_SHIFT: u32 = 54;
    const PREFETCH: u64 = 1 << 62;
    const NO_BYTE: u64 = 1 << 63;

    /// What is known of an instruction before it runs. Its `code` is 0 if it lies in ROM.
    pub const fn instruction(code: u64) -> Self {
        Self(code % (1 << Self::BYTE_SHIFT))
    }

    #[inline(always)]
    pub const fn on_cpu(self, cpu: u32) -> Self {
        Self(self.0 | ((cpu.wrapping_add(1) as u64) % 256) << Self::CPU_SHIFT)
    }

    #[inline(always)]
    pub const fn at_byte(self, byte: u64) -> Self {
        Self(self.0 | byte << Self::BYTE_SHIFT)
    }

    pub const fn walking(self) -> Self {
        Self(self.0 | Self::NO_BYTE)
    }

    pub const fn is_walk(self) -> bool {
        self.0 & (Self::NO_BYTE | Self::PREFETCH) == Self::NO_BYTE
    }

    /// Of the access that set it off, but for the byte: the first that was used, if that is known.
    pub const fn prefetching(self, byte: Option<u8>) -> Self {
        let rest = self.0 & !(63 << Self::BYTE_SHIFT) | Self::PREFETCH;
        match byte {
            Some(byte) => Self(rest).at_byte(byte as u64),
            None => Self(rest | Self::NO_BYTE),
        }
    }

    pub const fn is_prefetch(self) -> bool {
        self.0 & Self::PREFETCH != 0
    }

    /// With `None`, it has neither code nor a byte.
    pub const fn cpu(self) -> Option<u16> {
        ((self.0 >> Self::CPU_SHIFT) as u16 % 256).checked_sub(1)
    }

    pub const fn code(self) -> Option<u64> {
        match ((self.0 << 16) as i64 >> 16) as u64 {
            0 => None,
            code => Some(code),
        }
    }

    pub fn byte(self) -> Option<u8> {
        (self.0 & Self::NO_BYTE == 0).then_some((self.0 >> Self::BYTE_SHIFT) as u8 % 64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_gives_back_what_was_packed_into_it() {
        for code in [0x40_1234_5678, 0xffff_ffff_8100_0001, 0xffff_8000_0000_0000] {
            let origin = Origin::instruction(code).on_cpu(254).at_byte(63);
            assert_eq!(
                (origin.code(), origin.cpu(), origin.byte()),
                (Some(code), Some(254), Some(63))
            );
            assert!(!origin.is_walk() && origin.walking().is_walk());
            for byte in [None, Some(8)] {
                let prefetch = origin.prefetching(byte);
                assert!(prefetch.is_prefetch() && !prefetch.is_walk() && !origin.is_prefetch());
                assert_eq!((prefetch.byte(), prefetch.cpu()), (byte, Some(254)));
            }
            assert_eq!(origin.walking().cpu(), Some(254));
        }
        assert_eq!((Origin::NOBODY.cpu(), Origin::DEVICE.cpu()), (None, None));
    }
}
