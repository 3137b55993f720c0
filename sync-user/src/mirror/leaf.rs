//! The copy of one table of the last level.

use hmtt_hook_abi::entry::{self, PRESENT};
use hmtt_protocol::PAGE_SIZE;
use hmtt_protocol::event::Origin;

use super::change::{Change, Run};

pub const PER_TABLE: usize = entry::PER_TABLE as usize;
/// So many entries are compared at once, as most of a table is unchanged.
const GROUP: usize = 16;

pub struct Leaf {
    pub paddr: u64,
    /// Each page's address with [`PRESENT`], or 0: an entry as it usually is, less its rights.
    pages: [u64; PER_TABLE],
}

/// Entries as they have been read.
pub struct Seen<'a> {
    /// What the first one translates.
    pub vaddr: u64,
    pub entries: &'a [u64],
    /// The bits of an entry that are its address.
    pub addresses: u64,
    /// An empty entry means nothing.
    pub only_adds: bool,
}

impl Leaf {
    pub fn empty(paddr: u64) -> Box<Self> {
        Box::new(Self { paddr, pages: [0; PER_TABLE] })
    }

    /// Takes the pages of the huge one at `paddr`.
    pub fn fill(&mut self, paddr: u64) {
        self.pages = std::array::from_fn(|index| (paddr + index as u64 * PAGE_SIZE) | PRESENT);
    }

    /// Brings the copy in line: first what went, then what came. `origin` judges a new entry.
    #[inline]
    pub fn update(
        &mut self,
        seen: Seen,
        origin: impl Fn(u64) -> Origin,
        emit: &mut impl FnMut(Change),
    ) {
        let Seen { vaddr, entries, addresses, only_adds } = seen;
        let pages = &mut self.pages[entry::index(vaddr, 1) as usize..][..entries.len()];
        let now = |value| entry::page(value, 1, addresses).map(|paddr| paddr | PRESENT);
        let (mut gone, mut has_news) = (Runs(None), false);
        for_differences(pages, vaddr, entries, addresses, |vaddr, page, value| {
            let now = now(value).unwrap_or(if only_adds { *page } else { 0 });
            has_news |= now != 0;
            if *page != 0 && *page != now {
                let paddr = std::mem::take(page) & !PRESENT;
                gone.add(vaddr, paddr, ())
                    .into_iter()
                    .for_each(|(run, ())| emit(Change::Unmap(run)));
            }
        });
        gone.0.into_iter().for_each(|(run, ())| emit(Change::Unmap(run)));
        if !has_news {
            return;
        }

        let mut map = |(run, origin)| emit(Change::Map { run, huge: false, origin });
        let mut come = Runs(None);
        for_differences(pages, vaddr, entries, addresses, |vaddr, page, value| {
            if let Some(now) = now(value).filter(|_| *page == 0) {
                *page = now;
                come.add(vaddr, now & !PRESENT, origin(value)).into_iter().for_each(&mut map);
            }
        });
        come.0.into_iter().for_each(map);
    }

    pub fn clear(&mut self, vaddr: u64, emit: &mut impl FnMut(Change)) {
        let seen = Seen { vaddr, entries: &[0; PER_TABLE], addresses: 0, only_adds: false };
        self.update(seen, |_| Origin::Existing, emit);
    }

    /// The usual case of one entry: a page where there was none. Returns the page if that is so.
    #[inline]
    pub fn add(&mut self, vaddr: u64, value: u64, addresses: u64) -> Option<Run> {
        let page = &mut self.pages[entry::index(vaddr, 1) as usize];
        (*page == 0 && value & PRESENT != 0).then(|| {
            *page = value & (addresses | PRESENT);
            Run { vaddr, paddr: value & addresses, size: PAGE_SIZE }
        })
    }
}

/// Calls `visit` with the address, copy and entry of each page whose two may differ.
#[inline]
fn for_differences(
    pages: &mut [u64],
    vaddr: u64,
    entries: &[u64],
    addresses: u64,
    mut visit: impl FnMut(u64, &mut u64, u64),
) {
    let difference = |page: u64, value: u64| page ^ (value & (addresses | PRESENT));
    for (group, (pages, entries)) in pages.chunks_mut(GROUP).zip(entries.chunks(GROUP)).enumerate()
    {
        if let (Ok(pages), Ok(entries)) =
            (<&[_; GROUP]>::try_from(&*pages), <&[_; GROUP]>::try_from(entries))
            && pages
                .iter()
                .zip(entries)
                .fold(0, |all, (page, value)| all | difference(*page, *value))
                == 0
        {
            continue;
        }
        for (index, (page, &value)) in pages.iter_mut().zip(entries).enumerate() {
            if difference(*page, value) != 0 {
                visit(vaddr + (group * GROUP + index) as u64 * PAGE_SIZE, page, value);
            }
        }
    }
}

/// Joins pages into runs that are contiguous in both addresses and alike in `K`.
struct Runs<K>(Option<(Run, K)>);

impl<K: Copy + PartialEq> Runs<K> {
    /// Returns the run that this page does not continue.
    #[inline]
    fn add(&mut self, vaddr: u64, paddr: u64, kind: K) -> Option<(Run, K)> {
        if let Some((run, run_kind)) = &mut self.0
            && (run.vaddr + run.size, run.paddr + run.size) == (vaddr, paddr)
            && *run_kind == kind
        {
            run.size += PAGE_SIZE;
            return None;
        }
        self.0.replace((Run { vaddr, paddr, size: PAGE_SIZE }, kind))
    }
}
