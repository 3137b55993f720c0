//! Feeds a watcher from a capture: a growing one as it grows, or a stored one from its start.

mod live;
mod replay;

use std::path::Path;
use std::sync::atomic::AtomicBool;

use hmtt_capture::Capture;

use crate::error::Error;
use crate::settings::Settings;
use crate::watcher::News;

/// Returns at the end of the capture, or soon after `stop` is set.
pub fn watch(
    path: &Path,
    settings: &Settings,
    stop: &AtomicBool,
    tell: &mut dyn FnMut(News),
) -> Result<(), Error> {
    match path.is_dir().then(|| Capture::open(path)).transpose()? {
        Some(capture) if capture.is_being_written() => live::follow(capture, settings, stop, tell),
        _ => replay::replay(path, settings, stop, tell),
    }
}
