//! The plugin's own callbacks. Version 7 of the interface, in QEMU 11.1, changed their signatures.

#![expect(clashing_extern_declarations, reason = "one QEMU has only one of the two signatures")]

use std::sync::OnceLock;

use crate::qemu::{Block, Datum, Id, Info};

mod before_7 {
    use super::{Block, Datum, Id};

    unsafe extern "C" {
        pub fn qemu_plugin_reset(id: Id, then: extern "C" fn(Id));
        pub fn qemu_plugin_register_flush_cb(id: Id, call: extern "C" fn(Id));
        pub fn qemu_plugin_register_atexit_cb(id: Id, call: extern "C" fn(Id, Datum), _: Datum);
        pub fn qemu_plugin_register_vcpu_tb_trans_cb(id: Id, call: extern "C" fn(Id, &Block));
    }
}

mod from_7 {
    use super::{Block, Datum, Id};

    unsafe extern "C" {
        pub fn qemu_plugin_reset(id: Id, then: extern "C" fn(Datum), _: Datum);
        pub fn qemu_plugin_register_flush_cb(id: Id, call: extern "C" fn(Datum), _: Datum);
        pub fn qemu_plugin_register_atexit_cb(id: Id, call: extern "C" fn(Datum), _: Datum);
        pub fn qemu_plugin_register_vcpu_tb_trans_cb(
            id: Id,
            call: extern "C" fn(&Block, Datum),
            _: Datum,
        );
    }
}

struct Callbacks {
    id: Id,
    is_from_7: bool,
    on_translation: fn(&Block),
    /// QEMU has dropped all translated code.
    on_flush: fn(),
    on_exit: fn(),
}

static CALLBACKS: OnceLock<Callbacks> = OnceLock::new();

fn callbacks() -> &'static Callbacks {
    CALLBACKS.get().expect("`install` comes first")
}

pub fn install(id: Id, info: &Info, on_translation: fn(&Block), [on_flush, on_exit]: [fn(); 2]) {
    let is_from_7 = info.interface >= 7;
    CALLBACKS.get_or_init(|| Callbacks { id, is_from_7, on_translation, on_flush, on_exit });
    register();
}

fn register() {
    extern "C" fn translated_before_7(_: Id, block: &Block) {
        (callbacks().on_translation)(block);
    }
    extern "C" fn translated(block: &Block, _: Datum) {
        (callbacks().on_translation)(block);
    }
    extern "C" fn flushed_before_7(_: Id) {
        (callbacks().on_flush)();
    }
    extern "C" fn flushed(_: Datum) {
        (callbacks().on_flush)();
    }
    extern "C" fn exiting_before_7(_: Id, _: Datum) {
        (callbacks().on_exit)();
    }
    extern "C" fn exiting(_: Datum) {
        (callbacks().on_exit)();
    }

    let &Callbacks { id, is_from_7, .. } = callbacks();
    // SAFETY: these are the signatures of the version that QEMU has named.
    unsafe {
        if is_from_7 {
            from_7::qemu_plugin_register_vcpu_tb_trans_cb(id, translated, 0);
            from_7::qemu_plugin_register_flush_cb(id, flushed, 0);
            from_7::qemu_plugin_register_atexit_cb(id, exiting, 0);
        } else {
            before_7::qemu_plugin_register_vcpu_tb_trans_cb(id, translated_before_7);
            before_7::qemu_plugin_register_flush_cb(id, flushed_before_7);
            before_7::qemu_plugin_register_atexit_cb(id, exiting_before_7, 0);
        }
    }
}

/// Makes QEMU drop all translated code. It drops the callbacks too, so they are registered anew.
pub fn translate_again() {
    extern "C" fn register_before_7(_: Id) {
        register();
    }
    extern "C" fn register_from_7(_: Datum) {
        register();
    }

    let &Callbacks { id, is_from_7, .. } = callbacks();
    // SAFETY: as in `register`.
    unsafe {
        if is_from_7 {
            from_7::qemu_plugin_reset(id, register_from_7, 0);
        } else {
            before_7::qemu_plugin_reset(id, register_before_7);
        }
    }
}
