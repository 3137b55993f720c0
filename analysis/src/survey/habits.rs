//! How one line of code reads one site's data.

use hmtt_annotate::{Catalogue, Crossing, Group, MappingId, SiteId, TermId};
use hmtt_protocol::LINE_SHIFT;

use crate::strides::{Neighbourhoods, Strides};
use crate::tally::{Distinct, Merge};

/// Most uses have only a few reads, which take less room than their tallies would.
const FEW_READS: usize = 128;
/// For a standard error of 1.6%.
const REGISTERS: usize = 1 << 12;

/// A row by site, of whichever process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Data {
    Site(SiteId),
    Mapping(MappingId),
}

impl Data {
    /// `None` unless it is a traced program's own.
    pub fn of(site: Group, catalogue: &Catalogue) -> Option<Self> {
        catalogue.group_process(site).filter(|id| !catalogue.process(*id).tracer)?;
        match site {
            Group::Site(_, site) => Some(Self::Site(site)),
            Group::Mapping(mapping) => Some(Self::Mapping(catalogue.mapping(mapping).first)),
            _ => None,
        }
    }

    pub fn name(self, catalogue: &Catalogue) -> String {
        match self {
            Self::Site(site) => catalogue.site_name(site),
            Self::Mapping(mapping) => catalogue.mapping(mapping).name.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Use {
    pub data: Data,
    /// `None` if the capture does not tell.
    pub line: Option<TermId>,
}

impl Use {
    /// Of a lane with these rows by site and by line.
    pub fn of(lane: &Crossing, [site, line]: [Group; 2], catalogue: &Catalogue) -> Option<Self> {
        let line = if let Group::Term { term, .. } = line { Some(term) } else { None };
        Some(Self { data: Data::of(site, catalogue).filter(|_| lane.is_programs)?, line })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Read {
    /// Of the first byte that was touched, or else of the line.
    pub vaddr: u64,
    /// Tells apart the objects that have had one address.
    pub object: u64,
    pub is_set_conflict: bool,
    pub is_crowded: bool,
    pub reopens_row: bool,
}

#[derive(Clone, Default)]
struct Tallies {
    strides: Strides,
    lines: Distinct<REGISTERS>,
    words: Distinct<REGISTERS>,
}

impl Tallies {
    #[inline(always)]
    fn add(&mut self, (vaddr, object): (u64, u64)) {
        let word = (vaddr >> 2) ^ object.wrapping_mul(0x9e37_79b9_7f4a_7c15) << LINE_SHIFT;
        self.words.add(word);
        self.lines.add(word >> (LINE_SHIFT - 2));
    }
}

#[derive(Default)]
pub(crate) struct Habit {
    pub reads: u64,
    pub set_conflicts: u64,
    pub crowded: u64,
    pub reopened_rows: u64,
    /// The reads of another object than the read before.
    pub changes_of_object: u64,
    last_object: u64,
    first_reads: Vec<(u64, u64)>,
    tallies: Option<Box<Tallies>>,
}

impl Habit {
    #[inline(always)]
    pub(super) fn see(&mut self, read: Read, nearby: (&mut Neighbourhoods, u32)) {
        self.reads += 1;
        self.set_conflicts += u64::from(read.is_set_conflict);
        self.crowded += u64::from(read.is_crowded);
        self.reopened_rows += u64::from(read.reopens_row);
        self.changes_of_object +=
            u64::from(std::mem::replace(&mut self.last_object, read.object) != read.object);
        match &mut self.tallies {
            Some(tallies) => {
                tallies.add((read.vaddr, read.object));
                tallies.strides.see(read.vaddr >> LINE_SHIFT, nearby, true);
            }
            None => self.keep((read.vaddr, read.object)),
        }
    }

    #[inline(never)]
    fn keep(&mut self, read: (u64, u64)) {
        self.first_reads.push(read);
        if self.first_reads.len() > FEW_READS {
            self.begin_tallies();
        }
    }

    fn begin_tallies(&mut self) -> &mut Tallies {
        let tallies = self.tallies.get_or_insert_default();
        std::mem::take(&mut self.first_reads).into_iter().for_each(|read| tallies.add(read));
        tallies
    }

    /// In bytes, if most reads keep one.
    pub fn stride(&self) -> Option<u64> {
        Some(self.tallies.as_ref()?.strides.usual_bytes()?.unsigned_abs())
    }

    /// How often each line was read, and at how many places in it those reads began. Both are estimates.
    pub fn fetches_and_places(&self) -> Option<(f64, f64)> {
        let Tallies { lines, words, .. } = &**self.tallies.as_ref()?;
        let lines = lines.estimate().max(1) as f64;
        Some((self.reads as f64 / lines, words.estimate() as f64 / lines))
    }
}

impl Merge for Habit {
    fn merge(&mut self, other: &Self) {
        self.reads += other.reads;
        self.set_conflicts += other.set_conflicts;
        self.crowded += other.crowded;
        self.reopened_rows += other.reopened_rows;
        self.changes_of_object += other.changes_of_object;
        self.first_reads.extend(&other.first_reads);
        if let Some(more) = &other.tallies {
            let own = self.begin_tallies();
            own.strides.merge(&more.strides);
            own.lines.merge(&more.lines);
            own.words.merge(&more.words);
        } else if self.tallies.is_some() {
            self.begin_tallies();
        }
    }
}
