//! A memory controller that prefers open rows, batches writes and refreshes.
//!
//! A core must know at once when its line will come, so each read is booked as it arrives, into the
//! earliest time that its bank and the bus have left. Requests need not arrive in order of time. A hit
//! on an open row overtakes the requests that wait for other rows. Those keep their times, and the
//! delay goes to the bank's next row.

use std::ops::Range;

use hmtt_protocol::{LINE_SHIFT, Op, PhysAddr};

use super::calendar::{Burst, Calendar};
use super::{AddressMap, Dram, Location, PagePolicy, Timing};
use crate::{Line, Picoseconds};

/// A channel drains its writes when it has this many, or the smaller number and nothing else to do.
const MOST_WRITES: usize = 32;
const IDLE_WRITES: usize = 9;
const LONGEST_WRITE_WAIT: Picoseconds = 20_000_000;
/// An idle bus shows only when the next request comes. Its writes are booked up to this much earlier.
const LOOK_BACK: Picoseconds = 1_000_000;
/// From a read, and from the end of a write, until the row may close. The same from DDR3 to DDR5.
const READ_TO_CLOSE: Picoseconds = 7_500;
const WRITE_RECOVERY: Picoseconds = 15_000;
/// Each bank takes this many requests. Reads wait until a whole batch of writes has been taken.
const BANK_QUEUE: usize = 12;
const VISITS_KEPT: usize = 8;

/// A time in which a bank has one row open.
#[derive(Clone, Copy)]
struct Visit {
    row: u64,
    /// Of its first and last access.
    first: Picoseconds,
    last: Picoseconds,
    may_close: Picoseconds,
}

#[derive(Clone, Copy)]
struct Write {
    place: Location,
    line: Line,
    ticket: u64,
    arrival: Picoseconds,
}

struct Channel {
    calendar: Calendar,
    writes: Vec<Write>,
    /// When the last batch of writes will have left the queue, and the last request of any kind.
    drained_at: Picoseconds,
    busy_until: Picoseconds,
    /// While the last batch is being handed to the banks.
    draining: Range<Picoseconds>,
}

#[derive(Clone, Copy)]
struct Delays {
    clock: Picoseconds,
    burst: Picoseconds,
    open: Picoseconds,
    close: Picoseconds,
    least_open: Picoseconds,
    refresh: Picoseconds,
    refresh_interval: Picoseconds,
}

pub struct Controller {
    map: AddressMap,
    keeps_rows_open: bool,
    delays: Delays,
    /// By bank, in order of time.
    visits: Vec<Vec<Visit>>,
    channels: Vec<Channel>,
    /// The ticket and the time of each write that has been booked. For the caller to empty.
    pub served_writes: Vec<(u64, Picoseconds)>,
}

impl Controller {
    pub fn new(dram: &Dram, timing: Timing) -> Self {
        let Timing { burst, rcd, rp, ras, rfc, refi } = timing;
        let [burst, open, close, least_open, refresh, refresh_interval] =
            [burst, rcd, rp, ras, rfc, refi].map(|ns| ((ns * 1e3).round() as u64).max(1));
        let channel = |_| Channel {
            calendar: Calendar::new(),
            writes: Vec::new(),
            drained_at: 0,
            busy_until: 0,
            draining: 0..0,
        };
        Self {
            map: dram.map.clone(),
            keeps_rows_open: dram.page_policy == PagePolicy::Open,
            delays: Delays {
                clock: burst / Calendar::CLOCKS_A_BURST,
                burst,
                open,
                close,
                least_open,
                refresh,
                refresh_interval,
            },
            visits: vec![Vec::new(); dram.map.banks()],
            channels: (0..dram.map.channels()).map(channel).collect(),
            served_writes: Vec::new(),
        }
    }

    /// In nanoseconds: the mean latency of reads of random lines, one every `gap`. The first to each bank
    /// after a refresh has no row to close.
    pub fn idle_latency(
        dram: &Dram,
        Timing { burst, rcd, rp, rfc, refi, .. }: Timing,
        gap: f64,
    ) -> f64 {
        let reads_a_bank = refi / gap / dram.map.banks() as f64;
        let share_open = 1.0 + (-reads_a_bank).exp_m1() / reads_a_bank;
        let closing = if dram.page_policy == PagePolicy::Open { share_open * rp } else { 0.0 };
        closing + 2.0 * rcd + burst + rfc * rfc / refi / 2.0
    }

