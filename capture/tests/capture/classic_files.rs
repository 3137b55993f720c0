//! Makes classic files byte by byte, with none of the crate's code, and knows the right answers.

use std::fs;
use std::path::{Path, PathBuf};

use hmtt_protocol::{BusRecord, Cycles, Op, PhysAddr};

/// A process id and a virtual address.
pub type Owner = Option<(u32, u64)>;

pub const DDR3_TAGS: u64 = 0x6_4c00_0000;
pub const DDR4_TAGS: u64 = 0xb_4c00_0000;
const FRAMES: usize = 24;

#[derive(Clone, Copy, PartialEq)]
pub enum Variant {
    A,
    B,
}

#[derive(Clone, Copy)]
pub struct Record {
    bytes: [u8; 6],
    pub access: Option<(BusRecord, Owner)>,
    pub is_tag: bool,
}

pub struct Files {
    variant: Variant,
    kernel_tags: u64,
    cycle: u64,
    tags: u64,
    pub trace: Vec<Record>,
    pub dump: Vec<u8>,
    pub live: Vec<Vec<u8>>,
}

impl Files {
    pub fn new(variant: Variant, kernel_tags: u64) -> Self {
        let (trace, dump, live) = Default::default();
        Self { variant, kernel_tags, cycle: 0, tags: 0, trace, dump, live }
    }

    /// A few frames on both sides of the PCI hole, which keep changing owner.
    pub fn random(variant: Variant, kernel_tags: u64, seed: u64, steps: usize) -> Self {
        let (mut files, mut random) =
            (Self::new(variant, kernel_tags), fastrand::Rng::with_seed(seed));
        let frame =
            |index: usize| 0x1000 + index as u64 * 0x2_0000 + if index > 3 { 0x8_0000 } else { 0 };
        let mut owners = [None; FRAMES];
        for (index, owner) in owners.iter_mut().enumerate().step_by(2) {
            *owner = Some((70, index as u64));
            files.dump.extend(entry(0xec, 70, index as u64, frame(index)));
        }
        files.tag(2);
        for step in 0..steps {
            let index = random.usize(..FRAMES);
            match (random.u8(..20), owners[index]) {
                (0..3, Some((pid, page))) => {
                    files.change([0xfc, 0x22, 0x33][step % 3], 1, pid, page, frame(index));
                    owners[index] = None;
                }
                (0..3, None) => {
                    let (pid, page) = (random.u32(70..74), 0x7_0000_0000 + step as u64);
                    files.change(0xec, 0, pid, page, frame(index));
                    owners[index] = Some((pid, page));
                }
                (3, _) => files.put(0, 0, false),
                (_, owner) => {
                    let offset = random.u64(..64) * 64;
                    let owner = owner.map(|(pid, page)| (pid, page * 4096 + offset));
                    files.access(frame(index) * 4096 + offset, random.u8(..), random.bool(), owner);
                }
            }
        }
        files.tag(3);
        files
    }

    pub fn put(&mut self, physical: u64, cycles: u8, is_read: bool) {
        let line = (physical - if physical >> 32 > 0 { 2 << 30 } else { 0 }) / 64;
        let [a, b, c, d] = (line as u32 | u32::from(is_read) << 31).to_le_bytes();
        self.cycle += if (line, cycles) == (0, 0) { 256 } else { cycles.into() };
        let bytes = [a, b, c, d, cycles, self.trace.len() as u8];
        self.trace.push(Record { bytes, access: None, is_tag: false });
    }

    pub fn access(&mut self, physical: u64, cycles: u8, is_read: bool, owner: Owner) {
        self.put(physical, cycles, is_read);
        let op = if is_read { Op::Read } else { Op::Write };
        let record = BusRecord::new(Cycles(self.cycle), PhysAddr(physical), op);
        self.trace.last_mut().unwrap().access = Some((record, owner));
    }

    pub fn tag(&mut self, kind: u64) {
        let address = self.kernel_tags + (self.tags % 64) * (1 << 20) + kind * 4096;
        self.put(address, 3, true);
        self.trace.last_mut().unwrap().is_tag = true;
        self.put(address + 2048, 3, true);
        self.tags += 1;
    }

    pub fn change(&mut self, magic: u8, kind: u64, pid: u32, page: u64, frame: u64) {
        let mut bytes = entry(magic, pid, page, frame);
        bytes.extend((self.variant == Variant::B).then_some((self.tags % 64) as u8));
        self.live.push(bytes);
        self.tag(kind);
    }

    /// The card numbers records as they arrive, so moving some leaves no jump in the numbers.
    pub fn number_records(&mut self) {
        for (number, record) in self.trace.iter_mut().enumerate() {
            record.bytes[5] = number as u8;
        }
    }

    pub fn trace_bytes(&self) -> Vec<u8> {
        self.trace.iter().flat_map(|record| record.bytes).collect()
    }

    pub fn log_bytes(&self) -> Vec<u8> {
        let marker = |byte| vec![byte; if self.variant == Variant::A { 16 } else { 13 }];
        [
            marker(b'@'),
            marker(b'#'),
            self.dump.clone(),
            marker(b'&'),
            self.live.concat(),
            marker(b'$'),
        ]
        .concat()
    }

    pub fn save(&self, folder: &Path) -> PathBuf {
        fs::write(folder.join("x.kt"), self.log_bytes()).unwrap();
        fs::write(folder.join("x.trace"), self.trace_bytes()).unwrap();
        folder.join("x.trace")
    }

    pub fn answers(&self) -> (Vec<BusRecord>, Vec<Owner>) {
        self.trace.iter().filter_map(|record| record.access).unzip()
    }
}

fn entry(magic: u8, pid: u32, page: u64, frame: u64) -> Vec<u8> {
    [&[magic][..], &pid.to_le_bytes(), &(page << 24 | frame).to_le_bytes()].concat()
}
