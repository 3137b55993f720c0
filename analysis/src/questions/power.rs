//! DRAM energy from datasheet currents, beside what a meter and RAPL measured.

use std::path::PathBuf;

use super::prelude::*;
use crate::meter::{self, Alignment, Measured};
use hmtt_machine::dram::{Banks, Currents, Dram, Outcome, PagePolicy, Timing};

const MOST_WINDOWS: usize = 1 << 17;
const PICO_TO_MILLI: f64 = 1e-9;

/// DRAM energy over time from datasheet currents, beside a meter's log and RAPL
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    memory: super::Memory,
    /// The timeline's step, which doubles whenever it would have over 131,072 rows
    #[arg(long, value_name = "TIME", default_value = "1ms", value_parser = super::positive_time)]
    interval: u64,
    /// A power meter's CSV
    #[arg(long, value_name = "FILE")]
    meter: Option<PathBuf>,
    /// The meter's column to use, if it has several
    #[arg(long, value_name = "NAME", requires = "meter")]
    meter_column: Option<String>,
    /// When in the trace the meter's first row was taken (may be negative), or `fit` to find
    /// that by correlation [default: by its time stamps if they have a zone, or else 0]
    #[arg(long, value_name = "TIME|fit", requires = "meter", allow_hyphen_values = true)]
    meter_offset: Option<Alignment>,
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

struct Power {
    dram: Dram,
    costs: Costs,
    ras: u64,
    banks: Banks,
    /// Until when each rank has an open row.
    open_until: Vec<u64>,
    /// Activates, reads, writes, and nanoseconds that ranks had an open row.
    timeline: Timeline<Counts<4>>,
    breakdown: Breakdown<3>,
    meter: Option<(meter::Log, Option<Alignment>)>,
    rapl: meter::Rapl,
}

impl Options {
    pub(crate) fn start(&self, trace: &Trace) -> Result<Box<dyn Analysis>, Error> {
        let dram = self.memory.load()?;
        let timing = dram.timing.ok_or_else(|| dram.lacks("timing"))?;
        let currents = dram.currents.ok_or_else(|| dram.lacks("power"))?;
        let read_log = |path: &PathBuf| meter::Log::read(path, self.meter_column.as_deref());
        Ok(Box::new(Power {
            costs: Costs::new(timing, currents),
            ras: timing.ras.round() as u64,
            banks: Banks::new(&dram, dram.page_policy, Some(timing.refi)),
            open_until: vec![0; dram.map.ranks()],
            timeline: Timeline::over(&span_of(trace), self.interval, MOST_WINDOWS),
            breakdown: Breakdown::default(),
            meter: self
                .meter
                .as_ref()
                .map(read_log)
                .transpose()?
                .map(|log| (log, self.meter_offset)),
            rapl: meter::Rapl::new(self.interval),
            dram,
        }))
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
    fn event(&mut self, happening: &Happening) {
        if let Body::Measurement(MeasurementEvent::Energy { domain, microjoules }) =
            &happening.event.body
        {
            self.rapl.add(domain, happening.time, happening.event.span.0, *microjoules);
        }
    }

    fn bursts(&mut self, bursts: Bursts) {
        for burst in bursts {
            let (counted, mut activates) = (u64::from(burst.common.selected), 0);
            for &touch in burst.touches {
                let time = touch.time();
                let (outcome, bank) = self.banks.access(burst.paddr(touch), time);
                let until = match self.dram.page_policy {
                    PagePolicy::Open => self.banks.closes_at(bank),
                    PagePolicy::Closed => time + self.ras,
                };
                let open_until = &mut self.open_until[self.dram.map.rank_of(bank)];
                let window = &mut self.timeline.at(time).0;
                window[3] += until.saturating_sub(time.max(*open_until));
                *open_until = until.max(*open_until);
                let activate = counted & u64::from(outcome != Outcome::Hit);
                activates += activate;
                window[0] += activate;
                window[1 + usize::from(touch.is_write())] += counted;
            }
            let [reads, writes] = burst.counts().map(|count| count * counted);
            self.breakdown.add(
                burst.common.owner,
                burst.common.process,
                [activates, reads, writes],
            );
        }
    }

    fn finish(mut self: Box<Self>, run: &Run) -> Result<Findings, Error> {
        let commands = self.breakdown.total();
        let mut findings = Findings::default();
        if commands == [0; 3] && !self.rapl.is_empty() {
            findings.say("There are no bus accesses to model, so this is only what RAPL measured.");
            self.rapl.report_alone(&mut findings, run.span.start);
            return Ok(findings);
        }
        run.require_every_access(commands[1] + commands[2])?;
        let span = run.span.start..run.span.end.max(run.span.start + 1);
        // Rows stay open past the end of the trace, which is not counted.
        let overhang: u64 =
            self.open_until.iter().map(|until| until.saturating_sub(span.end)).sum();
        let last = &mut self.timeline.at(span.end - 1).0[3];
        *last -= overhang.min(*last);

        let windows: Vec<Range<u64>> = (0..self.timeline.windows.len())
            .map(|index| (self.timeline.start_of(index), self.timeline.start_of(index + 1)))
            .map(|(start, end)| start.max(span.start)..end.min(span.end))
            .collect();
        let energies = windows.iter().zip(&self.timeline.windows);
        let energies: Vec<[f64; 5]> =
            energies.map(|(span, sum)| self.energy(span, sum.0)).collect();
        self.report_total(&mut findings, &energies, span.end - span.start);
        findings.figure("activates", commands[0]);
        findings.figure("interval_ns", Cell::nanos(self.timeline.width));
        let millijoules = |counts| self.costs.of_commands(counts).iter().sum::<f64>();
        let cells = |counts: [u64; 3]| row![millijoules(counts), counts[0], counts[1], counts[2]];
        let weight = |counts| (millijoules(counts) / PICO_TO_MILLI) as u64;
        self.breakdown.report(
            &mut findings,
            run,
            "energy_mj activates reads writes",
            weight,
            cells,
        );
        self.report_timeline(&mut findings, run, &windows, &energies)?;
        findings.note(format!(
            "Modelled from the datasheet currents of {}, with {} pages and refresh; without \
             power-down, I/O and termination, or the VPP supply.",
            self.dram.name,
            self.dram.page_policy.name()
        ));
        if !run.trace.filter().pids.is_empty() || run.trace.filter().region.is_some() {
            findings.note("Refresh, background and measured power are the whole machine's.");
        }
        Ok(findings)
    }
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
    /// Millijoules of each of `PARTS`.
    fn energy(&self, span: &Range<u64>, [activates, reads, writes, open]: [u64; 4]) -> [f64; 5] {
        let [activate, read, write] = self.costs.of_commands([activates, reads, writes]);
        let rank_time = span.end.saturating_sub(span.start) as f64 * self.open_until.len() as f64;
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
            milliwatts(parts.iter().sum(), span.end.saturating_sub(span.start))
        };
        let model: Vec<f64> = windows.iter().zip(energies).map(power).collect();
        if let Some((peak, span)) = model.iter().zip(windows).max_by(|a, b| a.0.total_cmp(b.0)) {
            findings.figure("peak_mw", *peak);
            let (peak, at) = (Cell::Real(*peak), Cell::nanos(span.start));
            findings.say(format!("The peak was {peak} mW, in the interval from {at}."));
        }
        let mut measured = Measured::new(windows, &model);
        let meter = match &self.meter {
            Some((log, alignment)) => {
                measured.add_meter(findings, log, *alignment, run.unix_start_ns)?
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
