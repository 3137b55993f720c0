//! Hands blocks, accesses and all else to the card's parts.
//!
//! The hot paths come in several builds. `WATCHED` is for the truth and the TLB, which must see every
//! access. Without it, a hit on the newest line of a set is all the work there is, but for a note if
//! the run is `DETAILED`.

use hmtt_machine::Cache;
use hmtt_protocol::{Cycles, Op};
use hmtt_vm_abi::Origin;

use super::bus::Bus;
use super::memory::Memory;
use super::notes::{Notes, Touch};
use super::page_walks::Tlbs;
use crate::block::Translated;
use crate::card::output::Output;
use crate::card::player::Card;
use crate::card::truth::Maker;
use crate::card::view::{Part, View};
use crate::settings::Settings;
use crate::stream::Happening;

pub struct SimpleCard<const WATCHED: bool, const DETAILED: bool> {
    view: View,
    memory: Memory,
    tlbs: Tlbs,
}

impl<const WATCHED: bool, const DETAILED: bool> Card for SimpleCard<WATCHED, DETAILED> {
    #[inline(always)]
    fn view(&mut self) -> &mut View {
        &mut self.view
    }

    fn output(&mut self) -> &mut Output {
        &mut self.memory.bus.output
    }

    #[inline(always)]
    fn enter(&mut self, _: &Translated, next: &Translated) {
        self.memory.bus.instructions += u64::from(next.instructions);
        if !next.has_only(|line| self.memory.cache.hits_newest(line, false)) {
            self.fetch(next);
        }
    }

    #[inline(always)]
    fn touch(&mut self, part: Part) {
        if WATCHED || !self.memory.cache.hits_newest(part.line, part.access.is_write()) {
            self.touch_slowly(part);
        } else if DETAILED && let Some(notes) = &mut self.memory.notes {
            notes.note(touch_of(&self.view, part));
        }
        if DETAILED {
            self.memory.bus.output.store_times.note(part.line, part.access.is_write());
        }
    }

    fn take(&mut self, happening: Happening) {
        let Self { view, memory, tlbs } = self;
        let bus = &mut memory.bus;
        match happening {
            Happening::FlushTlb(_) => tlbs.flush(view.cpu),
            Happening::Reading { counter, gap } => {
                bus.gaps += view.time_for_reading(counter, gap, bus.instructions);
                bus.output.tell_reading(counter, bus.now());
            }
            Happening::Marker { paddr, is_first } => {
                bus.start = if is_first { bus.now() } else { bus.start };
                bus.output.store_times.pass_marker(Cycles(bus.now() - bus.start));
                let truth = view.causes.of_marker();
                bus.record(paddr, Op::Read, Origin::NOBODY, truth);
            }
            Happening::Transfers(transfers) => {
                for (op, bytes) in transfers {
                    memory.transfer(op, bytes, &mut view.causes);
                }
                // What follows must not share their cycle.
                memory.bus.gaps += 1;
            }
            Happening::Overwritten(lines) => lines.for_each(|line| _ = memory.remove(line)),
            Happening::Clean => memory.cache.clean(),
            Happening::Empty => {
                memory.empty();
                tlbs.flush_all();
            }
            Happening::Recording(is_on) => bus.output.set_recording(is_on, bus.now()),
            Happening::Tell(message, value) => bus.output.tell(message, value),
            Happening::Flush => bus.output.flush(),
            Happening::End => {
                memory.tell_last_uses();
                memory.bus.output.finish();
            }
            Happening::Turn { .. }
            | Happening::Halt
            | Happening::PageTableLoaded
            | Happening::Hint(..) => {}
        }
    }
}

#[inline(always)]
fn touch_of(view: &View, part: Part) -> Touch {
    let Part { line, bytes, access, .. } = part;
    Touch { line, write: access.is_write(), bytes, origin: view.origin_of(part) }
}

impl<const WATCHED: bool, const DETAILED: bool> SimpleCard<WATCHED, DETAILED> {
    pub fn new(settings: &mut Settings) -> Self {
        Self {
            view: View::new(settings),
            memory: Memory {
                cache: Cache::new(settings.cache),
                notes: settings.details.then(|| Notes::new(settings.cache)),
                bus: Bus { output: Output::new(settings), instructions: 0, gaps: 0, start: 0 },
            },
            tlbs: Tlbs::new(if settings.tlb { settings.cpus } else { 0 }),
        }
    }

    #[inline(never)]
    fn fetch(&mut self, block: &Translated) {
        let maker = self.view.maker_of_code();
        for line in block.lines() {
            let origin = block.fetcher_of(line).on_cpu(self.view.cpu);
            let touch = Touch { line, write: false, bytes: 0, origin };
            self.memory.touch::<WATCHED>(touch, maker, &mut self.view.causes);
        }
    }

    #[inline(never)]
    fn touch_slowly(&mut self, part: Part) {
        let touch = touch_of(&self.view, part);
        let maker = if WATCHED { self.view.maker_of(part.vaddr) } else { Maker::Kernel };
        if let Maker::UserData(vaddr) = maker {
            self.tlbs.translate(&mut self.view, vaddr, touch.origin, &mut self.memory.bus);
        }
        self.memory.touch::<WATCHED>(touch, maker, &mut self.view.causes);
    }
}
