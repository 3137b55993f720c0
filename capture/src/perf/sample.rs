//! A `PERF_RECORD_SAMPLE`, in the order that the kernel writes it.
//!
//! The parser that frames the records skips weights and data sources, and misplaces the physical
//! address after `WEIGHT_STRUCT`.

use hmtt_protocol::event::MemoryLevel;
use hmtt_protocol::{Op, PhysAddr, VirtAddr};
use linux_perf_data::linux_perf_event_reader::{
    RawEventRecord, RecordParseInfo, SampleFormat as Has,
};

const STORE: u64 = 1 << 2;
const LEVEL_SHIFT: u32 = 5;
const LEVEL_NUMBER_SHIFT: u32 = 33;
const MISS: u64 = 1 << 2;
/// Their sizes depend on flags that the framing parser drops, so what follows them is out of reach.
pub(super) const UNREADABLE: Has = Has::READ.union(Has::BRANCH_STACK);

pub(super) struct Sample {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub ip: VirtAddr,
    /// 0 if the hardware gave none.
    pub vaddr: VirtAddr,
    pub paddr: Option<PhysAddr>,
    pub op: Op,
    pub weight: u64,
    pub level: MemoryLevel,
}

impl Sample {
    pub fn parse(record: &RawEventRecord) -> Option<Self> {
        let bytes = record.data.as_slice();
        let mut fields = Fields { rest: &bytes, info: &record.parse_info };
        fields.word(Has::IDENTIFIER)?;
        let [ip, task, time, vaddr] =
            [Has::IP, Has::TID, Has::TIME, Has::ADDR].map(|f| fields.word(f));
        for field in [Has::ID, Has::STREAM_ID, Has::CPU, Has::PERIOD] {
            fields.word(field)?;
        }
        fields.skip_variable_parts()?;
        let weight = fields.word(Has::WEIGHT)? | fields.word(Has::WEIGHT_STRUCT)? & 0xffff_ffff;
        let source = fields.word(Has::DATA_SRC)?;
        fields.word(Has::TRANSACTION)?;
        fields.skip_registers(Has::REGS_INTR, fields.info.intr_regs_count)?;
        let paddr = fields.word(Has::PHYS_ADDR)?;
        Some(Self {
            time: time?,
            pid: task? as u32,
            tid: (task? >> 32) as u32,
            ip: VirtAddr(ip?),
            vaddr: VirtAddr(vaddr?),
            paddr: (1..1 << 52).contains(&paddr).then_some(PhysAddr(paddr)),
            op: if source & STORE == 0 { Op::Read } else { Op::Write },
            weight,
            level: level(source),
        })
    }
}

struct Fields<'a> {
    rest: &'a [u8],
    info: &'a RecordParseInfo,
}

impl Fields<'_> {
    /// 0 for a field that the samples do not have.
    fn word(&mut self, field: Has) -> Option<u64> {
        if self.info.sample_format.contains(field) {
            self.take().map(u64::from_le_bytes)
        } else {
            Some(0)
        }
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.split_off(..N)?.try_into().ok()
    }

    fn skip(&mut self, count: u64, size: u64) -> Option<()> {
        self.rest.split_off(..count.checked_mul(size)? as usize).map(drop)
    }

    fn skip_variable_parts(&mut self) -> Option<()> {
        let callers = self.word(Has::CALLCHAIN)?;
        self.skip(callers, 8)?;
        if self.info.sample_format.contains(Has::RAW) {
            let size = u32::from_le_bytes(self.take()?);
            self.skip(size.into(), 1)?;
        }
        self.skip_registers(Has::REGS_USER, self.info.user_regs_count)?;
        let stack = self.word(Has::STACK_USER)?;
        self.skip(stack, 1)?;
        self.skip((stack > 0).into(), 8)
    }

    fn skip_registers(&mut self, field: Has, count: u8) -> Option<()> {
        let abi = self.word(field)?;
        self.skip(if abi == 0 { 0 } else { count.into() }, 8)
    }
}

/// Newer kernels number the level, and older ones set a bit for it.
fn level(source: u64) -> MemoryLevel {
    let bits = source >> LEVEL_SHIFT & 0x3fff;
    match (source >> LEVEL_NUMBER_SHIFT & 0xf, (bits >> 3).trailing_zeros()) {
        // A miss names the level that did not have the line. Remote memory is marked as both.
        (0x9 | 0xd | 0xe, _) | (_, 4..=6) => MemoryLevel::Memory,
        _ if bits & MISS != 0 => MemoryLevel::Unknown,
        (1, _) | (_, 0) => MemoryLevel::L1,
        (0xc, _) | (_, 1) => MemoryLevel::FillBuffer,
        (2, _) | (_, 2) => MemoryLevel::L2,
        (3, _) | (_, 3) => MemoryLevel::L3,
        (4 | 0xb, _) | (_, 7 | 8) => MemoryLevel::OtherCache,
        _ => MemoryLevel::Unknown,
    }
}
