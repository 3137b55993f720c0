//! The virtual card inside QEMU.
