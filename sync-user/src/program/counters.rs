//! Pairs a thread's readings of its counters, at the two ends of each region.

use std::collections::VecDeque;
use std::fs;

use hmtt_protocol::event::{MeasurementEvent, NameId};
use hmtt_ring_abi::counter::COUNTERS;
use hmtt_ring_abi::{MAX_CORE_KINDS, Tag, detail};

use super::ring::Corrupt;

/// So that regions which never end cannot fill the daemon's memory.
const MOST_OPEN: usize = 4096;

const CORE_KINDS: [&str; MAX_CORE_KINDS] = ["cpu_core", "cpu_atom", "cpu_lowpower"];

/// The `perf_event_open` type of each kind of core, if this machine's CPU is hybrid.
pub fn core_kinds() -> Vec<u32> {
    let read = |name| fs::read_to_string(format!("/sys/bus/event_source/devices/{name}/type")).ok();
    CORE_KINDS.iter().filter_map(|name| read(name)?.trim().parse().ok()).collect()
}

/// Value, time enabled, time running, and the kernel's id of the counter.
type Reading = [u64; 4];

#[derive(Default)]
pub struct Readings {
    /// The region that began last.
    pub region: NameId,
    open: [VecDeque<(NameId, Option<Reading>)>; COUNTERS.len()],
    reported_missing: [bool; COUNTERS.len()],
}

impl Readings {
    /// For when the open regions will not end, or a lost reading would pair the wrong two.
    pub fn forget_open(&mut self) {
        self.open.iter_mut().for_each(VecDeque::clear);
    }

    pub fn take(
        &mut self,
        tag: Tag,
        words: &[u64],
        define: impl FnOnce(&str) -> NameId,
    ) -> Result<Option<MeasurementEvent>, Corrupt> {
        let index = tag.number as usize;
        let open = self.open.get_mut(index).ok_or(Corrupt)?;
        let reading = Reading::try_from(words).ok();
        if tag.detail == detail::BEGIN {
            if open.len() == MOST_OPEN {
                open.pop_front();
            }
            open.push_back((self.region, reading));
            return Ok(None);
        }
        // A forked child ends regions that its parent began.
        let Some((region, first)) = open.pop_back() else { return Ok(None) };
        let counter = define(COUNTERS[index].name);
        Ok(match first.zip(reading) {
            // The program has closed the counter within the region.
            Some((first, last)) if first[3] != last[3] => None,
            Some((first, last)) => {
                let [value, enabled_ns, running_ns] =
                    [0, 1, 2].map(|word| last[word].saturating_sub(first[word]));
                // The events of a hybrid CPU are not read at one instant.
                let running_ns = running_ns.min(enabled_ns);
                Some(MeasurementEvent::Counter { region, counter, value, enabled_ns, running_ns })
            }
            None if std::mem::replace(&mut self.reported_missing[index], true) => None,
            None => Some(MeasurementEvent::CounterMissing { counter }),
        })
    }
}
