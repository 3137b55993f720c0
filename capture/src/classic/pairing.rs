//! Gives each of the kernel's entries the place of its tag.
//!
//! Tags and entries are joined by number, so a lost tag costs nothing but its own place, and a
//! lost entry nothing but itself. Numbers can mislead: 64 tags may vanish without a trace, and the
//! entries of variant A have none. So wherever the kinds disagree or the trace has a break, the
//! difference between the two numberings is chosen anew, by the pairs that would follow.

use hmtt_protocol::event::{Body, Event, KernelEvent, ProgramEvent, Purpose, Session};
use hmtt_protocol::{Mark, Nanos};

use super::Layout;
use super::kernel_log::{Entry, KernelLog};
use super::owners::Owners;
use super::spool::Spool;
use super::tag::{self, KernelTag, Place, SEQUENCES, Tags, UserTag};
use crate::{Result, Writer};

/// Pairs that must agree for a difference to be taken without looking further.
const CONVINCING: usize = 48;
const MAX_SLIP: i64 = 8;
const MAX_WRAPS: i64 = 1 << 10;
/// Bounds the time that a log from another run takes: steps of search for each tag.
const EFFORT: usize = 64;

/// Returns notes on what did not fit.
pub(super) fn write_events(
    tags: Tags,
    log: Option<KernelLog>,
    layout: &Layout,
    cycle_ns: f64,
    writer: &Writer,
) -> Result<Vec<String>> {
    let (reached, owners) = Default::default();
    let mut out = Output { writer, cycle_ns, user: tags.user, next_user: 0, reached, owners };
    let session = Session { tier: "classic".into(), ..Session::default() };
    out.owners.events.push((0, KernelEvent::Session(Box::new(session))));
    if tags.kernel.len() > 0 && layout.log_size > 0 {
        let (paddr, size) = (layout.log_buffer, layout.log_size);
        out.owners
            .events
            .push((0, KernelEvent::KernelMemory { paddr, size, purpose: Purpose::Tracer }));
    }
    out.emit(Place::default())?;
    let mut notes = Vec::new();
    if let Some(log) = log {
        let effort = (1 << 22) + EFFORT * tags.kernel.len();
        let mut join = Join { tags: tags.kernel, log, effort, counts: Counts::default() };
        join.run(&mut out)?;
        notes = join.notes();
        out.emit_user_tags(u64::MAX)?;
        let Counts { lost_tags, lost_entries, .. } = join.counts;
        writer.events().lose(lost_tags + lost_entries + join.log.lost_in_dump)?;
    }
    out.emit_user_tags(u64::MAX)?;
    Ok(notes)
}

struct Output<'a> {
    writer: &'a Writer,
    cycle_ns: f64,
    user: Spool<UserTag>,
    next_user: usize,
    reached: Place,
    owners: Owners,
}

impl Output<'_> {
    /// Writes what `owners` has gathered.
    fn emit(&mut self, place: Place) -> Result<()> {
        self.emit_user_tags(place.cycle)?;
        let mut gathered = std::mem::take(&mut self.owners.events);
        gathered
            .drain(..)
            .try_for_each(|(pid, event)| self.write(place, pid, Body::Kernel(event)))?;
        self.owners.events = gathered;
        Ok(())
    }

    fn emit_user_tags(&mut self, before_cycle: u64) -> Result<()> {
        while let Some(tag) =
            self.user.get(self.next_user)?.filter(|t| t.place.cycle < before_cycle)
        {
            self.write(tag.place, 0, Body::Program(ProgramEvent::Tag { value: tag.value }))?;
            self.next_user += 1;
        }
        Ok(())
    }

    fn write(&mut self, place: Place, pid: u32, body: Body) -> Result<()> {
        self.reached = self.reached.max(place);
        let time = Nanos((self.reached.cycle as f64 * self.cycle_ns) as u64);
        let mark = Some(Mark { stream: 0, sequence: self.reached.access });
        self.writer.events().write(&[Event { time, span: Nanos(0), pid, tid: 0, mark, body }])
    }

    fn apply(&mut self, entry: &Entry, place: Place) -> Result<()> {
        self.owners.release(entry);
        self.owners.acquire(entry);
        self.emit(place)
    }
}

