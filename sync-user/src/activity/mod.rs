//! The daemon's side of the futex, DMA, heap and driver hooks. A kernel that refuses futex or DMA
//! hooks is still recorded, with a blind spot.

mod dma;
mod heap;
mod requests;

use std::process::Command;

use hmtt_hook_abi::activity::{FutexRecord, kind};
use hmtt_hook_abi::{Header, Observation, concern};
use hmtt_protocol::event::{Body, Event, KernelEvent, ProgramEvent};
use hmtt_protocol::{Nanos, VirtAddr};

use self::dma::Devices;
use self::heap::{Caller, Heap};
use crate::hooks::points::{self, Family};
use crate::hooks::{Doubts, Group, Hooks, split};
use crate::mirror::Mirror;
use crate::refusal::Refusal;
use crate::stamp::Stamp;
use crate::{Error, KernelTypes, Options};

const NO_SYNCS: &str = "This kernel leaves out most DMA syncs, so a buffer that a network driver uses \
    again counts as the device's from its map to its unmap.";

/// Hooks that are yet to be attached, by what they cover, or why they could not be loaded.
pub struct Families(Vec<(&'static str, Result<Group, Refusal>)>);

pub struct Activity {
    devices: Devices,
    heap: Option<Heap>,
}

impl Families {
    pub fn load(hooks: &mut Hooks, options: &Options, types: &KernelTypes) -> Self {
        let has_module = options.window.is_some_and(|window| window.kernel_address.is_some());
        let has = |(function, parameters)| options.dma && types.has_function(function, parameters);
        let sees_kernel = hooks.sees_kernel;
        let wanted = [
            (sees_kernel && options.kernel_names, points::SLAB_CACHES),
            (sees_kernel, points::KERNEL_FRAMES),
            (options.futexes, points::FUTEXES),
            (options.heap_uprobes, points::THREAD_ENDS),
            (has_module, points::DRIVER_MARKS),
            (has(points::OMITS_UNMAPS), points::DISK_REQUESTS),
            (options.dma, points::DMA),
        ];
        hooks.blind_spots.extend(has(points::OMITS_SYNCS).then(|| NO_SYNCS.into()));
        let load = |(_, Family { covers, hooks: list })| {
            (covers, Group::load(&mut hooks.ebpf, list, hooks.tier, types))
        };
        Self(wanted.into_iter().filter(|(is_wanted, _)| *is_wanted).map(load).collect())
    }
}

impl Activity {
    /// Comes before the hooks follow anyone, since it may run a program that must not be followed.
    pub fn new(hooks: &mut Hooks, options: &Options) -> Result<Self, Error> {
        let heap = options.heap_uprobes.then(|| Heap::attach(&mut hooks.ebpf, options));
        let heap = heap.transpose().map_err(|cause| Error::Hook {
            point: "the allocator's functions",
            source: cause.into(),
        })?;
        Ok(Self { devices: Devices::new(hooks.machine.addresses), heap })
    }

    pub fn attach(&mut self, hooks: &mut Hooks, families: Families) {
        for (covers, group) in families.0 {
            if covers == points::SLAB_CACHES.covers && hooks.machine.names_kernel == 0 {
                continue;
            }
            match group.and_then(|group| group.attach(&mut hooks.ebpf, &hooks.cpus)) {
                Ok(_) if covers == points::DISK_REQUESTS.covers => self.devices.follow_requests(),
                Ok(gaps) => {
                    hooks.sees_kernel_frames |= covers == points::KERNEL_FRAMES.covers;
                    hooks.blind_spots.extend(gaps);
                }
                Err(refusal) => do_without(covers, &refusal, hooks),
            }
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
            (kind::REQUEST, _) => {
                self.devices.decode_request(split(body).0, |event| emit(stamp.event(event)));
            }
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
            self.devices.forget_buffers();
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

fn do_without(what: &str, refusal: &Refusal, hooks: &mut Hooks) {
    log::warn!("this kernel offers no hook for {what}: {refusal}");
    hooks.blind_spots.push(refusal.blind_spot(what));
}
