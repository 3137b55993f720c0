//! `hmtt-api`, the shim and the daemon's side of both.

pub mod api;
mod coverage;
pub mod daemon;
mod heap;
mod inherited;
mod locks;
mod rings;
mod seccomp;
mod stacks;
mod strangers;
mod threads;
mod traffic;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    [
        api::cases,
        coverage::cases,
        heap::cases,
        inherited::cases,
        locks::cases,
        rings::cases,
        seccomp::cases,
        stacks::cases,
        strangers::cases,
        threads::cases,
        traffic::cases,
    ]
    .into_iter()
    .flat_map(|cases| cases())
    .collect()
}
