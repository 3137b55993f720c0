//! How far to trust the findings, in words.

use hmtt_analysis::Cell;
use hmtt_annotate::{Trace, Trust};
use serde_json::{Value, json};

use crate::text::{clip, count, share};

/// More ambiguous and unknown accesses than one in this many call for care.
const DOUBTFUL: u64 = 20;
const MOST_NOTICES: usize = 8;

/// `unsure_sites` counts the accesses whose site is one of several, or not known at all.
pub fn describe(trust: &Trust, unsure_sites: u64, trace: &Trace) -> Value {
    let unsure = trust.ambiguous + trust.unknown;
    let troubles = [
        (!trust.finished, "The capture is unfinished.".into()),
        (trust.lost_records > 0, format!("{} bus records were lost.", count(trust.lost_records))),
        (trust.lost_events > 0, format!("{} events were lost.", count(trust.lost_events))),
        (
            trust.unfollowed_processes > 0,
            format!(
                "Processes with missing objects or locks: {}.",
                count(trust.unfollowed_processes)
            ),
        ),
        (
            unsure > trust.accesses / DOUBTFUL,
            format!(
                "The owner is ambiguous or unknown for {} of accesses.",
                share(unsure, trust.accesses)
            ),
        ),
    ];
    let troubles: Vec<String> = that_hold(troubles).collect();
    let verdict = match trust.accesses {
        _ if !troubles.is_empty() => format!("Take care. {}", troubles.join(" ")),
        0 => "Nothing was lost.".into(),
        all => format!(
            "Nothing was lost, and {} of accesses have a known owner.",
            share(all - unsure, all)
        ),
    };
    let catalogue = trace.catalogue();
    let left_out = trust.left_out.unwrap_or_default();
    let notes = [
        (
            unsure_sites > 0,
            format!(
                "Unsure by site: {} of accesses ([one of several], [ambiguous] and [unknown]).",
                share(unsure_sites, trust.accesses)
            ),
        ),
        (
            left_out.reads + left_out.writes > 0,
            format!(
                "--region keeps only the reads of a thread that is known to be in the region. Of \
                 its time, it left out {} other reads and {} writes, which --during keeps.",
                count(left_out.reads),
                count(left_out.writes)
            ),
        ),
        (
            trust.paused_ns > 0,
            format!(
                "The card was paused for {}, which rates leave out.",
                Cell::Nanos(trust.paused_ns as i64)
            ),
        ),
        (
            trust.modelled,
            "The cache and the bus time are a model, that of the virtual card.".into(),
        ),
        (trust.sampled, "These are samples of loads and stores, not a whole trace.".into()),
        (
            trace.has_bus() && !trust.sampled,
            "Cache hits never reach the bus, and a write shows when its line is evicted.".into(),
        ),
        (
            trace.has_bus() && trust.memory_seen < 1.0,
            format!("The card saw {:.0}% of memory.", 100.0 * trust.memory_seen),
        ),
        (trust.lost_markers > 0, format!("{} markers were lost.", count(trust.lost_markers))),
        (
            trust.markers > 0,
            format!(
                "Events without a marker are placed to within {}, at worst {}.",
                Cell::Nanos(trust.clock_error_ns as i64),
                Cell::Nanos(trust.worst_clock_error_ns as i64),
            ),
        ),
    ];
    let blind_spots = catalogue.session().into_iter().flat_map(|session| &session.blind_spots);
    let damage = trace.damage();
    let notices = damage.iter().chain(&trace.manifest().notes).chain(catalogue.notices());
    let unfollowed: Vec<String> = catalogue.unfollowed().iter().map(ToString::to_string).collect();
    let notices = notices.chain(&unfollowed).chain(blind_spots).take(MOST_NOTICES);
    let shares = [
        ("attributed", trust.attributed),
        ("ambiguous", trust.ambiguous),
        ("kernel", trust.kernel),
        ("tracer", trust.tracer),
        ("unknown", trust.unknown),
    ];
    json!({
        "verdict": verdict,
        "sound": troubles.is_empty(),
        "shares": shares.map(|(name, accesses)| json!({"name": name, "accesses": accesses})),
        "notes": Value::from_iter(that_hold(notes).chain(notices.map(|text| clip(text, 400)))),
    })
}

fn that_hold<const N: usize>(sentences: [(bool, String); N]) -> impl Iterator<Item = String> {
    sentences.into_iter().filter_map(|(holds, sentence)| holds.then_some(sentence))
}
