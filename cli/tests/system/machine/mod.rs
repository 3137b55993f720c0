//! `hmtt run --machine`: the modelled machine, on programs whose answers are known, and its files.

mod choice;
mod programs;

use std::path::{Path, PathBuf};

use crate::support::{Capture, Case, Need, compile_with_api};

const GUEST: Need = Need::Guest("6.1");

pub fn cases() -> Vec<Case> {
    choice::cases().into_iter().chain(programs::cases()).collect()
}

fn build(folder: &Path, name: &str) -> PathBuf {
    compile_with_api(folder, &format!("cli/tests/system/machine/{name}.c"))
}
