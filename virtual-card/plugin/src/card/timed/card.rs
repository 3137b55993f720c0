//! Hands all that happens to the model, and notes what caused each of its requests.

use hmtt_machine::code::{Hint, Plan, Store};
use hmtt_machine::system::{Access, RequestKind};
use hmtt_machine::{Line, Spec, System};
use hmtt_protocol::{LINE_SHIFT, LINE_SIZE, Op, PhysAddr, VirtAddr};
use hmtt_vm_abi::{Origin, THREAD_WINDOW};
use iced_x86::Instruction;

use super::bus::Bus;
use crate::block::Translated;
use crate::card::output::Output;
use crate::card::player::Card;
use crate::card::truth::{Maker, Reach};
use crate::card::view::{Part, View};
use crate::settings::Settings;
use crate::stream::{self, Happening};

const MOST_CACHED_WALKS: usize = 1 << 12;

pub struct TimedCard<const HAS_TRUTH: bool> {
    view: View,
    system: System,
    spec: Spec,
    keeps_order: bool,
    bus: Bus,
}

impl<const HAS_TRUTH: bool> Card for TimedCard<HAS_TRUTH> {
    #[inline(always)]
    fn view(&mut self) -> &mut View {
        &mut self.view
    }

    fn output(&mut self) -> &mut Output {
        &mut self.bus.output
    }

    fn prepare(&self, block: &mut Translated, code: &[Instruction]) {
        block.plan = Plan::new(code, block.origin.0, &self.spec);
    }

    #[inline(always)]
    fn enter(&mut self, last: &Translated, next: &Translated) {
        self.system.enter(&last.plan, &next.plan);
        if !next.has_only(|line| self.system.has_code(line)) {
            self.fetch_code(next);
        }
    }

    #[inline(always)]
    fn touch(&mut self, part: Part) {
        self.bus.output.store_times.note(part.line, part.access.is_write());
        let needs_care = part.access.is_special_store() | HAS_TRUTH & part.access.is_write();
        let block = self.view.block();
        if needs_care || !self.system.hits(self.describe(part), || block.step(part.access.index()))
        {
            self.touch_slowly(part.access, part.vaddr, part.line, part.bytes);
        }
    }

    fn fence(&mut self) {
        self.system.fence();
        if self.system.has_new_requests() {
            self.label(0, Maker::Kernel);
        }
    }

    fn take(&mut self, happening: Happening) {
        match happening {
            Happening::Turn { cpu, was_misnamed } => {
                if was_misnamed {
                    self.system.halt();
                }
                // Those that only stand between the others run a little of the firmware.
                self.system.begin_turn(cpu as usize % self.system.cpus());
            }
            Happening::Halt => self.system.halt(),
            Happening::PageTableLoaded => {
                self.bus.sum_up_walks(&mut self.system);
                self.bus.tell_walks();
            }
            Happening::FlushTlb(page) => self.system.flush_tlb(page),
            Happening::Hint(hint, access) => {
                self.hint(hint, self.view.part(access, access.vaddr(), 1))
            }
            Happening::Reading { counter, gap } => {
                let gap = self.view.time_for_reading(counter, gap, self.system.instructions());
                if self.keeps_order {
                    // Records have whole nanoseconds.
                    self.system.await_reads(1000);
                }
                let time = self.system.read_clock(gap * 1000);
                self.bus.sum_up_walks(&mut self.system);
                self.bus.tell_reading(counter, time);
            }
            Happening::Marker { paddr, is_first } => self.pass_marker(paddr, is_first),
            Happening::Transfers(transfers) => self.pass_transfers(transfers),
            Happening::Overwritten(lines) => {
                lines.for_each(|line| self.system.discard(line));
                // Hidden work takes no time, so the last owner's write-backs may still be on their way.
                if self.keeps_order {
                    self.system.hasten_writes();
                }
            }
            Happening::Clean => self.system.clean(),
            Happening::Empty => {
                self.system.empty();
                self.bus.output.note_empty_caches();
            }
            Happening::Recording(is_on) => self.bus.set_recording(&mut self.system, is_on),
            Happening::Tell(message, value) => self.bus.output.tell(message, value),
            Happening::Flush => self.bus.flush(&mut self.system),
            Happening::End => {
                self.system.drain();
                self.label(0, Maker::Kernel);
                self.bus.finish(&mut self.system);
            }
        }
        if self.system.has_new_requests() {
            self.label(0, Maker::Kernel);
        }
    }

    fn ends_turn(&mut self) -> bool {
        self.system.ends_turn()
    }
}

