//! The kernel's DMA API, through its tracepoints, and through its functions where it has none.
//!
//! A call has a record and a marker for each physically contiguous piece of its buffer.

use aya_ebpf::macros::{fentry, fexit, raw_tracepoint};
use aya_ebpf::programs::{FEntryContext, FExitContext, RawTracePointContext};
use hmtt_hook_abi::activity::dma_step::{
    ALLOC, FREE, MAP, SYNC_FOR_CPU, SYNC_FOR_DEVICE, UNLINK, UNMAP,
};
use hmtt_hook_abi::activity::{DmaRecord, RequestRecord, kind};
use hmtt_hook_abi::entry;
use hmtt_protocol::PAGE_SIZE;

use super::caller::followed_space;
use crate::kernel::{self, AGAIN, DONE, field, read};
use crate::shared::{layout, machine};
use crate::{record, task};

const UNKNOWN: u64 = DmaRecord::UNKNOWN;
const MAPPING_ERROR: u64 = u64::MAX;
const MAX_PIECES: u64 = 1 << 20;

/// The low bits of `scatterlist.page_link`.
const CHAIN: u64 = 1;
const LAST: u64 = 2;

/// Defines a program, whose body reads the hook's arguments through the name in bars.
macro_rules! hooks {
    ($(#[$kind:ident] $name:ident($context:ty) |$argument:ident| $body:expr;)*) => {$(
        #[$kind]
        pub fn $name(context: $context) -> u32 {
            let $argument = |position| kernel::argument(&context, position);
            $body;
            0
        }
    )*};
}

