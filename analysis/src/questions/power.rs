//! DRAM energy from datasheet currents, beside what a meter and RAPL measured.

use std::path::PathBuf;

use hmtt_machine::dram::{Banks, Currents, Dram, Outcome, PagePolicy, Timing};
use hmtt_protocol::event::MeasurementEvent;

use super::memory::Memory;
use super::prelude::*;
use crate::meter::{self, Alignment, Measured};

const MOST_WINDOWS: usize = 1 << 17;
const PICO_TO_MILLI: f64 = 1e-9;

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub memory: Memory,
    /// The timeline's step, which doubles whenever it would have too many rows.
    pub interval_ns: u64,
    /// A power meter's CSV, the column to use if it has several, and where it lies in time.
    pub meter: Option<PathBuf>,
    pub meter_column: Option<String>,
    pub meter_offset: Option<Alignment>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            memory: Memory::default(),
            interval_ns: 1_000_000,
            meter: None,
            meter_column: None,
            meter_offset: None,
        }
    }
}

/// What RAPL measured in the `span` before `end`.
pub(crate) struct Reading {
    domain: String,
    end: u64,
    span: u64,
    microjoules: u64,
}

/// Picojoules for one rank: for each command, or for each nanosecond.
struct Costs {
    activate: f64,
    read: f64,
    write: f64,
    refresh_per_ns: f64,
    standby_per_ns: f64,
    /// On top of standby, while a row is open.
    open_per_ns: f64,
}

pub(crate) struct Power {
    dram: Dram,
    costs: Costs,
    ras: u64,
    banks: Banks,
    counted: CountedTime,
    /// Until when each rank has an open row.
    open_until: Vec<u64>,
    /// Activates, reads, writes, and nanoseconds that ranks had an open row.
    timeline: Timeline<Counts<4>>,
    breakdown: Breakdown<3>,
    meter: Option<(meter::Log, Option<Alignment>)>,
    rapl: meter::Rapl,
}

impl Options {
    pub(crate) fn start(&self, setting: &Setting) -> Result<Power, Error> {
        let (dram, _) = self.memory.load(setting.trace)?;
        let timing = dram.timing.ok_or_else(|| dram.lacks("timing"))?;
        let currents = dram.currents.ok_or_else(|| dram.lacks("power"))?;
        let read_log = |path: &PathBuf| meter::Log::read(path, self.meter_column.as_deref());
        Ok(Power {
            costs: Costs::new(timing, currents),
            ras: timing.ras.round() as u64,
            banks: Banks::new(&dram, dram.page_policy, Some(timing.refi)),
            open_until: vec![0; dram.map.ranks()],
            counted: setting.counted.clone(),
            timeline: Timeline::over(&setting.counted.bounds(), self.interval_ns, MOST_WINDOWS),
            breakdown: Breakdown::default(),
            meter: self
                .meter
                .as_ref()
                .map(read_log)
                .transpose()?
                .map(|log| (log, self.meter_offset)),
            rapl: meter::Rapl::new(self.interval_ns),
            dram,
        })
    }
}

impl Costs {
    /// Each datasheet current includes a standby current, which is taken out and counted once.
    fn new(timing: Timing, chip: Currents) -> Self {
        let volts = chip.vdd * chip.chips_per_rank;
        let standby = chip.idd3n * timing.ras + chip.idd2n * timing.rp;
        Self {
            activate: volts * (chip.idd0 * (timing.ras + timing.rp) - standby).max(0.0),
            read: volts * (chip.idd4r - chip.idd3n) * timing.burst,
            write: volts * (chip.idd4w - chip.idd3n) * timing.burst,
            refresh_per_ns: volts * (chip.idd5b - chip.idd3n) * timing.rfc / timing.refi,
            standby_per_ns: volts * chip.idd2n,
            open_per_ns: volts * (chip.idd3n - chip.idd2n),
        }
    }

    /// Millijoules of activates, reads and writes.
    fn of_commands(&self, [activates, reads, writes]: [u64; 3]) -> [f64; 3] {
        [(activates, self.activate), (reads, self.read), (writes, self.write)]
            .map(|(count, cost)| count as f64 * cost * PICO_TO_MILLI)
    }
}

impl Analysis for Power {
    const WANTS: Wants = Wants { events: true, ..Wants::MODEL };
    type Note = Reading;

