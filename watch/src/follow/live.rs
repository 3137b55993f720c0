//! Follows a capture as its writer adds to it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hmtt_annotate::Live;
use hmtt_capture::Capture;

use crate::clock::Clock;
use crate::error::Error;
use crate::scope::Scope;
use crate::settings::Settings;
use crate::status::Status;
use crate::watcher::{NEEDS, News, Watcher};

/// How long an access waits for events that may explain it. Every alert is this late.
const LOOK_AHEAD: Duration = Duration::from_millis(1);
const POLL_EVERY: Duration = Duration::from_micros(500);
const BEHIND_AFTER: Duration = Duration::from_millis(500);

pub(super) fn follow(
    capture: Capture,
    settings: &Settings,
    stop: &AtomicBool,
    tell: &mut dyn FnMut(News),
) -> Result<(), Error> {
    let clock = Clock { ns_per_cycle: capture.manifest().cycle_ns };
    let mut watcher = Watcher::new(settings, clock, tell);
    let filter = Scope::for_annotator(&settings.options.filter);
    let mut live = Live::new(capture, NEEDS, &filter, LOOK_AHEAD)?;
    let mut caught_up = Instant::now();
    while !stop.load(Ordering::Relaxed) && !watcher.has_ended() {
        let round = live.advance(&mut |batch| watcher.see(batch))?;
        watcher.warn(round.warnings);
        if round.has_ended {
            break;
        }
        if round.unread == 0 {
            caught_up = Instant::now();
        }
        if watcher.is_status_due() {
            let behind = (caught_up.elapsed() > BEHIND_AFTER).then_some(round.unread);
            let status = Status { trust: live.trust(), live: true, behind, ..Status::default() };
            watcher.report(status, &live.pauses(), live.catalogue());
        }
        live.forget_objects(|| watcher.objects());
        if !round.has_read {
            std::thread::sleep(POLL_EVERY);
        }
    }
    watcher.warn(live.catalogue().unfollowed().iter().map(ToString::to_string));
    let status = Status { trust: live.trust(), live: true, ended: true, ..Status::default() };
    watcher.report(status, &live.pauses(), live.catalogue());
    Ok(())
}
