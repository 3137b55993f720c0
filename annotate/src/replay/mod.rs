//! Applies changes in order, and so knows who owns what at one moment. Nothing else keeps that.

mod activity;
mod by_frame;
mod cgroups;
mod code;
mod devices;
mod former_objects;
mod frames;
mod objects;
mod pieces;
mod shared_pieces;
mod stale;
mod state;
mod view;

pub use activity::Unsure;
pub(crate) use activity::{Activity, Focus, Moment};
pub(crate) use code::Code;
pub use devices::Buffer;
pub(crate) use frames::{FormerOwner, FormerUse, Holder, Next};
pub use objects::ObjectPart;
pub(crate) use objects::{Objects, PageObjects};
pub use pieces::ObjectAnswer;
pub(crate) use stale::Stale;
pub(crate) use state::State;
pub use view::{FrameUse, Holding, View};
