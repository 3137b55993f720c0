//! The virtual card inside QEMU.
//!
//! The guest's loads, stores and executed code come in and pass through a model of the machine. What
//! would cross the memory bus goes out to a pipe. QEMU runs all CPUs in turn on one thread, and an
//! instruction takes one nanosecond of the guest's clock. In `simple/`, that is bus time too. In
//! `timed/`, bus time is the model's, and the host is told how each reading of the clock maps to it.

mod block;
mod callbacks;
mod causes;
mod cpus;
mod disk;
mod guest;
mod instrument;
mod lockstep;
mod output;
mod phase;
mod qemu;
mod ram;
mod settings;
mod simple;
mod timed;
mod translations;
mod witness;

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use settings::Settings;

/// No one number suits every QEMU, so the host says which to claim before QEMU looks.
#[unsafe(export_name = "qemu_plugin_version")]
static VERSION: AtomicI32 = AtomicI32::new(1);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn choose_version() {
        let asked = std::env::var("HMTT_PLUGIN_VERSION").ok().and_then(|text| text.parse().ok());
        VERSION.store(asked.unwrap_or(1), Relaxed);
    }
    choose_version
};

/// # Safety
/// `arguments` must point to `count` C strings, and QEMU must call this once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn qemu_plugin_install(
    id: qemu::Id,
    info: &qemu::Info,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    if count == 0 {
        // The host only wants to know whether QEMU takes the plugin.
        return 0;
    }
    // SAFETY: the caller's promise.
    let argument = |index| unsafe { CStr::from_ptr(*arguments.add(index)) }.to_string_lossy();
    let Some(mut settings) = Settings::parse((0..count as usize).map(argument)) else { return -1 };
    match settings.machine.take() {
        Some(spec) => instrument::install(id, info, timed::TimedCard::new(spec, settings)),
        None => instrument::install(id, info, simple::SimpleCard::new(settings)),
    }
    0
}
