//! Debian's packages of any release, unpacked into the cache. Nothing is installed, and nothing
//! needs root.

mod archive;
mod headers;
mod programs;
mod qemu;

pub use archive::{Archive, Release};
pub use headers::headers;
pub use qemu::qemu;
