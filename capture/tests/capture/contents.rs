//! All that a capture holds, read into memory.

use hmtt_capture::{Capture, Damage};
use hmtt_protocol::event::{Body, Event, KernelEvent};
use hmtt_protocol::{BusRecord, PAGE_SIZE};
use rustc_hash::FxHashMap;

use crate::classic_files::Owner;

#[derive(Default)]
pub struct Contents {
    /// Each with its number in the stream as it was written.
    pub records: Vec<(u64, BusRecord)>,
    pub events: Vec<(u64, Event)>,
    pub lost_records: u64,
    pub lost_events: u64,
    pub damage: Vec<Damage>,
}

impl Contents {
    pub fn of(capture: &Capture) -> Self {
        let mut all = Self {
            lost_records: capture.lost_records(),
            lost_events: capture.lost_events(),
            damage: capture.damage().cloned().collect(),
            ..Self::default()
        };
        let (mut reader, mut records, mut events) = (capture.reader(), Vec::new(), Vec::new());
        for (number, block) in capture.bus_blocks().iter().enumerate() {
            if let Err(damage) = reader.bus(number, &mut records) {
                all.lost_records += damage.count;
                all.damage.push(damage);
            }
            all.records.extend((block.first..).zip(records.drain(..)));
        }
        for (number, block) in capture.event_blocks().iter().enumerate() {
            if let Err(damage) = reader.events(number, &mut events) {
                all.lost_events += damage.count;
                all.damage.push(damage);
            }
            all.events.extend((block.first..).zip(events.drain(..)));
        }
        all
    }

    pub fn plain_records(&self) -> Vec<BusRecord> {
        self.records.iter().map(|&(_, record)| record).collect()
    }

    pub fn plain_events(&self) -> Vec<Event> {
        self.events.iter().map(|(_, event)| event.clone()).collect()
    }

    /// Each record's owner, where events are placed by the numbers of records.
    pub fn owners(&self) -> Vec<Owner> {
        let mut events = self.events.iter().map(|(_, event)| event).peekable();
        let mut frames = FxHashMap::<u64, Vec<(u32, u64)>>::default();
        let mut owners = Vec::new();
        for (number, record) in &self.records {
            while let Some(event) = events.next_if(|e| e.mark.unwrap().sequence <= *number) {
                let (vaddr, paddr, size, is_map) = match event.body {
                    Body::Kernel(KernelEvent::Map { vaddr, paddr, size, .. }) => {
                        (vaddr, paddr, size, true)
                    }
                    Body::Kernel(KernelEvent::Unmap { vaddr, paddr, size, .. }) => {
                        (vaddr, paddr, size, false)
                    }
                    _ => continue,
                };
                for page in 0..size / PAGE_SIZE {
                    let holders = frames.entry(paddr.frame().0 + page).or_default();
                    let holder = (event.pid, vaddr.0 + page * PAGE_SIZE);
                    assert_ne!(holders.contains(&holder), is_map, "{event:?}");
                    if is_map { holders.push(holder) } else { holders.retain(|&h| h != holder) }
                }
            }
            owners.push(match frames.get(&record.address().frame().0).map(Vec::as_slice) {
                Some(&[(pid, page)]) => Some((pid, page + record.address().page_offset())),
                _ => None,
            });
        }
        owners
    }
}
