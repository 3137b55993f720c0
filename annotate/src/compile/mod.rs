//! Turns placed events into changes to who owns what, and names what they speak of.

mod change;
mod commands;
mod compiler;
mod cpus;
mod descriptions;
mod heap;
mod intake;
mod kernel_memory;
mod layout;
mod memory;
mod numbering;
mod output;
mod placed;
mod preparation;
mod programs;
mod scopes;
mod statics;
mod tasks;

pub use change::{Area, Runner};
pub(crate) use change::{
    CgroupChange, Change, Changes, Identity, KernelUse, Known, Layer, MappedPage, NamedUse,
    ObjectChange, Scope, Step, Timed,
};
pub(crate) use intake::Intake;
pub use placed::Placed;
pub(crate) use placed::Placement;
pub(crate) use preparation::MAX_LOOK_AHEAD;
