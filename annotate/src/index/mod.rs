//! What one pass over a capture learns, kept so that any time range can be annotated alone: the
//! changes in order, the places of the events, and checkpoints of the state.
//!
//! A finished capture keeps it in its folder `index`. It is rebuilt whenever it does not fit.

mod checkpoints;
mod feed;
mod first_pass;
mod folder;
mod frame_filter;
mod kept;
mod late_checkpoints;
mod repair;
mod store;
mod summary;

pub(crate) use feed::Feed;
pub(crate) use kept::Index;
pub(crate) use summary::Checkpoint;
