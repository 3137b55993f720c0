//! The daemon's side of the futex, DMA, heap and driver hooks. A kernel that refuses futex or DMA
//! hooks is still recorded, with a blind spot.

mod dma;
mod heap;
mod hooks;

use std::process::Command;

use aya::programs::ProgramError;
use hmtt_hook_abi::activity::{FutexRecord, kind};
use hmtt_hook_abi::{Header, Observation, concern};
use hmtt_protocol::event::{Body, Event, KernelEvent, ProgramEvent};
use hmtt_protocol::{Nanos, VirtAddr};

use self::dma::Devices;
use self::heap::{Caller, Heap};
use self::hooks::Family;
use crate::hooks::{Doubts, Hooks, split};
use crate::mirror::Mirror;
use crate::stamp::Stamp;
use crate::{Error, KernelTypes, Options, Tier};

pub struct Activity {
    /// Loaded, and yet to be attached.
    families: Vec<Family>,
    devices: Devices,
    heap: Option<Heap>,
}

impl Activity {
    /// Comes before any hook is attached, since it may run a program that must not be followed.
    pub fn load(hooks: &mut Hooks, options: &Options, types: &KernelTypes) -> Result<Self, Error> {
        let has_module = options.window.is_some_and(|window| window.kernel_address.is_some());
        let mut families = Vec::new();
        families.extend(options.futexes.then(Family::futexes));
        families.extend(options.heap_uprobes.then(Family::thread_ends));
        families.extend(has_module.then(Family::driver_marks));
        if options.dma {
            let may_hook_functions = hooks.tier == Tier::Fentry;
            match Family::dma_tracepoints(types).or(may_hook_functions.then(Family::dma_functions))
            {
                Some(family) => families.push(family),
                None => hooks.blind_spots.push(blind_spot("DMA")),
            }
        }
        let ids = types.ids_for_aya(families.iter().flat_map(Family::points))?;
        families.retain(|family| succeeded(family.load(&mut hooks.ebpf, &ids), family, hooks));
        let heap = options.heap_uprobes.then(|| Heap::attach(&mut hooks.ebpf, options));
        let heap = heap.transpose().map_err(|cause| Error::Hook {
            point: "the allocator's functions",
            source: cause.into(),
        })?;
        Ok(Self { families, devices: Devices::default(), heap })
    }

    pub fn attach(&mut self, hooks: &mut Hooks) {
        for family in self.families.drain(..) {
            succeeded(family.attach(&mut hooks.ebpf), &family, hooks);
        }
    }

    pub fn prepare(&self, command: &mut Command) {
        self.heap.iter().for_each(|heap| heap.prepare(command));
    }

    /// Decodes any record, and leaves those about memory to the mirror.
    #[inline]
    pub fn decode(
        &mut self,
        mirror: &mut Mirror,
        header: &Header,
        body: &[u8],
        emit: &mut impl FnMut(Event),
    ) {
        if header.kind >= kind::FIRST {
            return self.decode_own(mirror, header, body, emit);
        }
        let Some(heap) = &mut self.heap else { return mirror.decode(header, body, emit) };
        // A mapping is news from an observation.
        let seen =
            (header.kind == hmtt_hook_abi::kind::OBSERVATION).then(|| split::<Observation>(body).0);
        let version = seen.and_then(|seen| mirror.files.version(seen.area.name));
        mirror.decode(header, body, &mut |event| {
            heap.observe(&event, version);
            emit(event);
        });
    }

    fn decode_own(
        &mut self,
        mirror: &Mirror,
        header: &Header,
        body: &[u8],
        emit: &mut impl FnMut(Event),
    ) {
        let pid = mirror.spaces.get(&header.space).map_or(0, |space| space.pid);
        let stamp = Stamp { pid, ..Stamp::of(header) };
        let Stamp { time, tid, mark, .. } = stamp;
        let of_program =
            |span, event| Event { time, span, pid, tid, mark, body: Body::Program(event) };
        match (header.kind, &mut self.heap) {
            (kind::DMA, _) => self.devices.decode(split(body).0, |event| emit(stamp.event(event))),
            (kind::DRIVER, _) => {
                emit(of_program(Nanos(0), ProgramEvent::Tag { value: *split(body).0 }));
            }
            // The start of its space was lost, which has been counted.
            _ if pid == 0 => {}
            (kind::FUTEX, _) => emit(stamp.event(futex(split(body).0))),
            (kind::HEAP, Some(heap)) => {
                let caller = Caller { space: header.space, tid, time };
                heap.decode(caller, split(body).0, |span, event| emit(of_program(span, event)));
            }
            _ => {}
        }
    }

    /// Records have been lost, none before `since`.
    pub fn lose(&mut self, since: Nanos, doubts: &Doubts) {
        if doubts.has(concern::ANYTHING) {
            self.devices.forget_translations();
        }
        self.heap.iter_mut().for_each(|heap| heap.lose(since, doubts));
    }

    /// Reports what the heap probes have missed. With `is_last`, waits until that is known.
    pub fn poll(&mut self, now: Nanos, is_last: bool, emit: impl FnMut(Event)) {
        if let Some(heap) = &mut self.heap {
            heap.poll(now, is_last, emit);
        }
    }
}

fn futex(record: &FutexRecord) -> KernelEvent {
    let FutexRecord { address, wait_ns, waker, woken } = *record;
    let (vaddr, waker) = (VirtAddr(address), Some(waker).filter(|&tid| tid != 0));
    match woken {
        0 => KernelEvent::FutexWait { vaddr, wait_ns, waker },
        _ => KernelEvent::FutexWake { vaddr, woken },
    }
}

fn succeeded(result: Result<(), ProgramError>, family: &Family, hooks: &mut Hooks) -> bool {
    let Err(cause) = result else { return true };
    log::debug!("no hooks for {}: {cause:?}", family.covers);
    family.unload(&mut hooks.ebpf);
    hooks.blind_spots.push(blind_spot(family.covers));
    false
}

fn blind_spot(what: &str) -> String {
    log::warn!("this kernel offers no hook for {what}");
    format!("This kernel offers no hook for {what}.")
}
