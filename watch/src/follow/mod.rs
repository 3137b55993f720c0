//! Feeds a watcher from a capture: a growing one as it grows, or a stored one from its start.

mod live;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hmtt_annotate::{Batch, Catalogue, Needs, Options, Trace};
use hmtt_capture::Capture;
use hmtt_machine::dram::Dram;

use crate::alert::Clock;
use crate::watcher::Watcher;
use crate::{Alert, Error, Rules, Scope, Status};

const STATUS_EVERY: Duration = Duration::from_millis(500);

pub struct Settings {
    pub rules: Rules,
    /// For the rows of the hammer detector.
    pub dram: Dram,
    pub scope: Scope,
    /// Whether to count traffic by process and object.
    pub tally: bool,
    /// How to read a stored trace.
    pub options: Options,
    /// Seconds of a stored trace to replay in a second; `None` for as many as possible.
    pub speed: Option<f64>,
}

pub enum News {
    Alert(Box<Alert>),
    /// The last one has `ended` set.
    Status(Box<Status>),
    Warning(String),
}

/// Returns at the end of the capture, or soon after `stop` is set.
pub fn watch(
    path: &Path,
    settings: &Settings,
    stop: &AtomicBool,
    tell: &mut dyn FnMut(News),
) -> Result<(), Error> {
    match path.is_dir().then(|| Capture::open(path)).transpose()? {
        Some(capture) if capture.is_being_written() => live::follow(capture, settings, stop, tell),
        _ => replay(&Trace::open(path, &settings.options)?, settings, stop, tell),
    }
}

/// A watcher, and whom it tells.
struct Desk<'a> {
    watcher: Watcher,
    tell: &'a mut dyn FnMut(News),
    status_due: Instant,
}

impl<'a> Desk<'a> {
    fn new(settings: &Settings, clock: Clock, tell: &'a mut dyn FnMut(News)) -> Self {
        let watcher = Watcher::new(settings, clock);
        Self { watcher, tell, status_due: Instant::now() + STATUS_EVERY }
    }

    fn see(&mut self, batch: &Batch) {
        self.watcher.see(batch).for_each(|alert| (self.tell)(News::Alert(Box::new(alert))));
    }

    fn status_is_due(&self) -> bool {
        Instant::now() >= self.status_due
    }

    fn report(&mut self, status: Status, catalogue: &Catalogue) {
        self.status_due = Instant::now() + STATUS_EVERY;
        (self.tell)(News::Status(self.watcher.complete(status, catalogue)));
    }
}

/// What a stored capture says of its own flaws, any of which can hide an alert.
fn warnings(trace: &Trace) -> impl Iterator<Item = String> {
    const MOST_SHOWN: usize = 5;

    let manifest = trace.manifest();
    let cut =
        (!manifest.finished).then(|| "the capture is unfinished, so its end is missing".into());
    let unfollowed = trace.catalogue().unfollowed().iter().map(ToString::to_string);
    let mut all = manifest.notes.iter().cloned().chain(trace.damage()).chain(unfollowed);
    let shown: Vec<_> = all.by_ref().take(MOST_SHOWN).collect();
    let more = all.next().map(|_| "there is more, which `hmtt info` lists".into());
    cut.into_iter().chain(shown).chain(more)
}

fn replay(
    trace: &Trace,
    settings: &Settings,
    stop: &AtomicBool,
    tell: &mut dyn FnMut(News),
) -> Result<(), Error> {
    if !trace.has_bus() {
        tell(News::Warning("this capture has no bus trace, so there is no access to watch".into()));
    }
    warnings(trace).for_each(|warning| tell(News::Warning(warning)));
    let clock = Clock { ns_per_cycle: trace.ns_per_cycle() };
    let (mut desk, mut began) = (Desk::new(settings, clock, tell), Instant::now());
    let stopped = || stop.load(Ordering::Relaxed);
    // An error of `None` is a request to stop.
    let outcome = trace.visit::<Option<hmtt_annotate::Error>>(Needs::OBJECTS_AND_EVENTS, |batch| {
        desk.see(batch);
        let played = desk.watcher.time().saturating_sub(settings.scope.from);
        if played.is_zero() {
            began = Instant::now();
        }
        let due = settings.speed.map_or(0.0, |speed| played.as_secs_f64() / speed);
        while began.elapsed().as_secs_f64() < due && !stopped() {
            std::thread::sleep(Duration::from_millis(10));
        }
        if desk.status_is_due() {
            desk.report(Status { trust: trace.trust(), ..Status::default() }, batch.catalogue);
        }
        if stopped() || settings.scope.has_ended(desk.watcher.time()) { Err(None) } else { Ok(()) }
    });
    let trust = outcome.or_else(|error| error.map_or(Ok(trace.trust()), Err))?;
    desk.report(Status { trust, ended: true, ..Status::default() }, trace.catalogue());
    Ok(())
}
