//! Frames that enter and leave the page cache, whose traffic has a row of its own.

use aya_ebpf::macros::{fentry, raw_tracepoint};
use aya_ebpf::programs::{FEntryContext, RawTracePointContext};
use hmtt_hook_abi::{CachedFrames, Frames, kind};

use crate::kernel::{self, field};
use crate::path::hmtt_inode_name;
use crate::record;
use crate::shared::machine;

#[inline(always)]
fn frames_of(folio: u64) -> Frames {
    Frames { paddr: kernel::page_address(folio), count: kernel::folio_pages(folio) }
}

/// `mapping` is an `address_space`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_cached(paddr: u64, count: u64, mapping: u64, is_new: u64) -> u64 {
    let (mut file, mut device) = (0, 0);
    if machine!(names_kernel) != 0 {
        let inode = field!(mapping, mapping_inode);
        file = hmtt_inode_name(inode);
        device = match file {
            0 => field!(inode, inode_device as u32),
            _ => field!(field!(inode, inode_system), system_device as u32),
        };
    }
    record::send(kind::CACHED, 0, 0, is_new != 0, |body| {
        *body = CachedFrames { frames: Frames { paddr, count }, file, device: device.into() };
    })
    .into()
}

#[raw_tracepoint]
pub fn cached(context: RawTracePointContext) -> u32 {
    let folio: u64 = context.arg(0);
    let Frames { paddr, count } = frames_of(folio);
    hmtt_cached(paddr, count, field!(folio, page_mapping), 1);
    0
}

/// Shared memory and `tmpfs` pass no tracepoint on their way in.
#[fentry]
pub fn cached_in_memory(context: FEntryContext) -> u32 {
    let Frames { paddr, count } = frames_of(kernel::argument(&context, 0));
    hmtt_cached(paddr, count, kernel::argument(&context, 1), 1);
    0
}

#[raw_tracepoint]
pub fn uncached(context: RawTracePointContext) -> u32 {
    record::send(kind::RELEASED, 0, 0, true, |body| *body = frames_of(context.arg(0)));
    0
}
