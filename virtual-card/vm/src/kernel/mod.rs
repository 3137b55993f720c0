//! Guest kernels: the host's own, packages that are unpacked into the cache, or any image.

mod apt;
mod cache;
mod choice;
mod image;
mod installed;
mod modules;
mod release;

pub use image::Kernel;
pub(crate) use modules::{Modules, unpack};
