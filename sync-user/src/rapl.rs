//! Energy, from the RAPL counters that the kernel's powercap folder shows.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use hmtt_protocol::Nanos;
use hmtt_protocol::event::{Body, Event, MeasurementEvent};

use crate::Source;

const POWERCAP: &str = "/sys/class/powercap";
/// AMD's zones have this name too. Those of `intel-rapl-mmio` repeat them, and are left out.
const ZONE_PREFIX: &str = "intel-rapl:";
/// The hardware updates its counters about this often.
const SHORTEST_SPAN_NS: u64 = 1_000_000;

pub struct Rapl {
    domains: Vec<Domain>,
}

struct Domain {
    /// Such as `package-0` or `package-0/dram`.
    name: String,
    counter: File,
    /// The counter returns to zero after this many microjoules.
    range: u64,
    last: Option<(Nanos, u64)>,
}

impl Rapl {
    /// `None` on a machine with no counters that we may read.
    pub fn of_this_machine() -> Option<Self> {
        Self::open(Path::new(POWERCAP))
    }

    fn open(powercap: &Path) -> Option<Self> {
        let zones = fs::read_dir(powercap).ok()?.flatten();
        let zones = zones.filter_map(|zone| zone.file_name().into_string().ok());
        let mut domains: Vec<Domain> =
            zones.filter_map(|zone| Domain::open(powercap, &zone)).collect();
        domains.sort_by(|one, other| one.name.cmp(&other.name));
        (!domains.is_empty()).then_some(Self { domains })
    }
}

impl Source for Rapl {
    fn poll(&mut self, now: Nanos, events: &mut Vec<Event>) {
        events.extend(self.domains.iter_mut().filter_map(|domain| domain.used(now)));
    }
}

impl Domain {
    fn open(powercap: &Path, zone: &str) -> Option<Self> {
        let text = |zone: &str, file| {
            Some(fs::read_to_string(powercap.join(zone).join(file)).ok()?.trim().to_owned())
        };
        let mut name = text(zone, "name")?;
        if let Some((package, _)) = zone.strip_prefix(ZONE_PREFIX)?.split_once(':') {
            name = format!("{}/{name}", text(&format!("{ZONE_PREFIX}{package}"), "name")?);
        }
        let range = text(zone, "max_energy_range_uj")?.parse().ok()?;
        let counter = File::open(powercap.join(zone).join("energy_uj")).ok()?;
        Some(Self { name, counter, range, last: None })
    }

    /// A counter that failed to read or did not move gives no event, rather than a false zero:
    /// the next event's span covers that time.
    fn used(&mut self, now: Nanos) -> Option<Event> {
        if self.last.is_some_and(|(then, _)| now.0 < then.0 + SHORTEST_SPAN_NS) {
            return None;
        }
        let reading =
            self.read().filter(|reading| self.last.is_none_or(|last| last.1 != *reading))?;
        let (then, before) = self.last.replace((now, reading))?;
        let wrapped = || self.range.saturating_sub(before) + reading;
        let microjoules = reading.checked_sub(before).unwrap_or_else(wrapped);
        let energy = MeasurementEvent::Energy { domain: self.name.clone(), microjoules };
        let span = Nanos(now.0 - then.0);
        Some(Event { time: now, span, pid: 0, tid: 0, mark: None, body: Body::Measurement(energy) })
    }

    fn read(&self) -> Option<u64> {
        let mut digits = [0; 24];
        let length = self.counter.read_at(&mut digits, 0).ok()?;
        str::from_utf8(&digits[..length]).ok()?.trim().parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(powercap: &Path, zone: &str, name: &str, energy: &str) {
        let zone = powercap.join(zone);
        fs::create_dir_all(&zone).unwrap();
        for (file, text) in [("name", name), ("max_energy_range_uj", "1000"), ("energy_uj", energy)]
        {
            fs::write(zone.join(file), format!("{text}\n")).unwrap();
        }
    }

    /// Each domain's name, microjoules and span in milliseconds.
    fn poll(rapl: &mut Rapl, millisecond: u64) -> Vec<String> {
        let mut events = Vec::new();
        rapl.poll(Nanos(millisecond * 1_000_000), &mut events);
        let shown = events.into_iter().map(|event| match event.body {
            Body::Measurement(MeasurementEvent::Energy { domain, microjoules }) => {
                format!("{domain} {microjoules} {}", event.span.0 / 1_000_000)
            }
            other => panic!("{other:?}"),
        });
        shown.collect()
    }

    #[test]
    fn energy_is_what_each_domain_gained_across_wraps_and_failed_reads() {
        let folder = tempfile::tempdir().unwrap();
        let advance = |package, dram| {
            set(folder.path(), "intel-rapl:0", "package-0", package);
            set(folder.path(), "intel-rapl-mmio:0", "package-0", package);
            set(folder.path(), "intel-rapl:0:1", "dram", dram);
        };
        advance("100", "900");
        let mut rapl = Rapl::open(folder.path()).unwrap();
        assert!(poll(&mut rapl, 10).is_empty());
        advance("350", "20");
        assert_eq!(poll(&mut rapl, 30), ["package-0 250 20", "package-0/dram 120 20"]);
        advance("", "20");
        assert!(poll(&mut rapl, 50).is_empty());
        advance("400", "25");
        assert_eq!(poll(&mut rapl, 70), ["package-0 50 40", "package-0/dram 5 40"]);
    }

    #[test]
    fn a_machine_without_rapl_has_no_source() {
        let folder = tempfile::tempdir().unwrap();
        assert!(Rapl::open(folder.path()).is_none());
        assert!(Rapl::open(&folder.path().join("absent")).is_none());
    }
}
