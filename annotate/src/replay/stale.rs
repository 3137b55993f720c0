//! Which earlier answers a change has outdated.

use hmtt_protocol::Frame;

#[derive(Clone, Copy)]
pub(crate) enum Stale {
    Frame(Frame),
    ObjectsOf(Frame),
    /// Those that depend on what the CPUs run, or on who may write to a file.
    Unstable,
    Everything,
}
