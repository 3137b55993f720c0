//! Messages between the daemon and the receiver.
