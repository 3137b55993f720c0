//! What the other crates call: passes over a stored or a growing capture, reports and look-ups.

mod live;
mod measures;
mod pass;
mod plan;
mod report;
mod timing;
mod trace;
mod who;

pub use live::{Live, Round};
pub use measures::SampleFigures;
pub use report::{Report, Row};
pub use timing::Timing;
pub use trace::{Options, Progress, Trace};
pub use who::{Ownership, Tenure};
