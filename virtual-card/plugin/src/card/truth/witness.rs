//! Puts together the truth of one access.

use hmtt_machine::Line;
use hmtt_protocol::{Frame, LINE_SHIFT, LINE_SIZE, PAGE_SIZE, PhysAddr, VirtAddr};
use hmtt_vm_abi::{Cause, HeapObject, KernelLayout, Memory, Truth};
use rustc_hash::FxHashMap;

use super::frames::Frames;
use super::heaps::Heaps;
use super::legend::Legend;
use super::tasks::{Process, Tasks};
use crate::ram::Ram;
use crate::stream::Deed;

/// Past this many, the known pages of code are forgotten and found again.
const MAX_CODE_PAGES: usize = 1 << 20;

/// What made an access.
#[derive(Clone, Copy)]
pub enum Maker {
    /// By an address of its own.
    Kernel,
    KernelInUserData(VirtAddr),
    UserCode,
    UserData(VirtAddr),
    Device,
}

impl Maker {
    /// Of a prefetch so many bytes from its access. That stays within the page.
    pub fn moved(self, distance: u64) -> Self {
        let moved = |vaddr: VirtAddr| VirtAddr(vaddr.0.wrapping_add(distance));
        match self {
            Self::KernelInUserData(vaddr) => Self::KernelInUserData(moved(vaddr)),
            Self::UserData(vaddr) => Self::UserData(moved(vaddr)),
            other => other,
        }
    }

    fn is_kernel(self) -> bool {
        !matches!(self, Self::UserCode | Self::UserData(_))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Read,
    Prefetch,
    /// The objects of write-backs are not scored.
    Store,
}

pub struct Witness {
    ram: Ram,
    pub legend: Legend,
    tasks: Tasks,
    frames: Frames,
    heaps: Heaps,
    /// A bit for each CPU whose thread is within a call of its allocator, and that of the CPU that runs.
    in_allocator: u128,
    cpu: u128,
    /// By process.
    code: FxHashMap<(u32, Frame), VirtAddr>,
}

impl Witness {
    pub fn new(ram: Ram, layout: KernelLayout, cpu: u32) -> Self {
        let (tasks, frames) = (Tasks::new(ram, layout, cpu), Frames::new(ram, layout));
        let (legend, heaps, code) = Default::default();
        Self { ram, legend, tasks, frames, heaps, in_allocator: 0, cpu: 1 << cpu, code }
    }

    pub fn switch_to(&mut self, cpu: u32) {
        self.cpu = 1 << cpu;
        self.tasks.switch_to(cpu);
        self.frames.look_again();
    }

    /// The kernel may have changed the address space.
    pub fn look_again(&mut self) {
        self.tasks.look_again();
        self.frames.look_again();
    }

    pub fn see(&mut self, deed: Deed) {
        self.tasks.look_again();
        let Self { legend, tasks, frames, heaps, .. } = self;
        // This also numbers a process that ends before any access has shown it.
        let running = tasks.running(true, legend).process.map(|process| process.number);
        match (deed, running) {
            (Deed::InAllocator(true), _) => self.in_allocator |= self.cpu,
            (Deed::InAllocator(false), _) => self.in_allocator &= !self.cpu,
            (Deed::Clears(frame), _) => frames.clear(frame),
            (Deed::GivesPage { page, area, vaddr }, _) => {
                let Some(space) = tasks.space_of_area(area) else { return };
                match tasks.owner_of(space) {
                    Some(process) => frames.give(page, (process, vaddr), legend),
                    None => frames.promise(page, (space, vaddr)),
                }
            }
            (Deed::StartsTask(task), Some(parent)) => {
                if let Some(child) = tasks.process_of(task, legend).filter(|it| it.number != parent)
                {
                    heaps.inherit(parent, child.number);
                }
            }
            (Deed::EndsSpace(mm), _) => {
                let Some(space) = tasks.space_of(mm) else { return };
                let process = tasks.end(space);
                frames.keep_promises(space, process, legend);
                process.into_iter().for_each(|process| heaps.end(process.number));
            }
            (Deed::Allocates { start, size, calls }, Some(process)) => {
                heaps.allocate(process, (start, size), calls, legend);
            }
            (Deed::Frees(start), Some(process)) => heaps.free(process, start),
            _ => {}
        }
        self.tasks.look_again();
    }

