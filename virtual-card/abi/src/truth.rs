//! What really caused each bus record, and whose memory it went to.

use hmtt_protocol::{LINE_SHIFT, VirtAddr};

/// In a capture: pairs of little-endian words, compressed with zstd. Each is [`Truth::to_words`] of the
/// next bus record, or a piece of the [legend](crate::Definition).
pub const TRUTH_FILE: &str = "truth.zst";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    #[default]
    Unseen,
    /// A program's instruction, or a prefetch that one has set off.
    Program,
    Kernel,
    PageWalk,
    Device,
}

/// The numbers are those of the legend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Memory {
    #[default]
    Unseen,
    Kernel,
    /// It was reached by an address of the kernel's. Whose it is may show only later, as when a page is
    /// cleared, so this is the number of the frame's present use.
    Frame(u32),
    Page {
        process: u32,
        line: VirtAddr,
        object: HeapObject,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapObject {
    Unseen,
    None,
    AtTheByte(u32),
    FillsTheLine(u32),
    /// Of a prefetch, which has no byte: the number of the line's objects.
    InTheLine(u32),
}

/// Of one bus record; for a write, of the line's last store. Only the scorer reads it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Truth {
    pub cause: Cause,
    /// `None` also in the middle of a switch.
    pub thread: Option<u32>,
    pub memory: Memory,
}

impl Truth {
    /// Tells its words from those of captures that have no legend, whose lowest byte is below 4.
    const HAS_LEGEND: u64 = 1 << 7;
    const THREADS: u64 = 1 << 24;
    const PROCESS_SHIFT: u32 = 41;
    pub const MOST_THREADS: usize = Self::THREADS as usize - 1;
    pub const MOST_PROCESSES: usize = 1 << (u64::BITS - Self::PROCESS_SHIFT);

    pub fn to_words(self) -> [u64; 2] {
        let (kind, number, place) = match self.memory {
            Memory::Unseen => (0, 0, 0),
            Memory::Kernel => (1, 0, 0),
            Memory::Frame(number) => (2, number, 0),
            Memory::Page { process, line, object } => {
                let place = u64::from(process) << Self::PROCESS_SHIFT | line.0 >> LINE_SHIFT;
                match object {
                    HeapObject::Unseen => (3, 0, place),
                    HeapObject::None => (4, 0, place),
                    HeapObject::AtTheByte(number) => (5, number, place),
                    HeapObject::FillsTheLine(number) => (6, number, place),
                    HeapObject::InTheLine(number) => (7, number, place),
                }
            }
        };
        let thread = self.thread.map_or(0, |number| u64::from(number) + 1);
        let head = Self::HAS_LEGEND | kind << 3 | self.cause as u64;
        [head | thread << 8 | u64::from(number) << 32, place]
    }

    /// `None` for the words of a capture that has no legend.
    pub fn from_words([head, place]: [u64; 2]) -> Option<Self> {
        let number = (head >> 32) as u32;
        let page = |object| Memory::Page {
            process: (place >> Self::PROCESS_SHIFT) as u32,
            line: VirtAddr((place % (1 << Self::PROCESS_SHIFT)) << LINE_SHIFT),
            object,
        };
        let memory = match (head >> 3) % 8 {
            1 => Memory::Kernel,
            2 => Memory::Frame(number),
            3 => page(HeapObject::Unseen),
            4 => page(HeapObject::None),
            5 => page(HeapObject::AtTheByte(number)),
            6 => page(HeapObject::FillsTheLine(number)),
            7 => page(HeapObject::InTheLine(number)),
            _ => Memory::Unseen,
        };
        let cause = match head % 8 {
            1 => Cause::Program,
            2 => Cause::Kernel,
            3 => Cause::PageWalk,
            4 => Cause::Device,
            _ => Cause::Unseen,
        };
        let thread = (((head >> 8) % Self::THREADS) as u32).checked_sub(1);
        (head & Self::HAS_LEGEND != 0).then_some(Self { cause, thread, memory })
    }

    /// Of a prefetch of the other line of an aligned pair.
    pub fn of_neighbour(mut self) -> Self {
        if let Memory::Page { line, object, .. } = &mut self.memory {
            line.0 ^= 1 << LINE_SHIFT;
            *object = HeapObject::Unseen;
        }
        self
    }
}