#[derive(Default)]
struct Counts {
    lost_tags: u64,
    lost_entries: u64,
    realigned: u64,
    beyond_trace: usize,
}

struct Join {
    tags: Spool<KernelTag>,
    log: KernelLog,
    effort: usize,
    counts: Counts,
}

/// The next tag and entry, and what to add to an entry's number to get its tag's.
#[derive(Clone, Copy)]
struct Cursor {
    tag: usize,
    entry: usize,
    offset: i64,
}

impl Join {
    fn run(&mut self, out: &mut Output) -> Result<()> {
        let mut at = self.start(out)?;
        let mut breaks = self.tags.get(at.tag.saturating_sub(1))?.map_or(0, |tag| tag.breaks);
        while let Some(tag) = self.tags.get(at.tag)? {
            let paired = self.entry_for(&tag, &mut { at })?;
            let disagrees = paired.is_some_and(|entry| entry.kind() != tag.kind);
            if disagrees || tag.breaks > breaks {
                let offset = self.realign(at, tag.breaks > breaks)?;
                self.counts.realigned += u64::from(offset != at.offset);
                at.offset = offset;
            }
            let first_unplaced = at.entry;
            let paired = self.entry_for(&tag, &mut at)?;
            if tag.kind == tag::END {
                at.entry = self.log.live.len();
            }
            self.place_between(first_unplaced..at.entry, tag.missing, out)?;
            match paired.filter(|entry| entry.kind() == tag.kind) {
                Some(entry) => {
                    out.apply(&entry, tag.place)?;
                    at.entry += 1;
                }
                None => {
                    self.counts.lost_entries +=
                        u64::from(!matches!(tag.kind, tag::END | tag::DUMP));
                    out.owners.missed_a_free |= tag.kind == tag::PAGE_FREED;
                }
            }
            (at.tag, breaks) = (at.tag + 1, tag.breaks);
        }
        self.counts.beyond_trace = self.log.live.len() - at.entry;
        Ok(())
    }

    /// Applies the dump, and finds the first pair.
    fn start(&mut self, out: &mut Output) -> Result<Cursor> {
        let mut dump = None;
        for index in 0..self.tags.len() {
            dump =
                self.tags.get(index)?.filter(|tag| tag.kind == tag::DUMP).map(|tag| (index, tag));
            if dump.is_some() {
                break;
            }
        }
        let (tag, number, place) = match (dump, self.tags.get(0)?) {
            (Some((index, dump)), _) => (index + 1, dump.number + 1, dump.place),
            (None, Some(first)) if first.breaks > 0 => (0, first.number, first.missing[1]),
            (None, first) => (0, first.map_or(0, |first| first.number), Place::default()),
        };
        self.counts.lost_tags += u64::from(dump.is_none());
        for index in 0..self.log.dump.len() {
            self.log.dump.get(index)?.iter().try_for_each(|entry| out.apply(entry, place))?;
        }
        let first =
            self.log.live.get(0)?.filter(|_| self.log.numbered).map_or(0, |entry| entry.number);
        let in_order = Cursor { tag, entry: 0, offset: number as i64 - first as i64 };
        let wraps = (in_order.offset + SEQUENCES as i64 / 2).div_euclid(SEQUENCES as i64);
        let by_number = Cursor { offset: wraps * SEQUENCES as i64, ..in_order };
        let trusted =
            self.log.numbered && self.agreement(by_number)? >= self.agreement(in_order)?;
        Ok(if trusted { by_number } else { in_order })
    }

    /// Moves past the entries before `tag`'s, and returns that one if it is there.
    fn entry_for(&mut self, tag: &KernelTag, at: &mut Cursor) -> Result<Option<Entry>> {
        let wanted = tag.number as i64 - at.offset;
        while let Some(entry) = self.log.live.get(at.entry)? {
            let ahead = wanted - entry.number as i64;
            if ahead <= 0 {
                return Ok((ahead == 0).then_some(entry));
            }
            // Numbers mostly step by one, so a long way is tried in one jump first.
            let jump = self.log.live.get(at.entry + ahead as usize)?;
            let lands = jump.is_some_and(|entry| entry.number as i64 == wanted);
            at.entry += if lands { ahead as usize } else { 1 };
            self.effort = self.effort.saturating_sub(usize::from(ahead > 1));
        }
        Ok(None)
    }