impl<const HAS_TRUTH: bool> TimedCard<HAS_TRUTH> {
    pub fn new(spec: Spec, settings: &mut Settings) -> Self {
        Self {
            view: View::new(settings),
            system: System::new(&spec, settings.working_cpus, settings.tlb),
            bus: Bus::new(&spec, settings),
            spec,
            keeps_order: settings.keeps_order,
        }
    }

    #[inline(never)]
    fn fetch_code(&mut self, block: &Translated) {
        for line in block.lines() {
            if !self.system.has_code(line) {
                self.system.fetch_code(line, block.fetcher_of(line).on_cpu(self.view.cpu).0);
                if self.system.has_new_requests() {
                    self.label(line, self.view.maker_of_code());
                }
            }
        }
    }

    #[inline(always)]
    fn describe(&self, part: Part) -> Access {
        let Part { access, vaddr, line, bytes } = part;
        let instruction = self.view.block().instruction(access.index()).0;
        let origin = self.view.origin_of(part).0;
        Access { vaddr, line, is_write: access.is_write(), bytes, instruction, origin }
    }

    /// Takes its part in pieces, which then need not go through memory.
    #[inline(never)]
    fn touch_slowly(&mut self, access: stream::Access, vaddr: VirtAddr, line: Line, bytes: u64) {
        let part = Part { access, vaddr, line, bytes };
        let (access, step) = (self.describe(part), self.view.block().step(access.index()));
        let fills_line = part.access.is_special_store() && step.store == Store::String;
        self.system.access(step, access, fills_line, &*self.view.pages);
        if HAS_TRUTH && access.is_write {
            self.view.causes.note_store(part.line, self.view.maker_of(part.vaddr));
        }
        if self.system.has_new_requests() {
            self.label(part.line, self.view.maker_of(part.vaddr));
        }
        if self.system.cached_walks.len() >= MOST_CACHED_WALKS {
            self.bus.sum_up_walks(&mut self.system);
        }
    }

    fn hint(&mut self, hint: Hint, part: Part) {
        self.system.hint(
            hint,
            self.view.block().step(part.access.index()),
            self.describe(part),
            &*self.view.pages,
        );
        self.label(part.line, self.view.maker_of(part.vaddr));
    }

    fn pass_marker(&mut self, paddr: PhysAddr, is_first: bool) {
        if is_first {
            self.bus.start_time(&self.system);
        }
        let cycle = self.bus.cycle(self.system.now());
        self.bus.output.store_times.pass_marker(cycle);
        self.system.read_uncached(paddr, Origin::NOBODY.0);
        // A thread's marker may begin or end a region.
        if paddr >= THREAD_WINDOW {
            self.bus.tell_walks();
        }
    }

    fn pass_transfers(&mut self, transfers: Vec<(Op, std::ops::Range<u64>)>) {
        self.system.drain();
        for (op, bytes) in transfers {
            for line in bytes.start >> LINE_SHIFT..bytes.end.div_ceil(LINE_SIZE) {
                self.system.transfer(line, op, Origin::DEVICE.0);
                self.label(line, Maker::Kernel);
            }
        }
        self.system.drain();
    }

    /// Says of each new request whether it is to be recorded, and what caused it: `maker`, by an access
    /// to `line`.
    #[inline(never)]
    fn label(&mut self, line: Line, maker: Maker) {
        let causes = &mut self.view.causes;
        for request in self.system.new_requests() {
            let is_direct = matches!(request.kind, RequestKind::Direct(_));
            let is_marker = is_direct && request.origin == Origin::NOBODY.0;
            request.is_wanted = self.bus.output.is_recording || is_marker;
            self.bus.uses.iter_mut().for_each(|uses| uses.open(request.ticket));
            if !is_direct && request.kind != RequestKind::WriteBack {
                self.bus.output.count_fill();
            }
            if request.kind == RequestKind::WriteBack {
                request.label[2] = self.bus.output.store_times.of(request.line).0;
            }
            if !HAS_TRUTH {
                continue;
            }
            let distance = request.line.wrapping_sub(line) << LINE_SHIFT;
            let truth = match request.kind {
                RequestKind::WriteBack => causes.of_write_back(request.line),
                _ if is_marker => None,
                _ if is_direct => Some(causes.of_access(request.line, Maker::Device, Reach::Read)),
                RequestKind::Walk => Some(causes.of_walk(maker)),
                RequestKind::Prefetch => {
                    Some(causes.of_access(request.line, maker.moved(distance), Reach::Prefetch))
                }
                _ => Some(causes.of_access(request.line, maker.moved(distance), Reach::Read)),
            };
            request.label[..2].copy_from_slice(&truth.unwrap_or_default().to_words());
        }
        if self.bus.is_full(&self.system) {
            self.bus.release(&mut self.system, false);
        }
    }
}
