//! The rules on how a line of code reads its data.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::BTreeSet;

use hmtt_annotate::{Catalogue, Field};
use hmtt_protocol::LINE_SIZE;
use rustc_hash::FxHashMap;

use super::finding::{Finding, Pattern};
use super::scale::{FEWEST_ACCESSES, Scale};
use super::words::{self, about, count, share};
use crate::survey::{Habit, Sums, Survey, Use};

const LARGE_STRIDE: u64 = 2 * LINE_SIZE;
const MANY_FETCHES: f64 = 3.0;
/// With fewer places in a line, each fetch is for the same bytes.
const SEVERAL_PLACES: f64 = 1.5;
const LITTLE_USE: f64 = 0.4;
/// Of the memory's latency. Misses that overlap cost far less each.
const WHOLE_WAIT: f64 = 0.6;
/// Of the reads. The controller serves a row's requests together, so most still hit.
const OFTEN_REOPENED: f64 = 0.05;
const MOST_FIELDS: usize = 4;
const PADDING: &str =
    "Pad the arrays, so that each starts at another multiple of 64 bytes within a page.";

/// What one line of code does with one site's data.
struct Suspect<'a> {
    own: Use,
    line: Option<String>,
    sums: Sums,
    habit: &'a Habit,
    fetches: f64,
    places: f64,
    /// Those that have a twentieth of its accesses, the busiest first.
    fields: Vec<&'a Field>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Cause {
    Sets,
    /// Of the first cache.
    Crowding,
    Rows,
    Stride,
    Dependence,
    Layout,
}

pub(super) fn findings(survey: &Survey, scale: &Scale) -> Vec<Finding> {
    let (catalogue, mut cases) =
        (survey.trace.catalogue(), FxHashMap::<_, Vec<Suspect>>::default());
    for suspect in suspects(survey) {
        let Some(cause) = suspect.cause(scale, catalogue) else { continue };
        // Arrays that disturb each other may come from several sites.
        let case = match cause.pattern() {
            Pattern::Conflicts => (cause, None, suspect.own.line),
            _ => (cause, Some(suspect.own.data), None),
        };
        cases.entry(case).or_default().push(suspect);
    }
    let finding = |((cause, ..), mut all): ((Cause, _, _), Vec<Suspect>)| {
        all.sort_by_cached_key(|it| {
            (Reverse((it.sums.stall_ns, it.sums.reads)), it.line.clone(), it.own.data)
        });
        let accesses = all.iter().map(|it| it.sums.accesses()).sum();
        (accesses >= FEWEST_ACCESSES).then_some(())?;
        let stall_ns: u64 = all.iter().map(|it| it.sums.stall_ns).sum();
        // No stall shows a wait for the caches or the TLB, which a fix may end too.
        let active_ns = LazyCell::new(|| {
            stall_ns.max(survey.active_ns(|own| all.iter().any(|it| it.own == own)))
        });
        let lost_ns = if cause == Cause::Crowding { *active_ns } else { stall_ns };
        scale.is_notable(lost_ns, accesses).then_some(())?;
        let saved =
            all.iter().map(|it| (it.sums.accesses() as f64 * it.avoidable(cause)) as u64).sum();
        let finding =
            Finding::new(cause.pattern(), (all[0].own.data, catalogue), [*active_ns, saved], scale);
        Some(describe(Finding { lost_ns, ..finding }, cause, &all, (scale, catalogue)))
    };
    cases.into_iter().filter_map(finding).collect()
}

