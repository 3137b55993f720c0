//! Physical address to channel, rank, bank and row, where each bit is an XOR of address bits.

use std::fmt;
use std::ops::Range;

use hmtt_protocol::{LINE_SHIFT, PhysAddr};
use serde::{Deserialize, Serialize};

/// x86 has at most 52 bits of physical address.
pub(super) const ADDRESS_BITS: u32 = 52;
const MOST_BANK_BITS: usize = 12;
const SLICE_BITS: u32 = 12;
const SLICES: usize = 4;
/// Added channels take turns every four lines.
const CHANNEL_SHIFT: u32 = LINE_SHIFT + 2;

/// For each bit of each coordinate, lowest first, the mask of the address bits that make it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Functions {
    pub channel: Vec<u64>,
    pub rank: Vec<u64>,
    pub bank_group: Vec<u64>,
    pub bank: Vec<u64>,
    pub row: Vec<u64>,
    pub column: Vec<u64>,
    /// Physical addresses with no memory behind them.
    pub hole: Range<u64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Functions", into = "Functions")]
pub struct AddressMap {
    functions: Functions,
    /// XOR is linear, so a location is the XOR of those of the address's slices.
    slices: Box<[[u64; 1 << SLICE_BITS]; SLICES]>,
    capacity: u64,
    bank_bits: u32,
    rank_bits: u32,
    channel_bits: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// Numbered across all ranks and channels, from 0 to `AddressMap::banks`.
    pub bank: u32,
    pub row: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BankName {
    pub channel: u32,
    pub rank: u32,
    /// Within the rank; its upper bits are the bank group.
    pub bank: u32,
}

impl From<AddressMap> for Functions {
    fn from(map: AddressMap) -> Self {
        map.functions
    }
}

impl TryFrom<Functions> for AddressMap {
    type Error = String;

    fn try_from(functions: Functions) -> Result<Self, String> {
        let Functions { channel, rank, bank_group, bank, row, column, hole } = &functions;
        if hole.start > hole.end || hole.end >= 1 << ADDRESS_BITS {
            return Err("the map's hole lies outside memory".into());
        }
        let bank_masks = [bank.as_slice(), bank_group, rank, channel].concat();
        if bank_masks.len() > MOST_BANK_BITS {
            return Err(format!("the map has more than {} banks in all", 1 << MOST_BANK_BITS));
        }
        let top = check_one_to_one(&[bank_masks.as_slice(), row, column].concat())?;

        // Bits above the map extend the row, so that a machine with more memory aliases nothing.
        let row_masks = row.iter().copied().chain((top..ADDRESS_BITS).map(|bit| 1 << bit));
        let row_masks: Vec<u64> = row_masks.collect();
        let mut slices = Box::new([[0; 1 << SLICE_BITS]; SLICES]);
        for (index, slice) in slices.iter_mut().enumerate() {
            for value in 1..slice.len() {
                let lowest = 1 << value.trailing_zeros();
                slice[value] = if value == lowest {
                    let address = (value as u64) << (LINE_SHIFT + index as u32 * SLICE_BITS);
                    apply(&row_masks, address) << MOST_BANK_BITS | apply(&bank_masks, address)
                } else {
                    slice[lowest] ^ slice[value ^ lowest]
                };
            }
        }
        Ok(Self {
            slices,
            capacity: 1 << top,
            bank_bits: (bank.len() + bank_group.len()) as u32,
            rank_bits: rank.len() as u32,
            channel_bits: channel.len() as u32,
            functions,
        })
    }
}

impl AddressMap {
    /// The same memory `1 << bits` times over, side by side.
    pub fn with_more_channels(&self, bits: u32) -> Result<Self, String> {
        let mut functions = self.functions.clone();
        let Functions { channel, rank, bank_group, bank, row, column, .. } = &mut functions;
        for mask in [&mut *channel, rank, bank_group, bank, row, column].into_iter().flatten() {
            *mask =
                (*mask % (1 << CHANNEL_SHIFT)) | *mask >> CHANNEL_SHIFT << (CHANNEL_SHIFT + bits);
        }
        // Higher bits join in, or a stride of some KiB would stay on one channel.
        let folded = |bit: u32| {
            (0..4_u32).fold(0_u64, |mask, step| mask | 1 << (CHANNEL_SHIFT + bit + step * bits))
        };
        channel.extend((0..bits).map(folded));
        functions.try_into()
    }

