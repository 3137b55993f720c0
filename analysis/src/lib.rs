//! One module a question about annotated accesses.

pub mod compare;
pub mod counters;
