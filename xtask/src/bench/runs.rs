//! Runs under the virtual card, and what they need.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use serde_json::Value;

use super::Bench;
use crate::matrix::KERNELS;
use crate::shell;

impl Bench<'_> {
    /// Runs `program` in the scratch folder. The capture replaces the last one.
    pub(super) fn trace_plainly(&self, flags: &[&str], program: &[&str]) -> Result<PathBuf> {
        let capture = self.scratch.join("traced");
        if capture.exists() {
            fs::remove_dir_all(&capture)?;
        }
        let mut command = self.hmtt();
        command.args(["run", "-o"]).arg(&capture).args(flags).arg("--").args(program);
        command.current_dir(self.scratch).env("HMTT_LOG", "warn");
        shell::run(command.stdin(Stdio::null()).stdout(Stdio::null()))?;
        Ok(capture)
    }

    pub(super) fn ask(&self, question: &[&str], capture: &Path) -> Result<Value> {
        let answer = shell::output(self.hmtt().args(question).arg(capture).arg("--json"))?;
        Ok(serde_json::from_str(&answer)?)
    }

    /// `hmtt_shim.ko` for the default guest, in the scratch folder.
    pub(super) fn build_module(&self) -> Result<PathBuf> {
        let (folder, make) = (self.scratch.join("module"), KERNELS[0].kbuild(self.hmtt)?);
        shell::output(self.hmtt().args(["doctor", "--module-source"]).arg(&folder))?;
        let mut make = Command::new(make);
        // Types for debuggers need `pahole`.
        make.arg(format!("M={}", folder.display()))
            .args(["CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"]);
        shell::output(&mut make)?;
        Ok(folder.join("hmtt_shim.ko"))
    }
}
