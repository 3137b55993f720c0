//! The marks that drivers set through the kernel module.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use hmtt_hook_abi::activity::kind;

use super::caller::{followed_space, word};
use crate::{record, task};

#[raw_tracepoint]
pub fn driver_mark(context: RawTracePointContext) -> u32 {
    let value = word(&context, 0);
    let current = task::current();
    let (space, tid) = (followed_space(current), task::tid(current));
    record::send(kind::DRIVER, space, tid, true, |body: &mut u64| *body = value);
    0
}
