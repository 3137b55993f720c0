//! Writes a classic trace's events: one thread makes the next batch while another stores the last.

use hmtt_protocol::event::{Body, Event, KernelEvent, ProgramEvent, Purpose, Session};
use hmtt_protocol::{Mark, Nanos};

use super::kernel_log::KernelLog;
use super::layout::Layout;
use super::owners::Owners;
use super::pairing::{Change, Pairing};
use super::place::Place;
use super::spool::Spool;
use super::tag_list::{TagList, UserTag};
use super::timeline::PlacedEvent;
use crate::error::Result;
use crate::writer::{EventWriter, Writer};

const BATCH_EVENTS: usize = 1 << 13;

/// Returns notes on what did not fit.
pub(super) fn write_events(
    tags: TagList,
    log: Option<KernelLog>,
    layout: &Layout,
    cycle_ns: f64,
    writer: &Writer,
) -> Result<Vec<String>> {
    let mut batch = first_events(&tags, layout);
    let overtaken = tags.overtaken();
    let mut pairing = log.map(|log| Pairing::new(tags.kernel, overtaken, log)).transpose()?;
    let mut output = Output { cycle_ns, user: tags.user, next_user: 0, reached: Place::default() };
    let mut owners = Owners::default();
    while !batch.is_empty() {
        let (made, stored) = rayon::join(
            || pairing.as_mut().map_or(Ok(()), |pairing| make_batch(pairing, &mut owners)),
            || output.store(&mut batch, &mut writer.events()),
        );
        made.and(stored)?;
        std::mem::swap(&mut batch, &mut owners.timeline.ready);
    }
    output.store_user_tags(u64::MAX, &mut writer.events())?;
    let Some(pairing) = pairing else { return Ok(Vec::new()) };
    writer.events().lose(pairing.lost())?;
    Ok(pairing.notes())
}

fn first_events(tags: &TagList, layout: &Layout) -> Vec<PlacedEvent> {
    let session = Session { tier: "classic".into(), ..Session::default() };
    let mut events = vec![KernelEvent::Session(Box::new(session))];
    if tags.kernel.len() > 0 && layout.log_size > 0 {
        let (paddr, size) = (layout.log_buffer, layout.log_size);
        events.push(KernelEvent::KernelMemory {
            paddr,
            size,
            purpose: Purpose::Tracer,
            name: None,
        });
    }
    events.into_iter().map(|event| PlacedEvent { place: Place::default(), pid: 0, event }).collect()
}

/// Leaves the batch in `owners`. It is empty only at the end.
fn make_batch(pairing: &mut Pairing, owners: &mut Owners) -> Result<()> {
    while owners.timeline.ready.len() < BATCH_EVENTS {
        match pairing.next()? {
            Some(Change::Logged(entry, during)) => owners.apply(&entry, during),
            Some(Change::UnloggedFree) => owners.missed_a_free = true,
            None => {
                owners.timeline.finish();
                break;
            }
        }
    }
    Ok(())
}

/// Merges the programs' tags with the kernel's events.
struct Output {
    cycle_ns: f64,
    user: Spool<UserTag>,
    next_user: usize,
    reached: Place,
}

impl Output {
    fn store(&mut self, batch: &mut Vec<PlacedEvent>, writer: &mut EventWriter) -> Result<()> {
        for PlacedEvent { place, pid, event } in batch.drain(..) {
            self.store_user_tags(place.cycle, writer)?;
            writer.write(&[self.event(place, pid, Body::Kernel(event))])?;
        }
        Ok(())
    }

    fn store_user_tags(&mut self, before_cycle: u64, writer: &mut EventWriter) -> Result<()> {
        while let Some(UserTag { value, place }) = self.user.get(self.next_user)?
            && place.cycle < before_cycle
        {
            writer.write(&[self.event(place, 0, Body::Program(ProgramEvent::Tag { value }))])?;
            self.next_user += 1;
        }
        Ok(())
    }

    fn event(&mut self, place: Place, pid: u32, body: Body) -> Event {
        self.reached = self.reached.max(place);
        let time = Nanos((self.reached.cycle as f64 * self.cycle_ns) as u64);
        let mark = Some(Mark { stream: 0, sequence: self.reached.access });
        Event { time, span: Nanos(0), pid, tid: 0, mark, body }
    }
}
