//! What to watch for: the rules, and the detectors' limits.

mod file;
mod rule;
mod set;
mod symbol;
mod who;

pub(crate) use rule::{Memory, Rule};
pub use set::Rules;
pub(crate) use who::{Answer, Who};
