//! Ways to count whose memory does not grow with the length of the trace.

mod basics;
mod distinct;
mod frames;
mod histogram;
mod ranking;
mod reuse;
mod timeline;

pub(crate) use basics::{Counts, Majority, Merge, scramble, slot};
pub(crate) use distinct::Distinct;
pub(crate) use frames::{FrameTable, frames_of};
pub(crate) use histogram::Histogram;
pub(crate) use ranking::Ranking;
pub(crate) use reuse::{Reuse, ReuseSampler};
pub(crate) use timeline::Timeline;
