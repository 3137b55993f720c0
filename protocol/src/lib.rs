//! What crosses a boundary: events, marker addresses and bus records.
//!
//! Every other crate depends on this one, and it depends on none of them. Without the `events`
//! feature it needs no allocator, so the kernel hooks and the preload shim can use it too.
#![no_std]

#[cfg(feature = "events")]
extern crate alloc;

pub mod activity;
mod bus;
pub mod counter;
#[cfg(feature = "events")]
pub mod event;
pub mod hook;
mod marker;
pub mod packed;
pub mod plugin;
#[cfg(not(target_arch = "bpf"))]
pub mod program;
#[cfg(feature = "events")]
pub mod quantity;
mod units;
#[cfg(feature = "events")]
pub mod wire;

pub use bus::{BusRecord, Op};
pub use marker::{Mark, MarkerWindow, Sighting, WindowError};
pub use units::{
    Cycles, DimmAddr, Frame, LINE_SHIFT, LINE_SIZE, Nanos, PAGE_SHIFT, PAGE_SIZE, PhysAddr,
    SpaceId, VirtAddr,
};
