//! Frames that enter and leave the page cache, whose traffic has a row of its own.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use hmtt_hook_abi::{CachedFolio, kind};

use crate::{kernel, record};

#[inline(always)]
fn report(folio: u64, added: u32) -> u32 {
    let (paddr, pages) = (kernel::page_address(folio), kernel::folio_pages(folio) as u32);
    record::send(kind::PAGE_CACHE, 0, 0, true, |body| *body = CachedFolio { paddr, pages, added });
    0
}

#[raw_tracepoint]
pub fn cached(context: RawTracePointContext) -> u32 {
    report(context.arg(0), 1)
}

#[raw_tracepoint]
pub fn uncached(context: RawTracePointContext) -> u32 {
    report(context.arg(0), 0)
}
