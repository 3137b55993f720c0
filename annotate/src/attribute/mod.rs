//! Gives each record its owner, its object and the filters' verdict, a batch at a time.

mod access;
mod actor;
mod annotator;
mod batch;
mod code;
mod columns;
mod crossings;
mod details;
mod evictions;
mod fields;
mod filter;
mod frame_cache;
mod group;
mod judge;
mod keys;
mod last_store;
mod needs;
mod owner;
mod recent;
mod rows;
mod sampled;
mod selector;
mod unowned;

pub use access::{Access, Candidate};
pub use actor::{Actor, Party};
pub(crate) use annotator::{Annotator, Stretch, Timeline};
pub use batch::{Batch, Preview};
pub use crossings::{Crossing, Crossings, LargeObjects};
pub(crate) use details::DetailSlice;
pub(crate) use fields::Strides;
pub use filter::{Filter, Shard};
pub use keys::{Key, Keys};
pub use needs::Needs;
pub use owner::{Class, Owner};
pub use rows::Rows;
