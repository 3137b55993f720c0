//! Writes samples as records with details, among the events of their processes.

use hmtt_protocol::event::{Body, Event, KernelEvent, MeasurementEvent, MemoryLevel, Session};
use hmtt_protocol::{
    BusRecord, Cycles, Frame, Mark, Nanos, PAGE_SHIFT, PAGE_SIZE, PhysAddr, SpaceId, VirtAddr,
};
use hmtt_symbols::Describer;
use rustc_hash::FxHashMap;

use super::join::{Joined, Next};
use super::record::Record;
use super::sample::Sample;
use super::tasks::Tasks;
use crate::error::Result;
use crate::reader::Capture;
use crate::writer::Writer;

/// Pages whose frame is not known are numbered from here on, far above any machine's memory.
const STAND_INS: PhysAddr = PhysAddr(1 << 51);
/// Bounds the loss that a damaged record can claim.
const MAX_LOSS: u64 = u32::MAX as u64;

#[derive(Default)]
pub(super) struct Counts {
    pub samples: u64,
    pub joined: u64,
    pub in_kernel: u64,
    lost_in_all: u64,
    lost: u64,
    filtered: u64,
    /// The shortest and the longest.
    periods: Option<(u64, u64)>,
    from_memory: u64,
    without_frame: u64,
    without_address: u64,
}

impl Counts {
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let Self { samples, from_memory, without_frame, without_address, filtered, .. } = *self;
        let notes = [
            Some(format!(
                "These are {samples} samples of loads and stores, not a complete trace; \
                 {from_memory} of them are known to have reached memory."
            )),
            (without_frame > 0).then(|| {
                format!(
                    "Samples without a physical address: {without_frame}. Their pages have stand-in \
                     addresses from {STAND_INS} on, which say nothing of rows, banks or caches. \
                     A page fault has none, and a load or store needs --phys-data, as root."
                )
            }),
            (without_address > 0).then(|| {
                format!("Samples without a data address, which were left out: {without_address}.")
            }),
            (filtered > 0).then(|| format!("Samples that perf's filter left out: {filtered}.")),
            self.periods.filter(|(least, most)| least != most).map(|(least, most)| {
                format!(
                    "Each sample counts as one access, but stands for {least} to {most}, so plain \
                     counts are skewed; go by a report's weighted ones, or record with -c N."
                )
            }),
        ];
        notes.into_iter().flatten()
    }
}

pub(super) struct Output<'a> {
    writer: &'a Writer,
    pub tasks: Tasks,
    pub counts: Counts,
    describer: Describer,
    joined: Option<Joined<'a>>,
    /// Written before the first event.
    session: Option<Session>,
    origin: u64,
    now: u64,
    stand_ins: FxHashMap<(Option<SpaceId>, u64), Frame>,
}

impl<'a> Output<'a> {
    pub fn new(
        writer: &'a Writer,
        session: Session,
        capture: Option<&'a Capture>,
        describer: Describer,
    ) -> Self {
        Self {
            writer,
            tasks: Tasks::default(),
            joined: capture.map(Joined::new),
            session: Some(session),
            origin: 0,
            now: 0,
            describer,
            stand_ins: FxHashMap::default(),
            counts: Counts::default(),
        }
    }

    pub fn take(&mut self, record: Record) -> Result<()> {
        match record {
            Record::Sample(sample) if sample.vaddr.0 != 0 => self.sample(sample)?,
            Record::Sample(_) => self.counts.without_address += 1,
            Record::Task(task) => {
                if let Some((pid, space)) = self.tasks.note(task) {
                    self.write(pid, pid, Body::Kernel(KernelEvent::ProcessEnd { space }))?;
                }
            }
            Record::Lost(count) => self.lose(count)?,
            Record::LostInAll(count) => self.counts.lost_in_all += count.min(MAX_LOSS),
            Record::Filtered(count) => self.counts.filtered += count.min(MAX_LOSS),
            Record::Unreadable => self.lose(1)?,
        }
        Ok(())
    }

    fn lose(&mut self, count: u64) -> Result<()> {
        self.counts.lost += count.min(MAX_LOSS);
        self.writer.bus().lose(count.min(MAX_LOSS))
    }

