//! The virtual card: a guest under QEMU, watched by our plugin.