    /// From a read's time until its line has arrived. Chips take as long for a column as for a row.
    pub fn read_delay(&self) -> Picoseconds {
        self.delays.open + self.delays.burst
    }

    pub fn refresh_interval(&self) -> Picoseconds {
        self.delays.refresh_interval
    }

    #[inline]
    fn locate(&self, line: Line) -> (Location, usize) {
        let place = self.map.locate(PhysAddr(line << LINE_SHIFT));
        (place, self.map.name(place.bank).channel as usize)
    }

    /// Serves a write of the line that still waits, so that the bus shows its history in order.
    #[inline]
    pub fn finish_writing(&mut self, line: Line, now: Picoseconds) -> Picoseconds {
        self.finish_writing_in(self.locate(line).1, line, now)
    }

    #[inline]
    fn finish_writing_in(&mut self, channel: usize, line: Line, now: Picoseconds) -> Picoseconds {
        let is_waiting = self.channels[channel].writes.iter().any(|write| write.line == line);
        if is_waiting { self.drain(channel, now) } else { now }
    }

    /// Returns the read's time on the bus.
    #[inline]
    pub fn read(&mut self, line: Line, arrival: Picoseconds) -> Picoseconds {
        let (place, channel) = self.locate(line);
        let arrival = self.finish_writing_in(channel, line, arrival);
        let Channel { writes, busy_until, .. } = &self.channels[channel];
        if writes.len() >= IDLE_WRITES && *busy_until < arrival {
            self.drain(channel, (*busy_until).max(arrival.saturating_sub(LOOK_BACK)));
        }
        let draining = &self.channels[channel].draining;
        self.book(
            place,
            channel,
            Op::Read,
            if draining.contains(&arrival) { draining.end } else { arrival },
        )
    }

    /// Returns when the queue had room for it. Its time comes later, in [`Self::served_writes`].
    #[inline]
    pub fn write(&mut self, line: Line, arrival: Picoseconds, ticket: u64) -> Picoseconds {
        let (place, channel) = self.locate(line);
        let Channel { writes, drained_at, busy_until, .. } = &mut self.channels[channel];
        // The last batch frees its places one by one.
        let ahead = (MOST_WRITES - writes.len()) as u64 * 2 * self.delays.burst;
        let arrival = arrival.max(drained_at.saturating_sub(ahead));
        writes.push(Write { place, line, ticket, arrival });
        if writes.len() == MOST_WRITES || writes.len() >= IDLE_WRITES && *busy_until < arrival {
            self.drain(channel, arrival);
        }
        arrival
    }

    /// Serves the writes that have waited for long.
    pub fn drain_old(&mut self, now: Picoseconds) {
        for channel in 0..self.channels.len() {
            let oldest = self.channels[channel].writes.first();
            if oldest.is_some_and(|write| write.arrival + LONGEST_WRITE_WAIT < now) {
                self.drain(channel, now);
            }
        }
    }

    /// Serves all writes, and returns when the bus has no request left.
    pub fn drain_all(&mut self, now: Picoseconds) -> Picoseconds {
        (0..self.channels.len()).for_each(|channel| _ = self.drain(channel, now));
        self.channels.iter().fold(now, |end, channel| end.max(channel.busy_until))
    }

    /// Returns the time of the last of them.
    fn drain(&mut self, channel: usize, now: Picoseconds) -> Picoseconds {
        let mut writes = std::mem::take(&mut self.channels[channel].writes);
        let start = writes.iter().fold(now, |start, write| start.max(write.arrival));
        writes.sort_unstable_by_key(|write| (write.place.bank, write.place.row, write.ticket));
        let (mut end, mut taken) = (now, start);
        for (index, write) in writes.iter().enumerate() {
            let time = self.book(write.place, channel, Op::Write, start);
            self.served_writes.push((write.ticket, time));
            end = end.max(time);
            if writes
                .get(index + BANK_QUEUE)
                .is_some_and(|later| later.place.bank == write.place.bank)
            {
                taken = taken.max(time);
            }
        }
        writes.clear();
        let channel = &mut self.channels[channel];
        channel.writes = writes;
        let earlier = channel.draining.clone();
        channel.draining = if earlier.contains(&start) {
            earlier.start..taken.max(earlier.end)
        } else {
            start..taken
        };
        channel.drained_at = channel.drained_at.max(end);
        end
    }

