//! Makes `perf.data` in its pipe form, from the kernel's `perf_event.h`.

use std::path::{Path, PathBuf};

pub const PHYS_ADDR: u64 = 1 << 19;
pub const CALLCHAIN: u64 = 1 << 5;
pub const ADDR: u64 = 1 << 3;
pub const CPU: u64 = 1 << 7;
pub const PERIOD: u64 = 1 << 8;
/// `IP`, `TID`, `TIME`, `ADDR`, `DATA_SRC` and `WEIGHT_STRUCT`.
pub const MEM: u64 = 0b1111 | 1 << 15 | 1 << 24;
/// Data sources: a load that hit the third level, a load from DRAM, and a store.
pub const L3_LOAD: u64 = 0x106_6810_0842;
pub const DRAM_LOAD: u64 = 0x11a_6810_1042;
pub const STORE: u64 = 0x144;

pub struct PerfFile {
    pub bytes: Vec<u8>,
    format: u64,
    time: u64,
}

/// A process and its child, with a loss and samples of each kind.
pub fn family(format: u64) -> PerfFile {
    let mut file = PerfFile::new(format, false);
    file.exec(10, "parent");
    file.mmap(10, 0x10_000, 0x8000, "//anon");
    file.mmap(10, 0x12_000, 0x1000, "/data/table");
    file.sample(1000, 10, [0x12_048, 0x77_048], L3_LOAD, 225);
    file.fork(10, 11);
    file.lost(4);
    file.sample(1500, 11, [0x13_080, 0x77_080], DRAM_LOAD, 400);
    file.sample(1600, 11, [0, 0], L3_LOAD, 1);
    file.sample(1700, 10, [0xffff_8880_0000_1000, 0x1000], STORE, 0);
    file
}

impl PerfFile {
    pub fn new(format: u64, is_monotonic: bool) -> Self {
        let mut file =
            Self { bytes: [*b"PERFILE2", 16_u64.to_le_bytes()].concat(), format, time: 0 };
        let (sample_id_all, use_clockid) = (1 << 18, u64::from(is_monotonic) << 25);
        let mut attributes = [0; 12];
        attributes[..6].copy_from_slice(&[
            4 | 96 << 32,
            0x1cd,
            1000,
            format,
            0,
            sample_id_all | use_clockid,
        ]);
        attributes[11] = 1 << 32;
        file.record(64, 0, &attributes);
        file
    }

    fn record(&mut self, kind: u64, misc: u64, words: &[u64]) {
        let header = kind | misc << 32 | (8 + 8 * words.len() as u64) << 48;
        self.bytes.extend([header].iter().chain(words).flat_map(|word| word.to_le_bytes()));
    }

    fn side_record(&mut self, kind: u64, misc: u64, words: &[u64], text: Option<&str>) {
        let mut text = text.map_or(Vec::new(), |text| [text.as_bytes(), &[0]].concat());
        text.resize(text.len().next_multiple_of(8), 0);
        let text = text.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes));
        self.time += 1;
        let cpu = (self.format & CPU != 0).then_some(0);
        let words: Vec<u64> =
            words.iter().copied().chain(text).chain([0, self.time]).chain(cpu).collect();
        self.record(kind, misc, &words);
    }

    pub fn exec(&mut self, pid: u64, name: &str) {
        self.side_record(3, 1 << 13, &[pid | pid << 32], Some(name));
    }

    pub fn fork(&mut self, parent: u64, child: u64) {
        let ids = child | parent << 32;
        self.side_record(7, 0, &[ids, ids, self.time], None);
    }

    pub fn mmap(&mut self, pid: u64, start: u64, size: u64, name: &str) {
        self.side_record(10, 2, &[pid | pid << 32, start, size, 0, 0, 0, 0, 3], Some(name));
    }

    /// As `--buildid-mmap` has it.
    pub fn mmap_with_build_id(&mut self, pid: u64, start: u64, id: [u8; 4], name: &str) {
        let id = 4 | u64::from(u32::from_le_bytes(id)) << 32;
        let words = [pid | pid << 32, start, 0x1000, 0, id, 0, 0, 3];
        self.side_record(10, 2 | 1 << 14, &words, Some(name));
    }

    pub fn lost(&mut self, count: u64) {
        self.side_record(2, 0, &[0, count], None);
    }

    /// The total that perf writes at its end.
    pub fn lost_in_all(&mut self, count: u64, is_filtered: bool) {
        self.side_record(13, u64::from(is_filtered) << 15, &[count], None);
    }

    /// What perf writes for hardware that traces into a buffer of its own.
    pub fn auxiliary_trace(&mut self, hardware: u64) {
        self.record(70, 0, &[hardware, 0, 0]);
        self.record(71, 0, &[16, 0, 0, 0, 0]);
        self.bytes.extend([0; 16]);
    }

    /// Its CPU is `pid` modulo 4, and its period `time` plus 7. The kernel runs for its own addresses.
    pub fn sample(
        &mut self,
        time: u64,
        pid: u64,
        [vaddr, paddr]: [u64; 2],
        source: u64,
        weight: u64,
    ) {
        self.time = time;
        let mut words = vec![0x40_1000, pid | pid << 32, time];
        words.extend((self.format & ADDR != 0).then_some(vaddr));
        words.extend((self.format & CPU != 0).then_some(pid % 4));
        words.extend((self.format & PERIOD != 0).then_some(time + 7));
        words.extend([2, 0x40_1000, 0x40_2000].iter().filter(|_| self.format & CALLCHAIN != 0));
        words.extend([weight | 77 << 32, source]);
        words.extend((self.format & PHYS_ADDR != 0).then_some(paddr));
        self.record(9, if vaddr >> 63 == 1 { 1 } else { 2 }, &words);
    }

    /// The same as a file with sections: one event without ids, the records, and no features.
    pub fn with_sections(&self) -> Vec<u8> {
        let (attributes, records) = self.bytes[24..].split_at(96);
        let sections = [104, 112, 104, 112, 216, records.len() as u64, 0, 0, 0, 0, 0, 0];
        [b"PERFILE2", sections.map(u64::to_le_bytes).as_flattened(), attributes, &[0; 16], records]
            .concat()
    }

    /// The same with its records in one zstd stream, which is cut into pieces of `size` bytes.
    pub fn compressed(&self, size: usize) -> Vec<u8> {
        let (header, records) = self.bytes.split_at(120);
        let mut bytes = header.to_vec();
        for piece in zstd::encode_all(records, 1).unwrap().chunks(size) {
            bytes.extend((81 | (8 + piece.len() as u64) << 48).to_le_bytes().iter().chain(piece));
        }
        bytes
    }

    pub fn save(&self, folder: &Path) -> PathBuf {
        std::fs::write(folder.join("perf.data"), &self.bytes).unwrap();
        folder.join("perf.data")
    }
}
