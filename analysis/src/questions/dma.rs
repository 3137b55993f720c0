//! Device traffic, the buffers behind it, and how long their data waits for the CPU.

use hmtt_annotate::{Buffer, Placed};
use hmtt_protocol::Op;
use hmtt_protocol::event::{DmaAction, DmaDirection};
use rangemap::RangeMap;

use super::prelude::*;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {}

/// A device, and a direction or else `None` for coherent buffers.
type Flow = (u32, Option<DmaDirection>);

/// Data that a device has delivered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Delivery {
    /// Keeps it apart from a neighbour of the same time.
    start: u64,
    time: u64,
    flow: Flow,
    is_counted: bool,
}

pub(crate) enum Note {
    Mapped {
        flow: Flow,
        size: u64,
    },
    Ended {
        flow: Flow,
        lifetime: u64,
    },
    /// A device gets these addresses, so what they held will not be read.
    Given(Range<u64>),
    Delivered(Range<u64>, Delivery),
    Transfer(Flow, Op),
}

#[derive(Default)]
struct Totals {
    buffers: u64,
    mapped_bytes: u64,
    /// Lines read from memory and written to it.
    lines: [u64; 2],
    ended: u64,
    lifetime: u64,
    returned: u64,
    touched: u64,
    until_touch: u64,
}

#[derive(Default)]
pub(crate) struct Dma {
    flows: Vec<(Flow, Totals)>,
    /// What the CPU has not read yet.
    unread: RangeMap<u64, Delivery>,
    /// Spares most reads the look-up in `unread`.
    may_be_unread: FrameTable<bool>,
    sizes: Histogram,
    lifetimes: Histogram,
    delays: Histogram,
    cpu_lines: u64,
    /// Lines that devices read and wrote, lines of coherent buffers, and first touches.
    breakdown: Breakdown<4>,
}

impl Options {
    pub(crate) fn start(&self, setting: &Setting) -> Result<Dma, Error> {
        let trace = setting.trace;
        if !has_event(trace, |event| matches!(event, KernelEvent::Dma { .. }))? {
            let remedy = "`hmtt run --disk FILE` adds a device that does DMA, and `hmtt record -a` \
                          follows a real machine's";
            return Err(Error::lacks(trace, "no DMA events", remedy));
        }
        Ok(Dma::default())
    }
}

fn flow_of(buffer: &Buffer) -> Flow {
    (buffer.device, (!buffer.is_coherent).then_some(buffer.direction))
}

/// A buffer is mapped and ended by whichever task happens to run, so only time selects it.
fn look_at_event(placed: &Placed, batch: &Batch, setting: &Setting, notes: &mut Vec<Note>) {
    let Body::Kernel(KernelEvent::Dma { action, device, direction, paddr, size }) =
        placed.event.body
    else {
        return;
    };
    let (time, range) = (setting.trace.nanos(placed.cycle), paddr.0..paddr.0.saturating_add(size));
    let is_counted = setting.counted.contains(time);
    let deliver = |buffer: Buffer| {
        let (flow, range) = (flow_of(&buffer), range.start..range.end.min(buffer.end.0));
        let is_filled = !matches!(flow.1, None | Some(DmaDirection::ToDevice));
        let delivery = Delivery { start: range.start, time, flow, is_counted };
        (is_filled && !range.is_empty()).then_some(Note::Delivered(range, delivery))
    };
    match action {
        DmaAction::Map | DmaAction::AllocCoherent => {
            let flow = (device, (action == DmaAction::Map).then_some(direction));
            notes.extend(is_counted.then_some(Note::Mapped { flow, size }));
            notes.push(Note::Given(range));
        }
        DmaAction::Unmap | DmaAction::FreeCoherent => {
            let returned = batch.view.returned_buffer(paddr);
            let Some(buffer) = returned.filter(|buffer| buffer.device == device) else { return };
            let since = buffer.since.map(|since| setting.trace.nanos(since));
            if let Some(since) = since.filter(|&since| setting.counted.contains(since)) {
                let lifetime = time.saturating_sub(since);
                notes.push(Note::Ended { flow: flow_of(&buffer), lifetime });
            }
            notes.extend(deliver(buffer).filter(|_| buffer.is_with_device));
        }
        DmaAction::SyncForCpu => {
            // The view may have gone on to an unmapping that follows at once.
            let mut buffers = batch.view.buffers_at(paddr).chain(batch.view.returned_buffer(paddr));
            notes.extend(buffers.find(|buffer| buffer.device == device).and_then(deliver));
        }
        DmaAction::SyncForDevice => notes.push(Note::Given(range)),
    }
}

