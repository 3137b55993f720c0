//! The page's counts: by its rows, and by step of time. Each is a set of columns.

use std::collections::BTreeMap;
use std::ops::Range;

use hmtt_analysis::survey::{BINS, Sums, Survey, TimedSums};
use hmtt_protocol::{LINE_SHIFT, Op};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::rows::{COLUMNS, Numbers, Rows};

type Columns = BTreeMap<&'static str, Vec<u64>>;

/// The page's own lanes: the rows that go together, in order.
#[derive(Serialize)]
pub struct Lanes {
    #[serde(flatten)]
    columns: BTreeMap<&'static str, Vec<u16>>,
    /// By the survey's lanes.
    #[serde(skip)]
    places: Vec<u32>,
}

impl Lanes {
    /// They tell apart only these of the [`COLUMNS`].
    pub fn of(rows: &Rows, columns: &[usize]) -> Self {
        let narrow = |all: &Numbers| -> Numbers {
            std::array::from_fn(|it| if columns.contains(&it) { all[it] } else { 0 })
        };
        let mut list = Vec::from_iter(rows.numbers.iter().map(narrow));
        list.sort_unstable();
        list.dedup();
        let known = FxHashMap::from_iter(list.iter().copied().zip(0..));
        Self {
            columns: columns
                .iter()
                .map(|&it| (COLUMNS[it], list.iter().map(|lane| lane[it]).collect()))
                .collect(),
            places: rows.numbers.iter().map(|lane| known[&narrow(lane)]).collect(),
        }
    }
}

#[derive(Serialize)]
pub struct Cube {
    pub lanes: Lanes,
    /// In the order of their bins.
    cells: Columns,
    /// A cell has so many bins.
    pub joined: u16,
}

impl Cube {
    /// Joins neighbouring bins until at most `most` cells are left.
    pub fn of(survey: &Survey, lanes: Lanes, most: usize) -> Self {
        let own = |cell: &TimedSums| TimedSums { lane: lanes.places[cell.lane as usize], ..*cell };
        let (mut cells, mut joined) =
            (Vec::from_iter(survey.cells.iter().map(own)), survey.bins.joined);
        TimedSums::join(&mut cells, joined);
        while cells.len() > most && joined < BINS {
            joined *= 2;
            TimedSums::join(&mut cells, joined);
        }
        let column = |value: fn(&TimedSums) -> u64| Vec::from_iter(cells.iter().map(value));
        let mut columns = Columns::from([
            ("bin", column(|it| it.bin.into())),
            ("lane", column(|it| it.lane.into())),
            ("reads", column(|it| it.sums.reads)),
            ("writes", column(|it| it.sums.writes)),
        ]);
        let has = |value: fn(&Sums) -> u64| cells.iter().any(|cell| value(&cell.sums) > 0);
        if has(|it| it.stall_ns) {
            columns.insert("stall_ns", column(|it| it.sums.stall_ns));
        }
        if has(|it| it.judged) {
            columns.extend([
                ("judged", column(|it| it.sums.judged)),
                ("used_bytes", column(|it| it.sums.used_bytes)),
            ]);
        }
        Self { lanes, cells: columns, joined }
    }
}

/// From the first bin with an access to the last.
pub fn busy_bins(survey: &Survey) -> Range<u16> {
    let (joined, bins) = (survey.bins.joined, || survey.cells.iter().map(|cell| cell.bin));
    let first_of = |bin: u16| bin - bin % joined;
    bins()
        .min()
        .zip(bins().max())
        .map_or(0..BINS, |(first, last)| first_of(first)..first_of(last) + joined)
}

/// For the heat map. Addresses travel as numbers of lines.
#[derive(Serialize)]
pub struct Samples {
    /// How many accesses each stands for.
    weight: f64,
    time_step: Vec<i64>,
    physical: Vec<u64>,
    r#virtual: Vec<Option<u64>>,
    write: Vec<u8>,
    lane: Vec<u32>,
}

impl Samples {
    /// Each step of `coarsening` halves their number.
    pub fn of(survey: &Survey, lanes: &Lanes, coarsening: u32) -> Self {
        let chance = survey.samples.chance >> coarsening;
        let all = || survey.samples.list.iter().filter(|sample| sample.lot < chance);
        let steps = all().scan(0, |before, sample| {
            let time = survey.trace.nanos(sample.record.cycle) as i64;
            Some(time - std::mem::replace(before, time))
        });
        Self {
            weight: u64::MAX as f64 / chance as f64,
            time_step: steps.collect(),
            physical: all().map(|it| it.record.address().0 >> LINE_SHIFT).collect(),
            r#virtual: all().map(|it| it.vaddr.map(|vaddr| vaddr.0 >> LINE_SHIFT)).collect(),
            write: all().map(|it| (it.record.op() == Op::Write).into()).collect(),
            lane: all().map(|it| lanes.places[it.lane as usize]).collect(),
        }
    }
}
