//! `hmtt run --machine`: the modelled machine, on programs whose answers are known, and its files.

mod choice;
mod programs;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Case, Need, compile, hmtt, json, source, succeeds};

const GUEST: Need = Need::Guest("6.1");

pub fn cases() -> Vec<Case> {
    choice::cases().into_iter().chain(programs::cases()).collect()
}

fn build(folder: &Path, name: &str) -> PathBuf {
    // Cargo builds the library beside the tests.
    let library = std::env::current_exe().unwrap().with_file_name("libhmtt_api.a");
    let flags = [Path::new("-fno-builtin"), Path::new("-I"), &source("hmtt-api/include"), &library];
    compile(folder, &format!("cli/tests/system/machine/{name}.c"), &flags)
}

struct Capture(PathBuf);

impl Capture {
    /// `words` follow `hmtt run -o NAME`.
    fn of(folder: &Path, name: &str, words: &str) -> Self {
        succeeds(hmtt().current_dir(folder).args(["run", "-o", name]).args(words.split(' ')));
        Self(folder.join(name))
    }

    fn ask(&self, words: &str) -> Value {
        json(hmtt().args(words.split(' ')).arg(&self.0))
    }

    fn text(&self, words: &str) -> String {
        succeeds(hmtt().args(words.split(' ')).arg(&self.0))
    }
}
