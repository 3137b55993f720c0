//! Which earlier answers a change has outdated.

use hmtt_protocol::Frame;

#[derive(Clone, Copy)]
pub(crate) enum Stale {
    Frame(Frame),
    ObjectsOf(Frame),
    /// Those that depend on which of a frame's holders run, or may write to it.
    Running,
    /// Those too that depend on whether we know of every process's pages.
    Unstable,
    Everything,
}
