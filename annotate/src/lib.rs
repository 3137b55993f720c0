//! Aligns the two streams of a capture, and gives each access its owner.
//!
//! In come bus records and events, which share no clock. Out come [`Batch`]es of [`Access`]es in
//! bus order, with the events placed between them. Open a stored trace with [`Trace`], or feed a
//! live one to an [`Annotator`]. Where the evidence allows several answers the access says so, and
//! the answers do not depend on the number of threads or on where a time range begins.

mod access;
mod align;
mod batch;
mod catalogue;
mod change;
mod compile;
mod engine;
mod error;
mod filter;
mod gather;
mod group;
mod huge;
mod ids;
mod index;
mod live;
mod object_table;
mod pass;
mod positions;
mod range_map;
mod report;
pub mod synthetic;
mod trace;
mod trust;
mod unfollowed;
mod who;

pub use access::{Access, Candidate, Class, FrameUse, Placed, Source, Unsure};
pub use batch::{Batch, Burst, Item};
pub use catalogue::{Catalogue, MappingInfo, Process, Stack, Thread};
pub use error::Error;
pub use filter::{Filter, Shard};
pub use group::{Group, Key, Label};
pub use ids::{FunctionId, MappingId, ObjectId, ProcessId, RegionId, SiteId, ThreadId};
pub use live::Annotator;
pub use object_table::Object;
pub use positions::Positions;
pub use report::{Report, Row};
pub use trace::{Needs, Options, Progress, Trace};
pub use trust::Trust;
pub use unfollowed::{UnfollowedGroup, UnfollowedGroups};
pub use who::{Ownership, Tenure};
