//! The virtual card inside QEMU.
//!
//! The guest's loads, stores and executed code come in. What would cross the memory bus goes out to a
//! pipe. QEMU runs all CPUs in turn on one thread, and an instruction takes one nanosecond of the guest's
//! clock. There the `tap` does as little as it can, and writes a `stream`. The `card` runs that through a
//! model of the machine, and tells the host how each reading of the clock maps to the model's time.

mod block;
mod callbacks;
mod card;
mod qemu;
mod ram;
mod relay;
mod settings;
mod stream;
mod tap;

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use card::{SimpleCard, TimedCard};
use relay::{Lag, Player, Relay};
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
    let lag = match &settings {
        Settings { truth: true, .. } => Lag::Block,
        Settings { machine: Some(_), working_cpus: 2.., .. } => Lag::Turn,
        _ => Lag::Any,
    };
    let relay = Relay::new(new_card(&mut settings), lag);
    // SAFETY: the caller's promise.
    unsafe { tap::install(id, info, settings, relay) };
    0
}

fn new_card(settings: &mut Settings) -> Box<dyn Player> {
    match settings.machine.clone() {
        Some(spec) if settings.truth => Box::new(TimedCard::<true>::new(spec, settings)),
        Some(spec) => Box::new(TimedCard::<false>::new(spec, settings)),
        None if settings.truth || settings.tlb => Box::new(SimpleCard::<true, true>::new(settings)),
        None if settings.details => Box::new(SimpleCard::<false, true>::new(settings)),
        None => Box::new(SimpleCard::<false, false>::new(settings)),
    }
}
