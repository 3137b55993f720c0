//! A thread's `perf_event_open` counters, which it reads at both ends of each region.
//!
//! These are the only descriptors that the runtime keeps. The program may close them or give their
//! numbers to other files, so each is checked against the kernel's id before it is used.

use core::mem;

use hmtt_ring_abi::counter::{COUNTERS, Counter};
use hmtt_ring_abi::{Kind, MAX_CORE_KINDS, Tag};

use crate::ring::Ring;
use crate::system::{self, Descriptor};

/// Above the numbers that most programs use, and within those that `select` can take.
const FIRST_NUMBER: usize = 512;

// From `linux/perf_event.h`.
const TYPE_SOFTWARE: u32 = 1;
const PMU_TYPE_SHIFT: u32 = 32;
const FORMAT_BOTH_TIMES: u64 = 1 | 2;
const EXCLUDE_KERNEL_AND_HYPERVISOR: u64 = 1 << 5 | 1 << 6;
const FLAG_FD_CLOEXEC: usize = 1 << 3;
const IOC_ID: usize = 0x8008_2407;

/// The first version of `perf_event_attr`.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sampling: [u64; 2],
    read_format: u64,
    flags: u64,
    unused: [u64; 2],
}

/// Closed while `id` is 0, which the kernel never gives out.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Event {
    number: usize,
    id: u64,
}

/// Zeros are a thread that has opened none.
#[repr(C)]
pub struct Counters {
    /// A bit for each counter that the kernel has refused this thread.
    refused: u32,
    /// A hardware event counts on one kind of core only, so a hybrid CPU needs one for each kind.
    events: [[Event; MAX_CORE_KINDS]; COUNTERS.len()],
}

impl Counters {
    /// For a thread that takes over from one that has ended.
    pub fn close(&mut self) {
        self.refused = 0;
        self.events.as_flattened_mut().iter_mut().for_each(Event::close);
    }

    /// Writes a reading of each counter. `end` is `BEGIN` or `END`.
    pub fn read(&mut self, end: u8, ring: &mut Ring) {
        // All are opened before any is read, or the first would count the opening of the others.
        for index in ring.counters().indices() {
            if self.refused >> index & 1 == 0 && self.open(index, ring.core_kinds()).is_none() {
                self.refused |= 1 << index;
                self.events[index].iter_mut().for_each(Event::close);
            }
        }
        for index in ring.counters().indices() {
            let reading = self.sum(index);
            let words = reading.as_ref().map_or(&[][..], |words| words);
            ring.write(Tag::new(Kind::Counter, end, index as u32), None, words, &[]);
        }
    }

    #[inline(never)]
    fn open(&mut self, index: usize, core_kinds: [u32; MAX_CORE_KINDS]) -> Option<()> {
        let counter = &COUNTERS[index];
        let kinds = if counter.kind == TYPE_SOFTWARE { [0; _] } else { core_kinds };
        let needed = kinds.iter().take_while(|kind| **kind != 0).count().max(1);
        for (event, kind) in self.events[index].iter_mut().zip(kinds).take(needed) {
            if !event.is_open() {
                *event = Event::open(counter, kind)?;
            }
        }
        Some(())
    }

    /// Value, time enabled, time running and id. The kinds of core take turns, as the thread moves.
    fn sum(&self, index: usize) -> Option<[u64; 4]> {
        let mut sum = [0; 4];
        for event in self.events[index].iter().filter(|event| event.id != 0) {
            let [value, enabled, running] = event.read()?;
            sum = [sum[0] + value, sum[1].max(enabled), sum[2] + running, sum[3] + event.id];
        }
        (sum[3] != 0).then_some(sum)
    }
}

impl Event {
    fn open(counter: &Counter, core_kind: u32) -> Option<Self> {
        let attributes = Attributes {
            kind: counter.kind,
            size: size_of::<Attributes>() as u32,
            config: counter.config | u64::from(core_kind) << PMU_TYPE_SHIFT,
            read_format: FORMAT_BOTH_TIMES,
            flags: if counter.in_kernel { 0 } else { EXCLUDE_KERNEL_AND_HYPERVISOR },
            ..Attributes::default()
        };
        let (this_thread, any_cpu, no_group) = (0, usize::MAX, usize::MAX);
        let arguments =
            [&raw const attributes as usize, this_thread, any_cpu, no_group, FLAG_FD_CLOEXEC];
        // SAFETY: the attributes outlive the call, and are as long as they say.
        let low = Descriptor(unsafe { system::call(libc::SYS_perf_event_open, arguments) }.ok()?);
        let arguments = [low.0, libc::F_DUPFD_CLOEXEC as usize, FIRST_NUMBER];
        // SAFETY: the call takes no pointer.
        let file = unsafe { system::call(libc::SYS_fcntl, arguments) }.map_or(low, Descriptor);
        let event = Self { number: file.0, id: id_of(file.0)? };
        mem::forget(file);
        Some(event)
    }

    fn is_open(&self) -> bool {
        self.id != 0 && id_of(self.number) == Some(self.id)
    }

    fn close(&mut self) {
        if self.is_open() {
            drop(Descriptor(self.number));
        }
        *self = Self::default();
    }

    fn read(&self) -> Option<[u64; 3]> {
        let mut words = [0; 3];
        let arguments = [self.number, &raw mut words as usize, size_of_val(&words)];
        // SAFETY: the buffer is as long as the call is told.
        (unsafe { system::call(libc::SYS_read, arguments) } == Ok(arguments[2])).then_some(words)
    }
}

fn id_of(number: usize) -> Option<u64> {
    let mut id = 0u64;
    // SAFETY: a counter writes eight bytes, and any other file does not know the request.
    unsafe { system::call(libc::SYS_ioctl, [number, IOC_ID, &raw mut id as usize]) }.ok()?;
    Some(id)
}