    fn sample(&mut self, sample: Sample) -> Result<()> {
        let Sample { pid, tid, ip, vaddr, op, latency, level, .. } = sample;
        self.catch_up(sample.time)?;
        self.advance(sample.time)?;

        let mut before = Vec::new();
        let followed = self.joined.as_ref().and_then(|joined| joined.space(pid));
        let is_user = vaddr.0 < 1 << 63;
        let has_process = is_user || pid != 0 && pid != u32::MAX;
        let space =
            followed.or_else(|| has_process.then(|| self.tasks.introduce(&sample, &mut before)));
        let joined = self.joined.as_ref().zip(followed);
        let recorded = joined.and_then(|(joined, space)| joined.frame(space, vaddr));
        let is_current = joined.is_some_and(|(joined, space)| joined.is_current(space));
        let known = sample.paddr.map(PhysAddr::frame).or(recorded.filter(|_| is_current));
        let frame = known.unwrap_or_else(|| self.stand_in(space.filter(|_| is_user), vaddr));

        let address = PhysAddr(frame.start().0 + vaddr.0 % PAGE_SIZE);
        let paddr = known.map(|_| address);
        before.into_iter().try_for_each(|event| self.write(pid, tid, Body::Kernel(event)))?;
        let event = MeasurementEvent::Sample { ip, vaddr, paddr, op, weight: latency, level };
        self.write(pid, tid, Body::Measurement(event))?;
        let record = BusRecord::new(Cycles(self.now), address, op);
        self.writer.bus().write_detailed(record, &sample.details(space))?;
        self.counts.samples += 1;
        if let Some(period) = sample.period {
            let (least, most) = self.counts.periods.unwrap_or((period, period));
            self.counts.periods = Some((least.min(period), most.max(period)));
        }
        self.counts.joined += u64::from(followed.is_some());
        self.counts.from_memory += u64::from(level == MemoryLevel::Memory);
        self.counts.without_frame += u64::from(known.is_none());
        self.counts.in_kernel += u64::from((ip.0 as i64) < 0);
        Ok(())
    }

    /// `kernel_symbols` is a list like `/proc/kallsyms`.
    pub fn finish(mut self, kernel_symbols: String) -> Result<Counts> {
        self.catch_up(u64::MAX)?;
        self.describer.name_code([], kernel_symbols);
        self.describer.finish().into_iter().try_for_each(|event| self.write_placed(event))?;
        self.lose(self.counts.lost_in_all.saturating_sub(self.counts.lost))?;
        Ok(self.counts)
    }

    fn stand_in(&mut self, owner: Option<SpaceId>, vaddr: VirtAddr) -> Frame {
        let next = Frame(STAND_INS.frame().0 + self.stand_ins.len() as u64);
        *self.stand_ins.entry((owner, vaddr.0 >> PAGE_SHIFT)).or_insert(next)
    }

    /// Copies the joined capture's events up to `time`.
    fn catch_up(&mut self, time: u64) -> Result<()> {
        while let Some(next) = self.joined.as_mut().and_then(|joined| joined.next(time)) {
            match next {
                Next::Lost(count) => self.writer.events().lose(count)?,
                Next::Event(Event {
                    body: Body::Kernel(KernelEvent::Session(session)), ..
                }) => {
                    self.session = self.session.take().map(|_| *session);
                }
                Next::Event(event) => {
                    self.advance(event.time.0)?;
                    self.write_placed(event)?;
                }
            }
        }
        Ok(())
    }

    /// Moves on to `time`. The first call starts the capture's clock.
    fn advance(&mut self, time: u64) -> Result<()> {
        if let Some(session) = self.session.take() {
            self.origin = time;
            let unix_offset_ns = match session.unix_offset_ns {
                0 => 0,
                offset => offset.wrapping_add_unsigned(time),
            };
            let session = Session { window: None, unix_offset_ns, ..session };
            self.write(0, 0, Body::Kernel(KernelEvent::Session(Box::new(session))))?;
        }
        self.now = self.now.max(time.saturating_sub(self.origin));
        Ok(())
    }

    fn write(&mut self, pid: u32, tid: u32, body: Body) -> Result<()> {
        self.write_placed(Event { time: Nanos(0), span: Nanos(0), pid, tid, mark: None, body })
    }

    /// Puts the event before the next sample.
    fn write_placed(&mut self, event: Event) -> Result<()> {
        let (time, mark) =
            (Nanos(self.now), Some(Mark { stream: 0, sequence: self.counts.samples }));
        let mut all = self.describer.see(&event).into_iter().chain([event]);
        all.try_for_each(|event| self.writer.events().write(&[Event { time, mark, ..event }]))
    }
}