    /// How many pairs agree from here on, up to `CONVINCING`. Ending together is convincing.
    fn agreement(&mut self, mut at: Cursor) -> Result<usize> {
        let mut pairs = 0;
        for index in at.tag..at.tag + 2 * CONVINCING {
            let Some(tag) = self.tags.get(index)? else { break };
            self.effort = self.effort.saturating_sub(1);
            match self.entry_for(&tag, &mut at)? {
                Some(entry) if entry.kind() != tag.kind => break,
                Some(_) => pairs += 1,
                None if tag.kind == tag::END && self.offset_at_end()? == Some(at.offset) => {
                    return Ok(CONVINCING);
                }
                None => {}
            }
        }
        Ok(pairs.min(CONVINCING))
    }

    /// The offset that makes the end tag follow the last entry.
    fn offset_at_end(&mut self) -> Result<Option<i64>> {
        let end = self.tags.last()?.filter(|tag| tag.kind == tag::END && self.log.has_end);
        Ok(end
            .zip(self.log.live.last()?)
            .map(|(end, last)| end.number as i64 - 1 - last.number as i64))
    }

    fn realign(&mut self, at: Cursor, after_break: bool) -> Result<i64> {
        let breaks = |tag: Option<KernelTag>| tag.map(|tag| tag.breaks);
        let is_last_break = breaks(self.tags.get(at.tag)?) == breaks(self.tags.last()?);
        let period = SEQUENCES as i64;
        // Kinds often just alternate and then fit any wrap; the ends of both files tell which.
        let by_end = self.offset_at_end()?.filter(|&offset| {
            after_break && is_last_break && offset < at.offset && (at.offset - offset) % period == 0
        });
        let slips = (1..=MAX_SLIP).flat_map(|slip| [slip, -slip]);
        let wraps = (1..=MAX_WRAPS).map(|wraps| -wraps * period);
        let shifts: Vec<i64> = match (after_break, self.log.numbered) {
            (true, _) => wraps.chain(slips).collect(),
            (false, true) => [period].into_iter().chain(wraps).chain(slips).collect(),
            (false, false) => slips.chain(wraps).collect(),
        };
        let others = shifts.into_iter().map(|shift| at.offset + shift);
        let mut best = (0, at.offset);
        for offset in by_end.into_iter().chain([at.offset]).chain(others) {
            let pairs = self.agreement(Cursor { offset, ..at })?;
            // Among many candidates a few agreeing pairs are chance.
            let needed = if best.0 == 0 { 1 } else { best.0 + CONVINCING / 2 };
            if pairs >= needed.min(CONVINCING) {
                best = (pairs, offset);
            }
            if best.0 == CONVINCING || self.effort == 0 {
                break;
            }
        }
        Ok(best.1)
    }

    /// Entries without a tag happened somewhere between two places. What they end is ended at the
    /// first and what they begin is begun at the second, so no access in between is given wrongly.
    fn place_between(
        &mut self,
        entries: std::ops::Range<usize>,
        [from, to]: [Place; 2],
        out: &mut Output,
    ) -> Result<()> {
        self.counts.lost_tags += entries.len() as u64;
        for index in entries.clone() {
            self.log.live.get(index)?.inspect(|entry| out.owners.release(entry));
            out.emit(from)?;
        }
        for index in entries {
            self.log.live.get(index)?.iter().try_for_each(|entry| out.apply(entry, to))?;
        }
        Ok(())
    }

    fn notes(&self) -> Vec<String> {
        let Counts { lost_tags, lost_entries, realigned, beyond_trace } = self.counts;
        let notes = [
            (
                lost_tags,
                "Kernel tags missing from the trace; their changes lie between the neighbouring tags",
            ),
            (
                lost_entries,
                "Kernel tags without a record in the .kt file; a frame may have kept a former owner",
            ),
            (realigned, "Places where tags and .kt records were matched anew, by their kinds"),
            (
                beyond_trace as u64,
                "Records of the .kt file after the trace's last tag, which were left out",
            ),
            (self.log.unreadable_bytes, "Unreadable bytes in the .kt file"),
        ];
        let notes = notes.into_iter().filter(|(count, _)| *count > 0);
        notes.map(|(count, what)| format!("{what}: {count}.")).collect()
    }
}
