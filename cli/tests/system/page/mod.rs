use crate::support::Case;

pub fn cases() -> Vec<Case> {
    Vec::new() // NOT BUILT YET
}
