//! What the virtual card's plugin shares with the process that started QEMU.
