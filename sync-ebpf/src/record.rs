//! The ring to the daemon, and markers.

use core::mem::MaybeUninit;

use aya_ebpf::bindings::{BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_PROD_POS};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, RingBuf};
use hmtt_hook_abi::Header;
use hmtt_hook_abi::failure::UNREADABLE_WINDOW;
use hmtt_protocol::Mark;

use crate::loss::hmtt_lose;
use crate::shared::{self, config, machine, outbox};
use crate::{failure, kernel};

#[map]
static RING: RingBuf = RingBuf::with_byte_size(4096, 0);

#[map]
static SEQUENCE: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

#[repr(C)]
struct Record<T> {
    header: Header,
    body: T,
}

impl<T> Record<T> {
    #[inline(always)]
    fn stamp(&mut self, kind: u16, space: u32, tid: u32, marked: bool) -> u64 {
        (self.header.kind, self.header.space, self.header.tid) = (kind, space, tid);
        hmtt_stamp(&raw mut self.header, marked.into(), size_of::<Self>() as u64)
    }
}

/// Sends a record of something that happens now, or counts it as lost. With `marked`, also writes
/// its marker. `fill` writes the body in place, over whatever the ring held before.
#[inline(always)]
pub fn send<T: 'static>(
    kind: u16,
    space: u32,
    tid: u32,
    marked: bool,
    fill: impl FnOnce(&mut T),
) -> bool {
    let is_sent = try_send(kind, space, tid, marked, fill);
    if !is_sent {
        hmtt_lose(kind, space);
    }
    is_sent
}

/// The same, for a caller that counts the loss itself.
#[inline(always)]
pub fn try_send<T: 'static>(
    kind: u16,
    space: u32,
    tid: u32,
    marked: bool,
    fill: impl FnOnce(&mut T),
) -> bool {
    let Some(mut slot) = RING.reserve::<Record<T>>(0) else { return false };
    // SAFETY: records are plain integers, and the ring's memory is initialised.
    let record = unsafe { slot.assume_init_mut() };
    let flags = record.stamp(kind, space, tid, marked);
    fill(&mut record.body);
    slot.submit(flags);
    true
}

/// Like [`try_send`] with a marker, but `fill` comes first and may decide that nothing is sent.
#[inline(always)]
pub fn send_if<T: 'static>(
    kind: u16,
    space: u32,
    tid: u32,
    fill: impl FnOnce(&mut T) -> bool,
) -> bool {
    let Some(mut slot) = RING.reserve::<Record<T>>(0) else { return false };
    // SAFETY: records are plain integers, and the ring's memory is initialised.
    let record = unsafe { slot.assume_init_mut() };
    if !fill(&mut record.body) {
        slot.discard(BPF_RB_NO_WAKEUP.into());
        return false;
    }
    let flags = record.stamp(kind, space, tid, true);
    slot.submit(flags);
    true
}

/// Completes a header, and returns the flags with which to submit its record.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_stamp(header: *mut Header, marked: u64, size: u64) -> u64 {
    let Some(header) = kernel::lent(header) else { return 0 };
    header.lost = shared::load(outbox!(lost)) as u32;
    header.cpu = kernel::cpu() as u16;
    header.time = kernel::now();
    let is_marked = config!(window.size) != 0 && marked != 0;
    header.sequence = if is_marked { write_marker(header.cpu) } else { Header::UNMARKED };
    // A wake-up costs an interrupt, so the daemon otherwise comes by its own clock.
    let written = RING.query(BPF_RB_PROD_POS.into()) & (config!(wake_bytes) - 1);
    if written < size + 8 { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into()
}

#[inline(always)]
fn write_marker(stream: u16) -> u64 {
    let Some(counter) = SEQUENCE.get_ptr_mut(0) else { return Header::UNMARKED };
    let sequence = shared::increment(counter);
    let window = hmtt_protocol::MarkerWindow {
        base: config!(window.base),
        size: config!(window.size),
        channel_mask: config!(window.channel_mask),
    };
    let address = machine!(window_address) + window.offset(Mark { stream, sequence });
    if !kernel::copy(MaybeUninit::<u8>::uninit().as_mut_ptr(), 1, address) {
        failure::note(UNREADABLE_WINDOW);
    }
    sequence
}

/// Sends a marked record without a body.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_signal(kind: u16, space: u32, tid: u32) -> u64 {
    send(kind, space, tid, true, |(): &mut ()| {}).into()
}