impl Analysis for Dma {
    const WANTS: Wants = Wants { events: true, ..Wants::MODEL };
    type Note = Note;

    fn look(batch: &Batch, setting: &Setting, notes: &mut Vec<Note>) {
        batch.events.iter().for_each(|placed| look_at_event(placed, batch, setting, notes));
        for (position, &owner) in batch.owners.iter().enumerate() {
            let source = batch.owner(owner).source;
            if matches!(source, Source::Dma | Source::CpuOrDevice) && batch.selected[position] {
                let record = batch.records[position];
                let is_meant = |buffer: &Buffer| match source {
                    Source::Dma => buffer.is_transfer(record.op()),
                    _ => buffer.is_coherent,
                };
                let buffer = batch.view.buffers_at(record.address()).find(is_meant);
                notes.extend(buffer.map(|buffer| Note::Transfer(flow_of(&buffer), record.op())));
            }
        }
    }

    fn note(&mut self, note: Note) {
        match note {
            Note::Mapped { flow, size } => {
                let totals = self.totals(flow);
                totals.buffers += 1;
                totals.mapped_bytes = totals.mapped_bytes.saturating_add(size);
                self.sizes.add(size);
            }
            Note::Ended { flow, lifetime } => {
                let totals = self.totals(flow);
                totals.ended += 1;
                totals.lifetime += lifetime;
                self.lifetimes.add(lifetime);
            }
            Note::Given(range) => while self.take_unread(&range).is_some() {},
            Note::Delivered(range, delivery) => {
                while self.take_unread(&range).is_some() {}
                self.totals(delivery.flow).returned += u64::from(delivery.is_counted);
                for frame in frames_of(PhysAddr(range.start), range.end - range.start) {
                    *self.may_be_unread.entry(frame) = true;
                }
                self.unread.insert(range, delivery);
            }
            Note::Transfer(flow, op) => self.totals(flow).lines[op as usize] += 1,
        }
    }

    fn accesses(&mut self, accesses: Accesses) {
        for access in accesses {
            let counter = match access.source() {
                Source::Dma => usize::from(access.is_write()),
                Source::CpuOrDevice => 2,
                _ => {
                    self.cpu_lines += u64::from(access.is_selected());
                    let hint = self.may_be_unread.get_mut(access.frame());
                    if hint.is_some_and(|hint| *hint) && !access.is_write() {
                        self.touch(access);
                    }
                    continue;
                }
            };
            if access.is_selected() {
                self.breakdown.count(access.labels(), counter);
            }
        }
    }

    fn finish(self, run: &Run) -> Result<Findings, Error> {
        // Without a bus trace the traffic is unknown, which is not zero.
        let bytes = |lines: u64| run.trace.has_bus().then_some(Cell::Bytes(lines * LINE_SIZE));
        let [read, written, either, _] = self.breakdown.total();
        let sum =
            |of: fn(&Totals) -> u64| self.flows.iter().map(|(_, totals)| of(totals)).sum::<u64>();
        let mut findings = Findings::default();
        findings.figure("dma_written_bytes", bytes(written));
        findings.figure("dma_read_bytes", bytes(read));
        findings.figure("cpu_or_device_bytes", bytes(either));
        findings.figure("cpu_bytes", bytes(self.cpu_lines));
        findings.figure("buffers", sum(|totals| totals.buffers));
        findings.say(format!(
            "Devices were given {} buffers, of {} in all.",
            Cell::Count(sum(|totals| totals.buffers)),
            Cell::Bytes(sum(|totals| totals.mapped_bytes))
        ));
        if run.trace.has_bus() {
            let [read, written, either, cpu] =
                [read, written, either, self.cpu_lines].map(|lines| Cell::Bytes(lines * LINE_SIZE));
            findings.say(format!(
                "They wrote {written} and read {read}; the CPU moved {cpu}, and {either} could be either."
            ));
        }
        let (touched, returned) = (sum(|totals| totals.touched), sum(|totals| totals.returned));
        if let Some(delay) = sum(|totals| totals.until_touch).checked_div(touched) {
            findings.say(format!(
                "The CPU read from {} of {} filled buffers, on average {} after it got them back.",
                Cell::Count(touched),
                Cell::Count(returned),
                Cell::nanos(delay)
            ));
        }
        self.report_devices(&mut findings, run, bytes);
        let layout = Layout {
            columns: "written_bytes read_bytes cpu_or_device_bytes first_touches",
            cells: &|[read, written, either, touches]: [u64; 4]| {
                row![bytes(written), bytes(read), bytes(either), touches]
            },
            weight: &|counts| counts.iter().sum::<u64>().into(),
            amount: &|counts| counts.iter().sum(),
        };
        self.breakdown.report(&mut findings, run, &layout);
        let heading = ("sizes", "Buffer sizes", Extent::Whole);
        findings.table(heading, "from below buffers share", self.sizes.rows(Cell::Bytes));
        let columns = "from_ns below_ns buffers share";
        let heading = ("lifetimes", "Buffer lifetimes", Extent::Whole);
        findings.table(heading, columns, self.lifetimes.rows(Cell::nanos));
        let heading = ("first_touch", "Time until the CPU first reads the data", Extent::Whole);
        findings.table(heading, columns, self.delays.rows(Cell::nanos));
        findings.note(
            "Inferred: the bus names no requester. An access is DMA while a device owns the \
             streaming buffer, and CPU or device in a coherent one.",
        );
        Ok(findings)
    }
}

