//! Follows a capture as its writer adds to it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hmtt_annotate::{Filter, Live, Needs};
use hmtt_capture::Capture;

use super::{Desk, News, Settings};
use crate::alert::Clock;
use crate::{Error, Status};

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
    let mut desk = Desk::new(settings, clock, tell);
    let mut live = Live::new(capture, Needs::OBJECTS_AND_EVENTS, &Filter::default(), LOOK_AHEAD)?;
    let mut caught_up = Instant::now();
    while !stop.load(Ordering::Relaxed) && !settings.scope.has_ended(desk.watcher.time()) {
        let round = live.advance(&mut |batch| desk.see(batch))?;
        round.warnings.into_iter().for_each(|warning| (desk.tell)(News::Warning(warning)));
        if round.has_ended {
            break;
        }
        if round.unread == 0 {
            caught_up = Instant::now();
        }
        if desk.status_is_due() {
            let behind = (caught_up.elapsed() > BEHIND_AFTER).then_some(round.unread);
            let status = Status { trust: live.trust(), live: true, behind, ..Status::default() };
            desk.report(status, live.catalogue());
        }
        if !round.has_read {
            std::thread::sleep(POLL_EVERY);
        }
    }
    let status = Status { trust: live.trust(), live: true, ended: true, ..Status::default() };
    desk.report(status, live.catalogue());
    Ok(())
}
