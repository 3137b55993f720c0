//! Records that the kernel hooks hand to the daemon.