impl Dma {
    fn totals(&mut self, flow: Flow) -> &mut Totals {
        let index = self.flows.iter().position(|(known, _)| *known == flow).unwrap_or_else(|| {
            self.flows.push((flow, Totals::default()));
            self.flows.len() - 1
        });
        &mut self.flows[index].1
    }

    /// Takes out the whole of one delivery that `range` touches.
    fn take_unread(&mut self, range: &Range<u64>) -> Option<Delivery> {
        let (whole, &delivery) = self.unread.overlapping(range).next()?;
        self.unread.remove(whole.clone());
        Some(delivery)
    }

    fn touch(&mut self, read: Cursor) {
        let delivery = self.take_unread(&(read.paddr().0..read.paddr().0 + LINE_SIZE));
        // Preparation overwrites the frame for its next owner, so the data was never used.
        let is_use = read.is_selected() && read.source() != Source::Preparation;
        if let Some(Delivery { time, flow, is_counted, .. }) = delivery.filter(|_| is_use) {
            let (delay, totals) = (read.time().saturating_sub(time), self.totals(flow));
            totals.returned += u64::from(!is_counted);
            totals.touched += 1;
            totals.until_touch += delay;
            self.delays.add(delay);
            self.breakdown.count(read.labels(), 3);
        }
        let page = read.frame().start().0;
        *self.may_be_unread.entry(read.frame()) = self.unread.overlaps(&(page..page + PAGE_SIZE));
    }

    fn report_devices(
        &self,
        findings: &mut Findings,
        run: &Run,
        bytes: impl Fn(u64) -> Option<Cell>,
    ) {
        let mut flows: Vec<_> =
            self.flows.iter().filter(|(_, t)| t.buffers > 0 || t.lines != [0; 2]).collect();
        flows.sort_by_key(|(_, totals)| {
            Reverse((totals.lines[0] + totals.lines[1], totals.mapped_bytes))
        });
        let rows = flows.into_iter().map(|((device, direction), totals)| {
            let direction = match direction {
                Some(DmaDirection::FromDevice) => "from device",
                Some(DmaDirection::ToDevice) => "to device",
                Some(DmaDirection::Both) => "both",
                None => "coherent",
            };
            row![
                run.catalogue().device(*device).unwrap_or("[unknown]"),
                direction,
                totals.buffers,
                Cell::Bytes(totals.mapped_bytes),
                bytes(totals.lines[1]),
                bytes(totals.lines[0]),
                totals.lifetime.checked_div(totals.ended).map(Cell::nanos),
                totals.until_touch.checked_div(totals.touched).map(Cell::nanos),
            ]
        });
        let columns = "device direction buffers mapped_bytes written_bytes read_bytes \
                       mean_lifetime_ns mean_until_touch_ns";
        findings.table(("devices", "By device and direction", Extent::Whole), columns, rows);
    }
}
