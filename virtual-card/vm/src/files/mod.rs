//! Serves the host's files to the guest, as a virtio-fs device.
//!
//! QEMU's own 9p server knows files by their names, so it fails on unlinked ones, and it refuses to
//! make sockets and FIFOs. This one holds files by descriptor. It changes the host's files at once,
//! so the program gets the host's errors, and a guest that dies loses no finished write. Data goes
//! straight into the guest's page cache, as a disk's would, and adds no copy to the trace.

mod device;
mod fuse;
mod nodes;
mod server;
mod service;
mod unwritten;
mod vhost;

pub use service::FileService;
pub use unwritten::Unwritten;
