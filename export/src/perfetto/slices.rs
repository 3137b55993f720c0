//! Keeps slices whole: each has a begin and an end, and both lie inside the exported time.

use std::io;

use rustc_hash::FxHashMap;

use super::schema::TrackEvent;
use super::tracks::{Track, Tracks};

pub struct Slices<'a, 'b> {
    pub tracks: Tracks<'a, 'b>,
    /// Until the exported time starts, the slices that are open. Nothing is written meanwhile.
    earlier: Option<FxHashMap<Track, Vec<TrackEvent>>>,
    depths: FxHashMap<Track, u64>,
    /// Where the next wait of a track may begin.
    free_from: FxHashMap<Track, u64>,
    start: u64,
}

impl<'a, 'b> Slices<'a, 'b> {
    pub fn new(tracks: Tracks<'a, 'b>, start: u64) -> Self {
        let (earlier, depths, free_from) = Default::default();
        Self { tracks, earlier: Some(earlier), depths, free_from, start }
    }

    /// The exported time starts, and what is open begins anew.
    pub fn start(&mut self) -> io::Result<()> {
        for (track, open) in self.earlier.take().unwrap_or_default() {
            open.into_iter().try_for_each(|begin| self.begin(track.clone(), self.start, begin))?;
        }
        Ok(())
    }

    pub fn point(&mut self, track: Track, now: u64, event: TrackEvent) -> io::Result<()> {
        if self.earlier.is_some() { Ok(()) } else { self.tracks.write(track, now, event) }
    }

    pub fn begin(&mut self, track: Track, now: u64, begin: TrackEvent) -> io::Result<()> {
        if let Some(earlier) = &mut self.earlier {
            earlier.entry(track).or_default().push(begin);
            return Ok(());
        }
        *self.depths.entry(track.clone()).or_default() += 1;
        self.tracks.write(track, now, begin)
    }

    /// There may be nothing to end: a forked child ends what its parent began.
    pub fn end(&mut self, track: Track, now: u64) -> io::Result<()> {
        if let Some(earlier) = &mut self.earlier {
            earlier.get_mut(&track).and_then(Vec::pop);
            return Ok(());
        }
        let Some(depth) = self.depths.remove(&track) else { return Ok(()) };
        if depth > 1 {
            self.depths.insert(track.clone(), depth - 1);
        }
        self.tracks.write(track, now, TrackEvent::end())
    }

    pub fn end_all(&mut self, now: u64, chosen: impl Fn(&Track) -> bool) -> io::Result<()> {
        self.earlier.iter_mut().for_each(|earlier| earlier.retain(|track, _| !chosen(track)));
        for (track, depth) in self.depths.extract_if(|track, _| chosen(track)) {
            (0..depth)
                .try_for_each(|_| self.tracks.write(track.clone(), now, TrackEvent::end()))?;
        }
        Ok(())
    }

    /// A wait is noted when it is over; Perfetto sorts by time. Its length is by the kernel's clock,
    /// which may have run ahead of bus time.
    pub fn wait(
        &mut self,
        track: Track,
        end: u64,
        wait_ns: u64,
        begin: TrackEvent,
    ) -> io::Result<()> {
        let free_from = self.free_from.insert(track.clone(), end).unwrap_or(0).max(self.start);
        let start = end.saturating_sub(wait_ns).max(free_from);
        self.point(track.clone(), start, begin.number("wait_ns", wait_ns))?;
        self.point(track, end, TrackEvent::end())
    }
}
