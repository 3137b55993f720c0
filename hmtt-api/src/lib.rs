//! Lets a program say what its memory accesses mean: regions of time, names for memory, tags.
//!
//! The first call looks for HMTT's daemon. If there is none, every later call is one load and a
//! branch, so the calls can stay in a shipped program. None allocates, locks or changes `errno`, and
//! all may be made from signal handlers. Names are cut at 1,024 bytes, or at a NUL.
//!
//! ```
//! let grid = vec![1u64; 1000];
//! hmtt_api::name(&grid[..], "grid");
//! let sum: u64 = {
//!     let _region = hmtt_api::region("sum");
//!     grid.iter().sum()
//! };
//! hmtt_api::tag(sum);
//! ```
#![warn(missing_docs)]

mod allocator;
mod announcements;
mod c;
mod managed;
mod pool;

pub use allocator::Traced;
pub use announcements::{
    Region, card_pause, card_start, card_stop, is_recording, name, name_range, receive, region,
    send, sensitive, tag,
};
pub use pool::{pool_alloc, pool_free};
