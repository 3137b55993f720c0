//! What happened on the machine under test, as the daemon tells it.
//!
//! Captures store these types, so they change in two ways only:
//!
//! - A new kind goes at the end of its enum. An earlier release reads it as [`Body::Unknown`].
//! - A new field goes at the very end of its event, which may be the end of the struct in its last
//!   field. An earlier release skips it, and in an earlier capture it is `None`, 0 or empty. If
//!   format 1 has the kind, list its former fields in [`Event::decode_format_1`].
//!
//! An earlier release cannot read a new variant of an inner enum such as [`Purpose`], and reports
//! its block as damaged. Say such a thing in a new field.

mod compiled;
mod encoding;
mod envelope;
mod heap;
mod ids;
mod kernel;
mod measurement;
mod program;
mod symbols;

pub use compiled::*;
pub use envelope::*;
pub use ids::*;
pub use kernel::*;
pub use measurement::*;
pub use program::*;
pub use symbols::*;
