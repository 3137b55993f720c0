//! `hmtt-api`, the shim and the daemon's side of both.

mod api;
mod daemon;
mod heap;
mod locks;
mod rings;
mod stacks;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    [api::cases, heap::cases, locks::cases, rings::cases, stacks::cases]
        .into_iter()
        .flat_map(|cases| cases())
        .collect()
}