    /// The CPU has found the page there.
    pub fn see_page(&mut self, vaddr: VirtAddr, paddr: PhysAddr) {
        if (vaddr.0 as i64) >= 0
            && let Some(process) = self.tasks.running(true, &mut self.legend).process
        {
            self.frames.keep_promises(process.space, Some(process), &mut self.legend);
            self.frames.note_owner(paddr.frame(), (process, vaddr), &mut self.legend);
        }
    }

    pub fn of_walk(&mut self, maker: Maker) -> Truth {
        let thread = self.tasks.running(maker.is_kernel(), &mut self.legend).thread;
        Truth { cause: Cause::PageWalk, thread, memory: Memory::Kernel }
    }

    #[inline]
    pub fn of_access(&mut self, line: Line, maker: Maker, reach: Reach) -> Truth {
        let paddr = PhysAddr(line << LINE_SHIFT);
        let running = self.tasks.running(maker.is_kernel(), &mut self.legend);
        let memory = match (maker, running.process) {
            (Maker::Kernel | Maker::Device, process) => {
                Memory::Frame(self.frames.reach(paddr.frame(), process, &mut self.legend))
            }
            (Maker::UserData(vaddr) | Maker::KernelInUserData(vaddr), Some(process)) => {
                self.page(process, vaddr, reach)
            }
            (Maker::UserCode, Some(process)) => match self.code_address(process, paddr) {
                Some(vaddr) => self.page(process, vaddr, reach),
                None => Memory::Unseen,
            },
            (_, None) => Memory::Unseen,
        };
        match maker {
            Maker::Device => Truth { cause: Cause::Device, thread: None, memory },
            _ if maker.is_kernel() => {
                Truth { cause: Cause::Kernel, thread: running.thread, memory }
            }
            _ => Truth { cause: Cause::Program, thread: running.thread, memory },
        }
    }

    #[inline]
    fn page(
        &mut self,
        Process { number: process, .. }: Process,
        at: VirtAddr,
        reach: Reach,
    ) -> Memory {
        let object = match reach {
            Reach::Store => HeapObject::Unseen,
            _ => self.heaps.at(process, at, reach == Reach::Read, &mut self.legend),
        };
        // Nothing says when within the call an object begins or ends.
        let is_open = object == HeapObject::None && self.in_allocator & self.cpu != 0;
        let object = if is_open { HeapObject::Unseen } else { object };
        Memory::Page { process, line: VirtAddr(at.0 & !(LINE_SIZE - 1)), object }
    }

    /// Where `process` runs the code at `paddr`. QEMU cannot say: it reuses a translated block
    /// wherever the code is mapped.
    fn code_address(&mut self, process: Process, paddr: PhysAddr) -> Option<VirtAddr> {
        let ram = self.ram;
        let known = |code: &FxHashMap<_, VirtAddr>| {
            let vaddr =
                VirtAddr(code.get(&(process.number, paddr.frame()))?.0 + paddr.page_offset());
            (ram.walk(process.page_table, vaddr)?.paddr == paddr).then_some(vaddr)
        };
        known(&self.code).or_else(|| {
            if self.code.len() > MAX_CODE_PAGES {
                self.code.clear();
            }
            ram.user_pages(process.page_table, true, &mut |vaddr, start, size| {
                for offset in (0..size).step_by(PAGE_SIZE as usize) {
                    let frame = PhysAddr(start.0 + offset).frame();
                    self.code.insert((process.number, frame), VirtAddr(vaddr.0 + offset));
                }
            });
            known(&self.code)
        })
    }
}