hooks! {
    #[raw_tracepoint] dma_traced_map(RawTracePointContext) |arg|
        hmtt_dma_single(arg(0), call(MAP, arg(4)), arg(2), arg(1), arg(3));
    #[raw_tracepoint] dma_traced_unmap(RawTracePointContext) |arg|
        hmtt_dma_single(arg(0), call(UNMAP, arg(3)), arg(1), UNKNOWN, arg(2));
    #[raw_tracepoint] dma_traced_for_cpu(RawTracePointContext) |arg|
        hmtt_dma_single(arg(0), call(SYNC_FOR_CPU, arg(3)), arg(1), UNKNOWN, arg(2));
    #[raw_tracepoint] dma_traced_for_device(RawTracePointContext) |arg|
        hmtt_dma_single(arg(0), call(SYNC_FOR_DEVICE, arg(3)), arg(1), UNKNOWN, arg(2));
    #[raw_tracepoint] dma_traced_map_list(RawTracePointContext) |arg|
        hmtt_dma_list(arg(0), call(MAP, arg(4)), arg(1), arg(2));
    #[raw_tracepoint] dma_traced_unmap_list(RawTracePointContext) |arg|
        hmtt_dma_list(arg(0), call(UNMAP, arg(3)), arg(1), arg(2));
    #[raw_tracepoint] dma_traced_list_for_cpu(RawTracePointContext) |arg|
        hmtt_dma_list(arg(0), call(SYNC_FOR_CPU, arg(3)), arg(1), arg(2));
    #[raw_tracepoint] dma_traced_list_for_device(RawTracePointContext) |arg|
        hmtt_dma_list(arg(0), call(SYNC_FOR_DEVICE, arg(3)), arg(1), arg(2));
    #[raw_tracepoint] dma_traced_alloc(RawTracePointContext) |arg|
        hmtt_dma_coherent(arg(0), call(ALLOC, 0), arg(2), arg(1), arg(3));
    #[raw_tracepoint] dma_traced_free(RawTracePointContext) |arg|
        hmtt_dma_coherent(arg(0), call(FREE, 0), arg(2), arg(1), arg(3));

    // A device gets a buffer at the end of a call, and has given it up before the start of one.
    // An fexit hook finds the result after the arguments.
    #[fexit] dma_called_map(FExitContext) |arg|
        hmtt_dma_single(arg(0), call(MAP, arg(4)), arg(6), in_page(arg(1), arg(2)), arg(3));
    #[fentry] dma_called_unmap(FEntryContext) |arg|
        hmtt_dma_single(arg(0), call(UNMAP, arg(3)), arg(1), UNKNOWN, arg(2));
    #[fentry] dma_called_for_cpu(FEntryContext) |arg|
        hmtt_dma_single(arg(0), call(SYNC_FOR_CPU, arg(3)), arg(1), UNKNOWN, arg(2));
    #[fexit] dma_called_for_device(FExitContext) |arg|
        hmtt_dma_single(arg(0), call(SYNC_FOR_DEVICE, arg(3)), arg(1), UNKNOWN, arg(2));
    #[fexit] dma_called_map_list(FExitContext) |arg|
        if arg(5) as i32 > 0 { hmtt_dma_list(arg(0), call(MAP, arg(3)), arg(1), arg(2)); };
    #[fentry] dma_called_unmap_list(FEntryContext) |arg|
        hmtt_dma_list(arg(0), call(UNMAP, arg(3)), arg(1), arg(2));
    #[fentry] dma_called_list_for_cpu(FEntryContext) |arg|
        hmtt_dma_list(arg(0), call(SYNC_FOR_CPU, arg(3)), arg(1), arg(2));
    #[fexit] dma_called_list_for_device(FExitContext) |arg|
        hmtt_dma_list(arg(0), call(SYNC_FOR_DEVICE, arg(3)), arg(1), arg(2));
    #[fexit] dma_called_alloc(FExitContext) |arg|
        hmtt_dma_coherent(arg(0), call(ALLOC, 0), read(arg(2)), arg(5), arg(1));
    #[fentry] dma_called_free(FEntryContext) |arg|
        hmtt_dma_coherent(arg(0), call(FREE, 0), arg(3), arg(2), arg(1));

    // A driver reserves bus addresses, links pieces to them one by one, and unlinks all at once.
    #[fexit] dma_linked(FExitContext) |arg|
        if arg(7) as i32 == 0 {
            hmtt_dma_single(arg(0), call(MAP, arg(5)), reserved(arg(1)) + arg(3), arg(2), arg(4));
        };
    #[fentry] dma_unlinking(FEntryContext) |arg|
        hmtt_dma_single(arg(0), call(UNLINK, arg(4)), reserved(arg(1)) + arg(2), UNKNOWN, arg(3));
    #[fentry] dma_unlinking_all(FEntryContext) |arg|
        hmtt_dma_single(arg(0), call(UNLINK, arg(3)), reserved(arg(1)), UNKNOWN, arg(2));

    #[raw_tracepoint] request_issued(RawTracePointContext) |arg|
        send_request(arg(0), task::current());
    #[raw_tracepoint] request_ended(RawTracePointContext) |arg|
        send_request(arg(0), 0);
}

#[inline(always)]
fn reserved(state: u64) -> u64 {
    field!(state, reserved_bus_address)
}

/// Only the end of a request hands buffers over, and so has a marker.
#[inline(always)]
fn send_request(request: u64, issuer: u64) {
    record::send(kind::REQUEST, 0, 0, issuer == 0, |body| {
        *body = RequestRecord { request, issuer }
    });
}

/// Step and direction in one word, since a function takes at most five.
#[inline(always)]
fn call(step: u16, direction: u64) -> u32 {
    u32::from(step) | (direction as u32) << 16
}

#[inline(always)]
fn in_page(page: u64, offset: u64) -> u64 {
    if machine!(page_array) == 0 { UNKNOWN } else { kernel::page_address(page) + offset }
}

struct Buffer {
    space: u32,
    tid: u32,
    piece: DmaRecord,
    /// The next entry of a list, or the CPU's address of the next part of a coherent buffer.
    next: u64,
    /// Bytes of a coherent buffer from `next` on.
    left: u64,
}

