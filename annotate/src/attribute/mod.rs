//! Gives each record its owner, its object and the filters' verdict, a batch at a time.

mod access;
mod actor;
mod annotator;
mod batch;
mod columns;
mod filter;
mod frame_cache;
mod group;
mod judge;
mod owner;
mod recent;
mod rows;
mod selector;

pub use access::{Access, Candidate};
pub use actor::{Actor, Party};
pub(crate) use annotator::{Annotator, Stretch, Timeline};
pub use batch::{Batch, Needs, Preview};
pub use filter::{Filter, Shard};
pub use group::{Group, Key, Label};
pub use owner::{Class, Owner, Source};
pub use rows::Rows;
