//! Aligns the two streams of a capture, and gives each access its owner and its actor.
//!
//! In come bus records and events, which share no clock. Out come [`Batch`]es in bus order, each
//! with a [`View`] of who owns what at that moment. Open a stored capture with [`Trace`], or follow
//! a growing one with [`Live`]. Where the evidence allows several answers the access says so, and
//! the answers do not depend on the number of threads or on where a time range begins.
//!
//! The folders are the stages, and each uses only those above it:
//!
//! | Stage | Makes |
//! |---|---|
//! | `read` | Records and events from blocks, with every loss counted |
//! | `align` | The interval of bus time in which each event happened |
//! | `compile` | Changes to who owns what, and the `names` that they speak of |
//! | `replay` | The state at one moment, and the view of it |
//! | `attribute` | Batches: an owner for each record, and the filters' verdict |
//! | `index` | Changes and checkpoints on disk, so that a pass can start anywhere |
//! | `query` | Passes, reports and look-ups |

mod align;
mod attribute;
mod compile;
mod error;
mod index;
mod lines;
mod names;
mod query;
mod read;
mod replay;
pub mod synthetic;
mod trust;

pub use attribute::{
    Access, Actor, Batch, Candidate, Class, Crossing, Crossings, Filter, Key, Keys, LargeObjects,
    Needs, Owner, Party, Preview, Rows, Shard,
};
pub use compile::{Area, Placed, Runner};
pub use error::Error;
pub use names::{
    BuildId, Catalogue, CgroupId, Field, File, FileId, FunctionId, Group, Label, MappingId,
    MappingInfo, Object, ObjectId, OwnerId, Place, Process, ProcessId, ProgramId, RegionId, SiteId,
    Source, Stack, TermId, Thread, ThreadId, UnfollowedGroup, UnfollowedGroups, VariableId,
};
pub use query::{
    Live, Options, Ownership, Progress, Report, Round, Row, SampleFigures, Tenure, Timing, Trace,
};
pub use replay::{Buffer, FrameUse, Holding, ObjectAnswer, ObjectPart, Unsure, View};
pub use trust::{LeftOut, Trust};