fn suspects<'a>(survey: &'a Survey) -> impl Iterator<Item = Suspect<'a>> {
    let catalogue = survey.trace.catalogue();
    let mut uses = FxHashMap::<Use, (Sums, FxHashMap<u32, u64>)>::default();
    for (lane, sums) in &survey.lanes {
        // An unrolled loop without debug information is many lines, which count together.
        let has_enough = |own: &Use| survey.habits[own].reads >= FEWEST_ACCESSES / 10;
        let Some(own) = survey.use_of(lane).filter(has_enough) else { continue };
        let (total, fields) = uses.entry(own).or_default();
        *total += *sums;
        lane.field.inspect(|field| *fields.entry(*field).or_default() += sums.accesses());
    }
    uses.into_iter().filter_map(move |(own, (sums, fields))| {
        let busy = fields.into_iter().filter(|(_, accesses)| accesses * 20 >= sums.accesses());
        let mut fields = Vec::from_iter(
            busy.map(|(field, accesses)| (Reverse(accesses), &survey.fields[field as usize])),
        );
        fields.sort_unstable();
        let (habit, fields) =
            (&survey.habits[&own], fields.into_iter().map(|(_, field)| field).collect());
        let ((fetches, places), line) =
            (habit.fetches_and_places()?, own.line.map(|it| catalogue.term_name(it)));
        Some(Suspect { own, line, sums, habit, fetches, places, fields })
    })
}

impl Cause {
    fn pattern(self) -> Pattern {
        match self {
            Self::Sets | Self::Crowding | Self::Rows => Pattern::Conflicts,
            Self::Stride => Pattern::LargeStride,
            Self::Dependence => Pattern::DependentMisses,
            Self::Layout => Pattern::LittleUse,
        }
    }
}

impl Suspect<'_> {
    fn cause(&self, scale: &Scale, catalogue: &Catalogue) -> Option<Cause> {
        let (habit, stride, used) = (self.habit, self.habit.stride(), self.sums.used());
        let is_most = |part: u64| 2 * part > habit.reads;
        let uses_little = used.is_some_and(|used| used < LITTLE_USE);
        // Then no other order of the loops would use more of a line.
        let wants_same_bytes = uses_little && self.places < SEVERAL_PLACES;
        let sweeps =
            stride >= Some(LARGE_STRIDE) && self.fetches >= MANY_FETCHES && !wants_same_bytes;
        let latency = scale.machine.as_ref().map_or(f64::INFINITY, |it| it.memory.latency_ns);
        // Small structures that are visited at random take a line each, however they are split.
        let has_cold_fields = self
            .hot_bytes(catalogue)
            .map(|(hot, size)| 2 * hot <= size && (stride.is_some() || size >= LINE_SIZE));
        match () {
            () if is_most(habit.set_conflicts) && (!sweeps || is_most(habit.changes_of_object)) => {
                Some(Cause::Sets)
            }
            () if self.wait_ns() >= WHOLE_WAIT * latency => Some(Cause::Dependence),
            () if sweeps => Some(Cause::Stride),
            () if scale.machine.is_some()
                && is_most(2 * habit.crowded)
                && used > Some(LITTLE_USE) =>
            {
                Some(Cause::Crowding)
            }
            () if uses_little
                && has_cold_fields.unwrap_or(stride.is_some() && wants_same_bytes) =>
            {
                Some(Cause::Layout)
            }
            () if stride == Some(LINE_SIZE)
                && habit.reopened_rows as f64 >= OFTEN_REOPENED * habit.reads as f64 =>
            {
                Some(Cause::Rows)
            }
            () => None,
        }
    }

    fn wait_ns(&self) -> f64 {
        self.sums.stall_ns as f64 / self.sums.reads.max(1) as f64
    }

    /// The bytes of the members that it reaches for, and of their structure.
    fn hot_bytes(&self, catalogue: &Catalogue) -> Option<(u64, u64)> {
        let first = self.fields.first()?;
        let (_, size, members) = catalogue.structure(first.structure);
        let hot = BTreeSet::from_iter(
            self.fields.iter().filter(|it| it.structure == first.structure).map(|it| it.member),
        );
        Some((hot.into_iter().map(|member| members[member].size.unwrap_or(size)).sum(), size))
    }

    /// The share of its accesses that the best fix does away with.
    fn avoidable(&self, cause: Cause) -> f64 {
        match cause {
            Cause::Sets | Cause::Stride => 1.0 - 1.0 / self.fetches.max(1.0),
            Cause::Layout => 1.0 - self.sums.used().unwrap_or(0.0) / self.fetches.max(1.0),
            Cause::Dependence => 1.0,
            Cause::Crowding | Cause::Rows => 0.0,
        }
    }
}