    #[inline]
    pub fn locate(&self, address: PhysAddr) -> Location {
        let hole = &self.functions.hole;
        let skipped = if address.0 >= hole.end { hole.end - hole.start } else { 0 };
        let line = (address.0 - skipped) >> LINE_SHIFT;
        let word = self.slices.iter().enumerate().fold(0, |word, (index, slice)| {
            word ^ slice[(line >> (index as u32 * SLICE_BITS)) as usize % slice.len()]
        });
        Location { bank: word as u32 % (1 << MOST_BANK_BITS), row: word >> MOST_BANK_BITS }
    }

    /// The first physical address that the map does not describe.
    pub fn end(&self) -> PhysAddr {
        PhysAddr(self.capacity + (self.functions.hole.end - self.functions.hole.start))
    }

    pub fn banks(&self) -> usize {
        self.ranks() << self.bank_bits
    }

    /// Across all channels.
    pub fn ranks(&self) -> usize {
        1 << (self.rank_bits + self.channel_bits)
    }

    pub fn channels(&self) -> usize {
        1 << self.channel_bits
    }

    /// Across all ranks and channels. `None` for a kind of DRAM that has no bank groups.
    #[inline]
    pub fn group_of(&self, bank: u32) -> Option<usize> {
        let Functions { bank_group, bank: within_group, .. } = &self.functions;
        (!bank_group.is_empty()).then(|| (bank >> within_group.len()) as usize)
    }

    #[inline]
    pub fn rank_of(&self, bank: u32) -> usize {
        (bank >> self.bank_bits) as usize
    }

    #[inline]
    pub fn name(&self, bank: u32) -> BankName {
        let rank = bank >> self.bank_bits;
        BankName {
            channel: rank >> self.rank_bits,
            rank: rank % (1 << self.rank_bits),
            bank: bank % (1 << self.bank_bits),
        }
    }
}

fn apply(masks: &[u64], address: u64) -> u64 {
    masks
        .iter()
        .rev()
        .fold(0, |value, mask| value << 1 | u64::from((address & mask).count_ones() & 1))
}

/// Returns the number of address bits that the map covers. Gaussian elimination over GF(2) finds
/// an address other than 0 that lands in cell 0, if there is one.
fn check_one_to_one(masks: &[u64]) -> Result<u32, String> {
    let top = u64::BITS - masks.iter().fold(0, |all, mask| all | mask).leading_zeros();
    let available = top.saturating_sub(LINE_SHIFT) as usize;
    let surplus = || {
        format!(
            "the map makes {} bits out of the {available} address bits from {LINE_SHIFT} up, so \
             some cells have no address; look for a bit that is given twice",
            masks.len()
        )
    };
    if masks.len() > u64::BITS as usize {
        return Err(surplus());
    }
    let mut basis: Vec<(u64, u64)> = Vec::new();
    for bit in LINE_SHIFT..top {
        let mut address = 1 << bit;
        let mut cell = apply(masks, address);
        for &(known_cell, known_address) in &basis {
            if cell ^ known_cell < cell {
                cell ^= known_cell;
                address ^= known_address;
            }
        }
        if cell == 0 {
            let reason = if address.is_power_of_two() {
                format!("nothing depends on address bit {bit}")
            } else {
                let bits = (0..top).filter(|bit| address >> bit & 1 == 1);
                let bits: Vec<String> = bits.map(|bit| bit.to_string()).collect();
                format!("flipping bits {} together changes nothing", bits.join(" and "))
            };
            return Err(format!(
                "the map sends the addresses 0x0 and {address:#x} to one cell: {reason}; add bit \
                 {bit} to the column or the row"
            ));
        }
        basis.push((cell, address));
    }
    if masks.len() > available { Err(surplus()) } else { Ok(top) }
}

impl fmt::Debug for AddressMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AddressMap({} banks, up to {})", self.banks(), self.end())
    }
}
