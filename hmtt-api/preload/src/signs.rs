//! The pages through which the shim tells the daemon what it cannot follow.

use core::sync::atomic::{AtomicBool, Ordering};

use hmtt_ring_abi::Sign;

#[repr(C, align(4096))]
struct Page(AtomicBool);

#[used]
#[unsafe(link_section = ".hmtt_signs")]
static PAGES: [Page; Sign::COUNT] = [const { Page(AtomicBool::new(false)) }; _];

pub fn raise(sign: Sign) {
    PAGES[sign as usize].0.store(true, Ordering::Relaxed);
}