/// In the words of the first of `all`.
fn describe(
    finding: Finding,
    cause: Cause,
    all: &[Suspect],
    (scale, catalogue): (&Scale, &Catalogue),
) -> Finding {
    let Suspect { line, sums, habit, fetches, .. } = &all[0];
    let (code, data) =
        (line.as_deref().unwrap_or("The program"), words::data(finding.subject, catalogue));
    let mut fields: Vec<String> = Vec::new();
    for field in all.iter().flat_map(|it| &it.fields) {
        fields.extend((!fields.contains(&field.name)).then(|| field.name.clone()));
    }
    fields.truncate(MOST_FIELDS);
    let own_fields = &fields[..all[0].fields.len().min(fields.len())];
    let (reads, times) = (count(sums.reads), about(*fetches));
    let used =
        sums.used().map(|used| format!("{:.0} of the {LINE_SIZE} bytes", used * LINE_SIZE as f64));
    let (title, mut evidence, advice): (String, String, String) = match cause {
        Cause::Stride => (
            format!("{code} walks across {data}"),
            format!(
                "Its {reads} reads are {} bytes apart, and fetch each cache line {times} times{}.",
                count(habit.stride().unwrap_or(0)),
                used.map(|used| format!(", to use {used} each time")).unwrap_or_default()
            ),
            match 2 * habit.set_conflicts > habit.reads {
                true => "Swap or tile the loops. The rows also share cache sets, so pad each by 64 bytes.",
                false if sums.judged == 0 => "Swap or tile the loops. If each step is one structure, split that instead.",
                false => "Swap the loops, so that the inner one runs along memory, or tile them.",
            }
            .into(),
        ),
        Cause::Layout => {
            let listed = |fields: &[String], otherwise: &str| if fields.is_empty() { otherwise.into() } else { words::list(fields) };
            let (own, hot) = (listed(own_fields, "a little of each element"), listed(&fields, "the part that this code needs"));
            let size = all[0].hot_bytes(catalogue).map(|(_, size)| format!(" The structure has {size} bytes."));
            (
                format!("{code} reads only {own} in {data}"),
                format!("It fetches {reads} cache lines, and uses {} of each.{}", used.unwrap_or_default(), size.unwrap_or_default()),
                format!("Split the structure: move {hot} to a separate array. Or put the fields that are used together side by side."),
            )
        }
        Cause::Dependence => (
            format!("{code} waits for one miss after another in {data}"),
            format!(
                "Each of its {reads} reads{} stalls the core for {:.0} ns, and memory takes {:.0} ns. So they do not overlap, as when each gives the next address.",
                if own_fields.is_empty() { String::new() } else { format!(" of {}", words::list(own_fields)) },
                all[0].wait_ns(),
                scale.machine.as_ref().map_or(0.0, |it| it.memory.latency_ns)
            ),
            "Use a flatter structure, such as an array or a B-tree, or follow several chains in one batch.".into(),
        ),
        Cause::Sets => (
            format!("{code} reads arrays that share cache sets, in {data}"),
            format!(
                "{} of its {reads} reads fetch a cache line that its set has only just dropped, while the cache had room.",
                share(habit.set_conflicts, habit.reads)
            ),
            PADDING.into(),
        ),
        Cause::Crowding => (
            format!("{code} reads arrays that share cache sets, in {data}"),
            format!(
                "{} of its {reads} reads go to a set of the first cache that other arrays have just filled, as all are at the same place in their pages.",
                share(habit.crowded, habit.reads)
            ),
            PADDING.into(),
        ),
        Cause::Rows => (
            format!("{code} reads arrays that close each other's DRAM rows, in {data}"),
            format!("{} of its {reads} reads open a row that its bank has only just closed.", share(habit.reopened_rows, habit.reads)),
            "Pad the arrays, so that each starts at another multiple of 8 KiB within a huge page.".into(),
        ),
    };
    let (others, one, more) = match cause.pattern() {
        Pattern::Conflicts => (all.len() - 1, "site takes part", "sites take part"),
        _ => (all.len() - 1, "line of code does the same", "lines of code do the same"),
    };
    match others {
        0 => {}
        1 => evidence += &format!(" One more {one}."),
        _ => evidence += &format!(" {others} more {more}."),
    }
    Finding { line: line.clone(), fields, title, evidence, advice, ..finding }
}
