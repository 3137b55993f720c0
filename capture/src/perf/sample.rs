//! A `PERF_RECORD_SAMPLE`, in the order that the kernel writes it.

use hmtt_protocol::event::MemoryLevel;
use hmtt_protocol::{LINE_SIZE, Op, PhysAddr, SpaceId, VirtAddr};

use super::fields::Fields;
use super::format::{Format, has};
use crate::details::RecordDetails;

/// The bits of `misc` that say who ran: the kernel or a program, of the host or of a guest.
const MODE: u16 = 0b111;
const KERNEL_MODES: [u16; 2] = [1, 4];
const USER_MODES: [u16; 2] = [2, 5];

const STORE: u64 = 1 << 2;
const LEVEL_SHIFT: u32 = 5;
const LEVEL_NUMBER_SHIFT: u32 = 33;
const MISS: u64 = 1 << 2;

/// The bits of `read_format`: words for all counters, words for each, and whether there are several.
const COUNTER_TIMES: u64 = 0b11;
const COUNTER_DETAILS: u64 = 0b1_0100;
const COUNTER_GROUP: u64 = 0b1000;
/// The bits of `branch_sample_type` that add a word to the stack, and to each branch.
const BRANCH_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;

pub(super) struct Sample {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: Option<u16>,
    /// 0 if the samples have none.
    pub ip: VirtAddr,
    pub in_kernel: Option<bool>,
    /// 0 if the hardware gave none.
    pub vaddr: VirtAddr,
    pub paddr: Option<PhysAddr>,
    pub op: Op,
    /// What perf calls the weight. 0 if the hardware gave none, as for most stores.
    pub latency: u64,
    pub period: Option<u64>,
    pub level: MemoryLevel,
}

impl Sample {
    pub fn parse(fields: Fields, misc: u16, format: &Format) -> Option<Self> {
        let mut parts = Parts { fields, format };
        parts.word(has::IDENTIFIER)?;
        let [ip, task, time, vaddr] =
            [has::IP, has::TID, has::TIME, has::ADDR].map(|f| parts.word(f));
        parts.word(has::ID)?;
        parts.word(has::STREAM_ID)?;
        let cpu = parts.word(has::CPU)? as u32;
        let period = parts.word(has::PERIOD)?;
        let period = if parts.has(has::PERIOD) { Some(period) } else { format.fixed_period };
        parts.skip_counters()?;
        parts.skip_stacks()?;
        let latency = parts.word(has::WEIGHT)? | parts.word(has::WEIGHT_STRUCT)? & 0xffff_ffff;
        let source = parts.word(has::DATA_SRC)?;
        parts.word(has::TRANSACTION)?;
        parts.skip_registers(has::REGS_INTR, format.interrupt_registers)?;
        let paddr = parts.word(has::PHYS_ADDR)?;
        Some(Self {
            time: time?,
            pid: task? as u32,
            tid: (task? >> 32) as u32,
            cpu: cpu.try_into().ok().filter(|_| parts.has(has::CPU)),
            ip: VirtAddr(ip?),
            in_kernel: in_kernel(misc & MODE),
            vaddr: VirtAddr(vaddr?),
            paddr: (1..1 << 52).contains(&paddr).then_some(PhysAddr(paddr)),
            op: if source & STORE == 0 { Op::Read } else { Op::Write },
            latency,
            period: period.filter(|&period| period > 0),
            level: level(source),
        })
    }

    pub fn details(&self, space: Option<SpaceId>) -> RecordDetails {
        RecordDetails {
            cpu: self.cpu,
            instruction: Some(self.ip).filter(|ip| ip.0 != 0),
            in_kernel: self.in_kernel,
            byte: Some((self.vaddr.0 % LINE_SIZE) as u8),
            latency: self.latency.try_into().ok().filter(|&latency| latency > 0),
            weight: self.period,
            level: Some(self.level).filter(|&level| level != MemoryLevel::Unknown),
            sampled_space: space.map(|space| space.0),
            sampled_thread: Some(self.tid),
            sampled_address: Some(self.vaddr),
            ..RecordDetails::default()
        }
    }
}

struct Parts<'a> {
    fields: Fields<'a>,
    format: &'a Format,
}

impl Parts<'_> {
    fn has(&self, field: u64) -> bool {
        self.format.sample & field != 0
    }

    /// 0 for a field that the samples do not have.
    fn word(&mut self, field: u64) -> Option<u64> {
        if self.has(field) { self.fields.word() } else { Some(0) }
    }

    fn skip_counters(&mut self) -> Option<()> {
        if !self.has(has::READ) {
            return Some(());
        }
        let words = |bits: u64| u64::from((self.format.counters & bits).count_ones());
        let count = if words(COUNTER_GROUP) > 0 { self.fields.word()? } else { 1 };
        self.fields.skip(words(COUNTER_TIMES), 8)?;
        self.fields.skip(count, 8 * (1 + words(COUNTER_DETAILS)))
    }

    fn skip_stacks(&mut self) -> Option<()> {
        let callers = self.word(has::CALLCHAIN)?;
        self.fields.skip(callers, 8)?;
        if self.has(has::RAW) {
            let size = self.fields.half()?;
            self.fields.skip(size.into(), 1)?;
        }
        if self.has(has::BRANCH_STACK) {
            let words = |bit: u64| u64::from(self.format.branches & bit != 0);
            let branches = self.fields.word()?;
            self.fields.skip(words(BRANCH_INDEX), 8)?;
            self.fields.skip(branches, 8 * (3 + words(BRANCH_COUNTERS)))?;
        }
        self.skip_registers(has::REGS_USER, self.format.user_registers)?;
        let stack = self.word(has::STACK_USER)?;
        self.fields.skip(stack, 1)?;
        self.fields.skip((stack > 0).into(), 8)
    }

    fn skip_registers(&mut self, field: u64, count: u32) -> Option<()> {
        let abi = self.word(field)?;
        self.fields.skip(if abi == 0 { 0 } else { count.into() }, 8)
    }
}

fn in_kernel(mode: u16) -> Option<bool> {
    let is_kernel = KERNEL_MODES.contains(&mode);
    (is_kernel || USER_MODES.contains(&mode)).then_some(is_kernel)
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
