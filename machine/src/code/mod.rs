//! What a block of x86-64 code means for the model, worked out once, before it first runs.

mod operand;
mod plan;
mod traits;

pub use operand::{Calculation, Operand, Registers, recipe};
pub(crate) use plan::bits;
pub use plan::{Dependency, Plan, Sources, Step, decode};
pub use traits::{Hint, Store, is_fence};
