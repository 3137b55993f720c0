//! `hmtt-api`, the shim and the daemon's side of both.

pub mod api;
mod daemon;
mod heap;
mod locks;
mod rings;
mod stacks;
mod traffic;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    [api::cases, heap::cases, locks::cases, rings::cases, stacks::cases, traffic::cases]
        .into_iter()
        .flat_map(|cases| cases())
        .collect()
}
