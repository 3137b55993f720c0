//! The classic HMTT files: `X.trace` from the card, and `X.kt` from the patched kernel.

mod layout;

pub use layout::{Layout, parse_cycle_ns};

/// What a classic trace does not say about itself.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub layout: Layout,
    /// Overrides the layout's length of a cycle.
    pub cycle_ns: Option<f64>,
}
