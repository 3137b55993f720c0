//! Plays a classic trace into the simulated card, at a steady rate.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use hmtt_protocol::packed::Packed;

use crate::{Error, Result, Simulator};

/// One cycle of the sequence numbers. A whole number of them can be repeated without a break.
const PERIOD: u64 = 256 * Packed::SIZE as u64;
const STEP: u64 = 128 * PERIOD;

pub struct Replay {
    path: PathBuf,
    trace: File,
    /// The bytes of the trace that are played before it starts again.
    lap: u64,
    total: u64,
}

impl Replay {
    /// With a `total`, the trace is repeated until that many bytes are written.
    pub fn new(path: &Path, trace: File, total: Option<u64>) -> Result<Self> {
        let size = trace.metadata().map_err(unreadable(path))?.len();
        let (lap, total) = total.map_or((size, size), |total| (size - size % PERIOD, total));
        if lap == 0 && total > 0 {
            return Err(Error::TooShortToRepeat(path.into()));
        }
        Ok(Self { path: path.into(), trace, lap, total })
    }

    /// `rate` is in bytes a second. Ends early if the receiver stops the card.
    pub fn play(self, card: &mut Simulator, rate: NonZeroU64) -> Result<()> {
        let Self { path, mut trace, lap, total } = self;
        let (start, mut written, mut bytes) = (Instant::now(), 0, vec![0; STEP as usize]);
        while written < total && !card.is_stopped() {
            if written.is_multiple_of(lap) {
                trace.rewind().map_err(unreadable(&path))?;
            }
            let bytes = &mut bytes[..STEP.min(lap - written % lap).min(total - written) as usize];
            trace.read_exact(bytes).map_err(unreadable(&path))?;
            card.replay(bytes)?;
            written += bytes.len() as u64;
            let due = Duration::from_secs_f64(written as f64 / rate.get() as f64);
            thread::sleep(due.saturating_sub(start.elapsed()));
        }
        Ok(())
    }
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Trace { path: path.into(), cause }
}
