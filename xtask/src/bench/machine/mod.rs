//! The modelled machine, against what shares no code with it: this machine, DRAMsim3 and theory.

mod common;
mod dramsim3;
mod native;
mod theory;

use std::process::Command;

use anyhow::{Context, Result};

use self::common::build;
use super::{Bench, show};
use crate::{install, shell};

const PROGRAMS: &str = "cli/tests/system/machine";

pub fn run(bench: &Bench) -> Result<()> {
    install::packages(&["default-jdk-headless", "sqlite3"])?;
    for line in
        shell::output(&mut Command::new(shell::release_folder()?.join("examples/speed")))?.lines()
    {
        let (what, time) = line.split_once(": ").context("the example has changed")?;
        show(&format!("the model alone: {what}"), &format!("{time} ns a block and access"), "");
    }
    for name in ["stream", "flush", "updates", "compute"] {
        build(bench, &format!("{PROGRAMS}/{name}.c"), &["-fno-builtin"])?;
    }
    native::run(bench)?;
    theory::run(bench)?;
    dramsim3::run(bench)
}
