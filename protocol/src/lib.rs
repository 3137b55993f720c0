//! What crosses between machines or is stored: events, markers, bus records and their units.
//!
//! Every other crate depends on this one, and it depends on none of them. Without the `events`
//! feature it needs no allocator, so the kernel hooks and the preload shim can use it too.
#![no_std]

#[cfg(feature = "events")]
extern crate alloc;

mod authorship;
mod bus;
#[cfg(feature = "events")]
pub mod event;
mod marker;
pub mod packed;
mod signal;
mod tracer;
mod units;
#[cfg(feature = "events")]
pub mod wire;

pub use authorship::Authorship;
pub use bus::{BusRecord, NOTHING_USED, Op};
pub use marker::{Mark, MarkerWindow, Sighting, WindowError};
pub use signal::{Signal, region_key};
pub use tracer::{RING_FILE, SHIM_FILE, is_tracer_mapping};
pub use units::{
    Cycles, DimmAddr, Frame, LINE_SHIFT, LINE_SIZE, Nanos, PAGE_SHIFT, PAGE_SIZE, PhysAddr,
    SpaceId, VirtAddr,
};
