//! Device traffic, the buffers behind it, and how long their data waits for the CPU.

use std::collections::BTreeMap;

use hmtt_protocol::event::{DmaAction, DmaDirection};

use super::prelude::*;

/// How many buffers that start before an address are tried for one that holds it.
const OVERLAPS: usize = 16;

/// Device traffic apart from the CPU's, its buffers, and when the CPU first touches their data
#[derive(clap::Args)]
pub struct Options {}

/// A device, and a direction or else `None` for coherent buffers.
type Flow = (u32, Option<DmaDirection>);

#[derive(Clone, Copy)]
struct Buffer {
    end: u64,
    since: u64,
    /// An index into `Dma::flows`.
    flow: usize,
    selected: bool,
    /// Whether the CPU has not had it back since the device last got it.
    with_device: bool,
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
struct Dma {
    flows: Vec<(Flow, Totals)>,
    /// By start and device.
    mapped: BTreeMap<(u64, u32), Buffer>,
    /// By start: data that a device has delivered and the CPU has not read. None overlap.
    unread: BTreeMap<u64, Buffer>,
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
    pub(crate) fn start(&self, trace: &Trace) -> Result<Box<dyn Analysis>, Error> {
        if !has_event(trace, |event| matches!(event, KernelEvent::Dma { .. }))? {
            let remedy = "`hmtt run --disk FILE` adds a device that does DMA, and `hmtt record -a` \
                          follows a real machine's";
            return Err(Error::lacks(trace, "no DMA events", remedy));
        }
        Ok(Box::<Dma>::default())
    }
}

impl Analysis for Dma {
    fn event(&mut self, happening: &Happening) {
        let Body::Kernel(KernelEvent::Dma { action, device, direction, paddr, size }) =
            happening.event.body
        else {
            return;
        };
        // A buffer is mapped and ended by whichever task happens to run, so only time selects it.
        let (time, selected) = (happening.time, happening.in_range);
        let range = paddr.0..paddr.0.saturating_add(size);
        match action {
            DmaAction::Map | DmaAction::AllocCoherent => {
                let flow = self.flow((device, (action == DmaAction::Map).then_some(direction)));
                self.forget_unread(&range);
                let buffer =
                    Buffer { end: range.end, since: time, flow, selected, with_device: true };
                self.mapped.insert((range.start, device), buffer);
                if selected {
                    self.flows[flow].1.buffers += 1;
                    self.flows[flow].1.mapped_bytes += size;
                    self.sizes.add(size);
                }
            }
            DmaAction::Unmap | DmaAction::FreeCoherent => {
                let Some(buffer) = self.mapped.remove(&(range.start, device)) else { return };
                if buffer.selected {
                    let lifetime = time.saturating_sub(buffer.since);
                    self.flows[buffer.flow].1.ended += 1;
                    self.flows[buffer.flow].1.lifetime += lifetime;
                    self.lifetimes.add(lifetime);
                }
                if buffer.with_device {
                    self.deliver(range.start, Buffer { since: time, selected, ..buffer });
                }
            }
            DmaAction::SyncForCpu | DmaAction::SyncForDevice => {
                let Some(buffer) = self.holding(range.start..range.start + 1) else { return };
                buffer.with_device = action == DmaAction::SyncForDevice;
                let part =
                    Buffer { end: range.end.min(buffer.end), since: time, selected, ..*buffer };
                if part.with_device {
                    self.forget_unread(&range)
                } else {
                    self.deliver(range.start, part)
                }
            }
        }
    }

    fn bursts(&mut self, bursts: Bursts) {
        for burst in bursts {
            if matches!(burst.common.origin, Origin::Dma | Origin::CpuOrDevice) {
                burst.accesses().for_each(|access| self.count_transfer(&access));
                continue;
            }
            self.cpu_lines += if burst.common.selected { burst.touches.len() as u64 } else { 0 };
            if !self.unread.is_empty()
                && self.may_be_unread.get_mut(burst.common.frame).is_some_and(|hint| *hint)
            {
                let reads = burst.accesses().filter(|access| access.op == Op::Read);
                reads.for_each(|read| self.touch(&read));
            }
        }
    }

    fn finish(self: Box<Self>, run: &Run) -> Result<Findings, Error> {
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
        let cells = |[read, written, either, touches]: [u64; 4]| {
            row![bytes(written), bytes(read), bytes(either), touches]
        };
        let columns = "written_bytes read_bytes cpu_or_device_bytes first_touches";
        self.breakdown.report(&mut findings, run, columns, |counts| counts.iter().sum(), cells);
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
    fn flow(&mut self, flow: Flow) -> usize {
        self.flows.iter().position(|(known, _)| *known == flow).unwrap_or_else(|| {
            self.flows.push((flow, Totals::default()));
            self.flows.len() - 1
        })
    }

    fn holding(&mut self, range: Range<u64>) -> Option<&mut Buffer> {
        let before = self.mapped.range_mut(..(range.end, 0)).rev().take(OVERLAPS);
        before.map(|(_, buffer)| buffer).find(|buffer| buffer.end > range.start)
    }

    fn count_transfer(&mut self, access: &Access) {
        if !access.selected {
            return;
        }
        let kind = usize::from(access.op == Op::Write);
        let mut counts = [0; 4];
        counts[if access.origin == Origin::Dma { kind } else { 2 }] = 1;
        self.breakdown.add(access.owner, access.process, counts);
        let line = access.paddr.0..access.paddr.0 + LINE_SIZE;
        let flow = self.holding(line).map(|buffer| buffer.flow);
        let flow = flow.unwrap_or_else(|| self.flow((u32::MAX, Some(DmaDirection::Both))));
        self.flows[flow].1.lines[kind] += 1;
    }

    fn deliver(&mut self, start: u64, buffer: Buffer) {
        let ((_, direction), _) = self.flows[buffer.flow];
        if !buffer.selected || matches!(direction, None | Some(DmaDirection::ToDevice)) {
            return;
        }
        self.forget_unread(&(start..buffer.end));
        self.flows[buffer.flow].1.returned += 1;
        self.unread.insert(start, buffer);
        for frame in frames_of(PhysAddr(start), buffer.end.saturating_sub(start)) {
            *self.may_be_unread.entry(frame) = true;
        }
    }

    fn unread_in(&self, range: &Range<u64>) -> Option<(u64, Buffer)> {
        let (&start, &buffer) = self.unread.range(..range.end).next_back()?;
        (buffer.end > range.start).then_some((start, buffer))
    }

    fn forget_unread(&mut self, range: &Range<u64>) {
        while let Some((start, _)) = self.unread_in(range) {
            self.unread.remove(&start);
        }
    }

    fn touch(&mut self, read: &Access) {
        if let Some((start, buffer)) = self.unread_in(&(read.paddr.0..read.paddr.0 + LINE_SIZE)) {
            self.unread.remove(&start);
            // Preparation overwrites the frame for its next owner, so the data was never used.
            if read.selected && read.origin != Origin::Preparation {
                let delay = read.time.saturating_sub(buffer.since);
                self.flows[buffer.flow].1.touched += 1;
                self.flows[buffer.flow].1.until_touch += delay;
                self.delays.add(delay);
                self.breakdown.add(read.owner, read.process, [0, 0, 0, 1]);
            }
        }
        let page = read.paddr.frame().start().0;
        *self.may_be_unread.entry(read.paddr.frame()) =
            self.unread_in(&(page..page + PAGE_SIZE)).is_some();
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
                run.trace.catalogue().device(*device).unwrap_or("[unknown]"),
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