impl Buffer {
    #[inline(always)]
    fn new(device: u64, call: u32) -> Self {
        let current = task::current();
        let mut piece =
            DmaRecord { step: call as u16, direction: (call >> 16) as u16, ..DmaRecord::default() };
        piece.task = current;
        kernel::copy_text(&mut piece.device, field!(device, device_name));
        Self { space: followed_space(current), tid: task::tid(current), piece, next: 0, left: 0 }
    }

    #[inline(always)]
    fn send_piece(&self) {
        record::send(kind::DMA, self.space, self.tid, true, |body| *body = self.piece);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_dma_single(device: u64, call: u32, bus: u64, paddr: u64, size: u64) -> u64 {
    if bus != MAPPING_ERROR {
        let mut buffer = Buffer::new(device, call);
        (buffer.piece.bus_address, buffer.piece.paddr, buffer.piece.size) = (bus, paddr, size);
        buffer.send_piece();
    }
    size
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_dma_list(device: u64, call: u32, list: u64, entries: u64) -> u64 {
    let mut buffer = Buffer::new(device, call);
    (buffer.piece.listed, buffer.next) = (1, list);
    kernel::repeat((entries as u32).min(MAX_PIECES as u32), &mut buffer, send_entry);
    buffer.next
}

extern "C" fn send_entry(_: u32, buffer: &mut Buffer) -> u64 {
    let mut entry = buffer.next;
    let mut link = field!(entry, list_link);
    if link & CHAIN != 0 {
        entry = link & !(CHAIN | LAST);
        link = field!(entry, list_link);
    }
    buffer.piece.bus_address = field!(entry, list_bus_address);
    buffer.piece.paddr = in_page(link & !LAST, field!(entry, list_offset as u32).into());
    buffer.piece.size = field!(entry, list_length as u32).into();
    buffer.send_piece();
    buffer.next = entry + layout!(list_entry_size);
    if link & LAST != 0 { DONE } else { AGAIN }
}

/// Behind an IOMMU a coherent buffer is made of any pages, so each is looked up.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_dma_coherent(device: u64, call: u32, bus: u64, cpu: u64, size: u64) -> u64 {
    if cpu != 0 && size != 0 {
        let mut buffer = Buffer::new(device, call);
        (buffer.piece.bus_address, buffer.next, buffer.left) = (bus, cpu, size);
        buffer.piece.size = kernel::unknown(0);
        kernel::repeat(MAX_PIECES as u32, &mut buffer, add_page);
        buffer.send_piece();
    }
    size
}

extern "C" fn add_page(_: u32, buffer: &mut Buffer) -> u64 {
    let paddr = hmtt_dma_translate(buffer.next);
    let bytes = buffer.left.min(PAGE_SIZE - buffer.next % PAGE_SIZE);
    if buffer.piece.size != 0 && paddr != buffer.piece.paddr.wrapping_add(buffer.piece.size) {
        buffer.send_piece();
        buffer.piece.bus_address += buffer.piece.size;
        buffer.piece.size = 0;
    }
    if buffer.piece.size == 0 {
        buffer.piece.paddr = paddr;
    }
    buffer.piece.size += bytes;
    buffer.next += bytes;
    buffer.left -= bytes;
    if buffer.left == 0 { DONE } else { AGAIN }
}

/// The physical address behind one of the kernel's, which every address space maps alike.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_dma_translate(address: u64) -> u64 {
    let mut table = field!(field!(task::current(), task_active_mm), mm_pgd);
    for level in [5, 4, 3, 2, 1] {
        if level > machine!(levels) {
            continue;
        }
        let found: u64 = read(table + 8 * entry::index(address, level));
        if level == 1 || !entry::is_table(found) {
            let inside = address % (1 << entry::shift(level));
            return entry::page(found, level, machine!(addresses))
                .map_or(UNKNOWN, |page| page + inside);
        }
        table = machine!(direct_map) + (found & machine!(addresses));
    }
    UNKNOWN
}
