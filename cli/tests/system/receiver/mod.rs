//! `hmtt receive`, `card`, `keys` and `import`. The test's process is the card and the daemon.

mod card;
mod commands;
mod faults;
mod import;
mod link;
mod rig;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    [card::cases(), commands::cases(), faults::cases(), import::cases(), link::cases()]
        .into_iter()
        .flatten()
        .collect()
}
