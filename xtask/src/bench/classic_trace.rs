//! Writes a large classic trace: 3 processes and 262,144 live pages, read and written in runs of
//! 1 to 32 lines at random pages, with a frame changing owner about every thousand accesses.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

const PAGES: usize = 1 << 18;
const FIRST_PID: u32 = 4100;
/// The frames lie above the PCI hole, which a card's addresses leave out.
const FIRST_FRAME: u64 = 4 << 18;
const HOLE: u64 = 2 << 30;
const KERNEL_TAGS: u64 = 0x6_4c00_0000;
/// The magic byte of a `.kt` record, and the number of its tag.
const SET: (u8, u64) = (0xec, 0);
const CLEARED: (u8, u64) = (0xfc, 1);
const DUMP_TAG: u64 = 2;
const END_TAG: u64 = 3;

#[derive(Clone, Copy)]
struct Page {
    process: usize,
    number: u64,
    frame: u64,
}

struct Files {
    trace: BufWriter<File>,
    log: BufWriter<File>,
    records: u64,
    tags: u64,
}

impl Files {
    fn record(&mut self, paddr: u64, is_read: bool, cycles: u64) -> io::Result<()> {
        let word =
            (paddr - HOLE) >> 6 | u64::from(is_read) << 31 | cycles << 32 | self.records << 40;
        self.records += 1;
        self.trace.write_all(&word.to_le_bytes()[..6])
    }

    fn tag(&mut self, tag: u64) -> io::Result<()> {
        self.tags += 1;
        self.record(KERNEL_TAGS + (((self.tags - 1) % 64) << 20) + (tag << 12), true, 1)
    }

    fn entry(&mut self, magic: u8, page: Page) -> io::Result<()> {
        self.log.write_all(&[magic])?;
        self.log.write_all(&(FIRST_PID + page.process as u32).to_le_bytes())?;
        self.log.write_all(&(page.number << 24 | page.frame).to_le_bytes())
    }

    fn change(&mut self, (magic, tag): (u8, u64), page: Page) -> io::Result<()> {
        self.entry(magic, page)?;
        self.tag(tag)
    }
}

/// Writes `trace` and the `.kt` beside it. Returns each pid with its number of accesses.
pub(super) fn write(trace: &Path, accesses: u64) -> io::Result<[(u32, u64); 3]> {
    let create =
        |path: &Path| File::create(path).map(|file| BufWriter::with_capacity(1 << 20, file));
    let (log, trace) = (create(&trace.with_extension("kt"))?, create(trace)?);
    let mut files = Files { trace, log, records: 0, tags: 0 };
    let mut random = fastrand::Rng::with_seed(1);
    let mut frames: Vec<u64> = (FIRST_FRAME..FIRST_FRAME + 12 * PAGES as u64).collect();
    random.shuffle(&mut frames);
    let mut numbers = 0x7_f000_0000..;
    let page = |(frame, number)| Page { process: number as usize % 3, number, frame };
    let mut pages: Vec<Page> = frames.into_iter().take(PAGES).zip(&mut numbers).map(page).collect();

    files.log.write_all(&[[b'@'; 16], [b'#'; 16]].concat())?;
    pages.iter().try_for_each(|&page| files.entry(SET.0, page))?;
    files.log.write_all(&[b'&'; 16])?;
    files.tag(DUMP_TAG)?;
    let (mut counts, mut left) = ([0, 1, 2].map(|process| (FIRST_PID + process, 0)), accesses);
    while left > 0 {
        let (page, length) = (&mut pages[random.usize(..PAGES)], random.u64(1..=32).min(left));
        if random.u32(..60) == 0 {
            files.change(CLEARED, *page)?;
            (page.process, page.number) = ((page.process + 1) % 3, numbers.next().unwrap_or(0));
            files.change(SET, *page)?;
        }
        let first = random.u64(..=64 - length);
        for line in first..first + length {
            let bits = random.u64(..);
            files.record(page.frame << 12 | line << 6, bits & 3 != 0, 1 + (bits >> 59))?;
        }
        counts[page.process].1 += length;
        left -= length;
    }
    files.tag(END_TAG)?;
    files.log.write_all(&[b'$'; 16])?;
    files.log.flush()?;
    files.trace.flush()?;
    Ok(counts)
}
