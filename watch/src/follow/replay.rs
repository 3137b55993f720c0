//! Goes through a stored trace, at once or at a chosen pace.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hmtt_annotate::{Options, Trace};

use crate::clock::Clock;
use crate::error::Error;
use crate::scope::Scope;
use crate::settings::Settings;
use crate::status::Status;
use crate::watcher::{NEEDS, News, Watcher};

/// Reading the clock takes as long as a small batch does.
const BATCHES_BETWEEN_CLOCK_READINGS: u64 = 64;

pub(super) fn replay(
    path: &Path,
    settings: &Settings,
    stop: &AtomicBool,
    tell: &mut dyn FnMut(News),
) -> Result<(), Error> {
    let filter = Scope::for_annotator(&settings.options.filter);
    let trace = Trace::open(path, &Options { filter, ..settings.options.clone() })?;
    let mut watcher = Watcher::new(settings, Clock { ns_per_cycle: trace.ns_per_cycle() }, tell);
    watcher.warn(warnings(&trace));
    let pauses = trace.timing()?.paused;
    let (mut began, mut batches) = (Instant::now(), 0_u64);
    let is_stopped = || stop.load(Ordering::Relaxed);
    // An error of `None` is a request to stop.
    let outcome = trace.visit::<Option<hmtt_annotate::Error>>(NEEDS, |batch| {
        watcher.see(batch);
        batches += 1;
        if let Some(speed) = settings.speed {
            let due = watcher.watched().as_secs_f64() / speed;
            if due == 0.0 {
                began = Instant::now();
            }
            while began.elapsed().as_secs_f64() < due && !is_stopped() {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        if (settings.speed.is_some() || batches.is_multiple_of(BATCHES_BETWEEN_CLOCK_READINGS))
            && watcher.is_status_due()
        {
            let status = Status { trust: trace.trust(), ..Status::default() };
            watcher.report(status, &pauses, batch.catalogue);
        }
        if is_stopped() || watcher.has_ended() { Err(None) } else { Ok(()) }
    });
    let trust = outcome.or_else(|error| error.map_or(Ok(trace.trust()), Err))?;
    watcher.report(Status { trust, ended: true, ..Status::default() }, &pauses, trace.catalogue());
    Ok(())
}

/// What a stored capture says of its own flaws, any of which can hide an alert.
fn warnings(trace: &Trace) -> impl Iterator<Item = String> {
    const MOST_SHOWN: usize = 5;

    let manifest = trace.manifest();
    let first = [
        (!trace.has_bus(), "this capture has no bus trace, so there is no access to watch"),
        (!manifest.finished, "the capture is unfinished, so its end is missing"),
    ];
    let first = first.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.into());
    let unfollowed = trace.catalogue().unfollowed().iter().map(ToString::to_string);
    let mut all = manifest.notes.iter().cloned().chain(trace.damage()).chain(unfollowed);
    let shown: Vec<_> = all.by_ref().take(MOST_SHOWN).collect();
    let more = all.next().map(|_| "there is more, which `hmtt info` lists".into());
    first.chain(shown).chain(more)
}