    fn look(batch: &Batch, setting: &Setting, readings: &mut Vec<Reading>) {
        for placed in batch.events {
            if let Body::Measurement(MeasurementEvent::Energy { ref domain, microjoules }) =
                placed.event.body
            {
                let (end, span) = (setting.trace.nanos(placed.cycle), placed.event.span.0);
                readings.push(Reading { domain: domain.clone(), end, span, microjoules });
            }
        }
    }

    fn note(&mut self, Reading { domain, end, span, microjoules }: Reading) {
        self.rapl.add(&domain, end, span, microjoules);
    }

    fn accesses(&mut self, accesses: Accesses) {
        for access in accesses {
            let time = access.time();
            let (outcome, bank) = self.banks.access(access.paddr(), time);
            let until = match self.dram.page_policy {
                PagePolicy::Open => self.banks.closes_at(bank),
                PagePolicy::Closed => time + self.ras,
            };
            let open_until = &mut self.open_until[self.dram.map.rank_of(bank)];
            if until > *open_until {
                let from = time.max(std::mem::replace(open_until, until));
                self.count_open(from..until);
            }
            if access.is_selected() {
                let ([read, write], activate) = (access.counts(), (outcome != Outcome::Hit).into());
                self.timeline.at(time).merge(&Counts([activate, read, write, 0]));
                self.breakdown.add(access.labels(), [activate, read, write]);
            }
        }
    }

    fn finish(self, run: &Run) -> Result<Findings, Error> {
        let commands = self.breakdown.total();
        let mut findings = Findings::default();
        if commands == [0; 3] && !self.rapl.is_empty() {
            findings.say("There are no bus accesses to model, so this is only what RAPL measured.");
            self.rapl.report_alone(&mut findings, &self.counted);
            return Ok(findings);
        }
        run.require_every_access(commands[1] + commands[2])?;
        let bounds = self.counted.bounds();
        let windows: Vec<Range<u64>> = (0..self.timeline.windows.len())
            .map(|index| (self.timeline.start_of(index), self.timeline.start_of(index + 1)))
            .map(|(start, end)| start.max(bounds.start)..end.min(bounds.end))
            .collect();
        let energies = windows.iter().zip(&self.timeline.windows);
        let energies: Vec<[f64; 5]> =
            energies.map(|(span, sum)| self.energy(span, sum.0)).collect();
        self.report_total(&mut findings, &energies, self.counted.total());
        findings.figure("activates", commands[0]);
        findings.figure("interval_ns", Cell::nanos(self.timeline.width));
        let millijoules = |counts| self.costs.of_commands(counts).iter().sum::<f64>();
        let layout = Layout {
            columns: "energy_mj activates reads writes",
            cells: &|counts: [u64; 3]| row![millijoules(counts), counts[0], counts[1], counts[2]],
            weight: &|counts| (millijoules(counts) / PICO_TO_MILLI) as u128,
            amount: &|[_, reads, writes]| reads + writes,
        };
        self.breakdown.report(&mut findings, run, &layout);
        self.report_timeline(&mut findings, run, &windows, &energies)?;
        findings.note(format!(
            "Modelled from the datasheet currents of {}, with {} pages and refresh; without \
             power-down, I/O and termination, or the VPP supply.",
            self.dram.name,
            self.dram.page_policy.name()
        ));
        let filter = run.trace.filter();
        if filter.has_processes() || filter.has_objects() || filter.region.is_some() {
            findings.note(
                "Refresh, background and measured power are the whole machine's, for the time that \
                 the filters select.",
            );
        }
        Ok(findings)
    }
}

/// The start of the trace in nanoseconds since 1970, if the capture says.
fn unix_start_ns(trace: &Trace) -> Result<Option<i64>, Error> {
    let offset = trace.catalogue().session().map(|session| session.unix_offset_ns);
    let Some(offset) = offset.filter(|&offset| offset != 0) else { return Ok(None) };
    for placed in trace.earlier_events().chain(trace.events()) {
        let placed = placed?;
        if placed.marker.is_some() || !trace.has_bus() {
            let start = placed.event.time.0.wrapping_sub(trace.nanos(placed.cycle));
            return Ok(Some(offset.saturating_add(start as i64)));
        }
    }
    Ok(None)
}