    /// The start of the rank's last refresh up to `time`. Ranks take turns.
    #[inline]
    fn last_refresh(&self, rank: usize, time: Picoseconds) -> Option<Picoseconds> {
        let interval = self.delays.refresh_interval;
        let turn = (interval * (rank as u64 + 1)) >> self.map.ranks().ilog2();
        Some(time - time.checked_sub(turn)? % interval)
    }

    /// The first time from `earliest` on at which the bus is free and the rank is not refreshing, and
    /// the start of the refresh before it.
    #[inline]
    fn first_free(
        &mut self,
        channel: usize,
        burst: Burst,
        mut earliest: Picoseconds,
    ) -> (Picoseconds, Picoseconds) {
        let Delays { clock, open, close, refresh, .. } = self.delays;
        loop {
            let time =
                self.channels[channel].calendar.first_free(earliest.div_ceil(clock), burst) * clock;
            match self.last_refresh(burst.rank, time) {
                Some(start) if time < start + close + refresh + open => {
                    earliest = start + close + refresh + open;
                }
                start => return (time, start.unwrap_or(0)),
            }
        }
    }

    #[inline]
    fn book(
        &mut self,
        place: Location,
        channel: usize,
        op: Op,
        arrival: Picoseconds,
    ) -> Picoseconds {
        let (rank, group) = (self.map.rank_of(place.bank), self.map.group_of(place.bank));
        let burst = Burst { op, rank, group };
        let mut visits = std::mem::take(&mut self.visits[place.bank as usize]);
        let current = visits.iter().rposition(|visit| visit.first <= arrival).unwrap_or(0);
        let hit = self.join_visit(&mut visits[current..], place.row, (channel, burst), arrival);
        let time = hit.unwrap_or_else(|| {
            self.add_visit(&mut visits, current, place.row, (channel, burst), arrival)
        });
        if visits.len() > VISITS_KEPT {
            visits.remove(0);
        }
        self.visits[place.bank as usize] = visits;
        let channel = &mut self.channels[channel];
        channel.calendar.book(time / self.delays.clock, burst);
        channel.busy_until = channel.busy_until.max(time);
        time
    }

    #[inline]
    fn recovery(&self, op: Op) -> Picoseconds {
        match op {
            Op::Read => READ_TO_CLOSE,
            Op::Write => self.delays.open + WRITE_RECOVERY,
        }
    }

    /// A row hit: the request comes before the bank begins to close its row.
    #[inline]
    fn join_visit(
        &mut self,
        visits: &mut [Visit],
        row: u64,
        (channel, burst): (usize, Burst),
        arrival: Picoseconds,
    ) -> Option<Picoseconds> {
        let change = self.delays.close + self.delays.open;
        for index in 0..if self.keeps_rows_open { visits.len() } else { 0 } {
            let next = visits.get(index + 1).map_or(Picoseconds::MAX, |next| next.first);
            if visits[index].row != row || arrival + change > next {
                continue;
            }
            let (time, refreshed) =
                self.first_free(channel, burst, arrival.max(visits[index].first));
            if time >= next || refreshed > visits[index].last {
                continue;
            }
            let visit = &mut visits[index];
            visit.last = visit.last.max(time);
            visit.may_close = visit.may_close.max(time + self.recovery(burst.op));
            if visit.may_close + change > next {
                visits[visits.len() - 1].may_close += self.delays.burst;
            }
            return Some(time);
        }
        None
    }

    /// Opens the row in the first gap after the visit `current` that is long enough.
    #[inline]
    fn add_visit(
        &mut self,
        visits: &mut Vec<Visit>,
        current: usize,
        row: u64,
        (channel, burst): (usize, Burst),
        arrival: Picoseconds,
    ) -> Picoseconds {
        let Delays { open, close, least_open, .. } = self.delays;
        let refreshed = self.last_refresh(burst.rank, arrival).unwrap_or(0);
        let is_first = visits.first().is_none_or(|visit| visit.first > arrival);
        let mut place = if is_first { 0 } else { current + 1 };
        loop {
            let closed = match place.checked_sub(1).map(|before| visits[before]) {
                Some(before) if !self.keeps_rows_open => arrival.max(before.may_close + close),
                Some(before) if before.last >= refreshed => arrival.max(before.may_close) + close,
                _ => arrival,
            };
            let (time, _) = self.first_free(channel, burst, closed + open);
            let may_close = time + self.recovery(burst.op).max(least_open.saturating_sub(open));
            if visits.get(place).is_none_or(|next| may_close + close + open <= next.first) {
                visits.insert(place, Visit { row, first: time, last: time, may_close });
                return time;
            }
            place += 1;
        }
    }
}