const PARTS: [(&str, &str); 5] = [
    ("activate", "activate_mj"),
    ("read", "read_mj"),
    ("write", "write_mj"),
    ("refresh", "refresh_mj"),
    ("background", "background_mj"),
];

fn milliwatts(millijoules: f64, nanoseconds: u64) -> f64 {
    millijoules * 1e9 / nanoseconds.max(1) as f64
}

impl Power {
    /// Gives each window its counted part of the time for which a rank has an open row.
    #[inline]
    fn count_open(&mut self, open: Range<u64>) {
        for counted in self.counted.ranges_from(open.start).take_while(|it| it.start < open.end) {
            let (mut from, end) = (open.start.max(counted.start), open.end.min(counted.end));
            while from < end {
                let until = end.min(self.timeline.end_of_window(from));
                self.timeline.at(from).0[3] += until - from;
                from = until;
            }
        }
    }

    /// Millijoules of each of `PARTS`.
    fn energy(&self, span: &Range<u64>, [activates, reads, writes, open]: [u64; 4]) -> [f64; 5] {
        let [activate, read, write] = self.costs.of_commands([activates, reads, writes]);
        let rank_time = self.counted.within(span) as f64 * self.open_until.len() as f64;
        let refresh = rank_time * self.costs.refresh_per_ns;
        let background =
            rank_time * self.costs.standby_per_ns + open as f64 * self.costs.open_per_ns;
        [activate, read, write, refresh * PICO_TO_MILLI, background * PICO_TO_MILLI]
    }

    fn report_total(&self, findings: &mut Findings, energies: &[[f64; 5]], duration: u64) {
        let parts: [f64; 5] = std::array::from_fn(|part| energies.iter().map(|e| e[part]).sum());
        let total: f64 = parts.iter().sum();
        findings.figure("total_mj", total);
        PARTS.iter().zip(parts).for_each(|((_, key), energy)| findings.figure(key, energy));
        findings.figure("mean_mw", milliwatts(total, duration));
        findings.figure("duration_ns", Cell::nanos(duration));
        findings.say(format!(
            "DRAM used {} mJ in {}, or {} mW on average; accesses caused {} of that.",
            Cell::Real(total),
            Cell::nanos(duration),
            Cell::Real(milliwatts(total, duration)),
            Cell::Share(parts[..3].iter().sum::<f64>() / total)
        ));
        let rows = PARTS.iter().zip(parts).map(|((name, _), energy)| {
            row![*name, energy, milliwatts(energy, duration), Cell::Share(energy / total)]
        });
        findings.table(("parts", "By cause", Extent::Whole), "part energy_mj mean_mw share", rows);
    }

    fn report_timeline(
        &self,
        findings: &mut Findings,
        run: &Run,
        windows: &[Range<u64>],
        energies: &[[f64; 5]],
    ) -> Result<(), Error> {
        let power = |(span, parts): (&Range<u64>, &[f64; 5])| {
            let time = self.counted.within(span);
            (time > 0).then(|| milliwatts(parts.iter().sum(), time))
        };
        let model: Vec<Option<f64>> = windows.iter().zip(energies).map(power).collect();
        let known = model.iter().zip(windows).filter_map(|(power, span)| Some(((*power)?, span)));
        if let Some((peak, span)) = known.max_by(|a, b| a.0.total_cmp(&b.0)) {
            findings.figure("peak_mw", peak);
            let (peak, at) = (Cell::Real(peak), Cell::nanos(span.start));
            findings.say(format!("The peak was {peak} mW, in the interval from {at}."));
        }
        let mut measured = Measured::new(windows, &model, &self.counted);
        let meter = match &self.meter {
            Some((log, alignment)) => {
                measured.add_meter(findings, log, *alignment, unix_start_ns(run.trace)?)?
            }
            None => vec![None; windows.len()],
        };
        let rapl = measured.add_rapl(&self.rapl);
        measured.report(findings);
        let rows = windows.iter().zip(energies).enumerate().map(|(index, (span, parts))| {
            let mut row = row![Cell::nanos(span.start), model[index], meter[index], rapl[index]];
            row.extend(parts.map(Cell::from));
            row
        });
        let columns = "start_ns total_mw meter_mw rapl_mw activate_mj read_mj write_mj refresh_mj background_mj";
        findings.table(("timeline", "Over time", Extent::Detail), columns, rows);
        Ok(())
    }
}
