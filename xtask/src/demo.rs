//! `cargo xtask demo`: traces the row walk and the column walk, and shows why one is slower.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::install;
use crate::shell::{build_hmtt, run};

pub fn show() -> Result<()> {
    install::packages(install::BASE)?;
    let hmtt = build_hmtt()?;
    let folder = Path::new("target/demo");
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder)?;
    let walk = folder.join("walk");
    run(Command::new("cc").args(["-O2", "-g", "examples/walk.c", "-o"]).arg(&walk))?;

    for order in ["rows", "columns"] {
        println!("\nWalking one array by {order}");
        let capture = folder.join(order);
        let mut trace = Command::new(&hmtt);
        run(trace.args(["run", "--truth", "-o"]).arg(&capture).arg("--").arg(&walk).arg(order))?;
        // On a terminal, the run has ended with them.
        if !io::stderr().is_terminal() {
            run(Command::new(&hmtt).arg("findings").arg(&capture))?;
        }
        run(Command::new(&hmtt)
            .arg("report")
            .arg(&capture)
            .args(["--by", "object", "--top", "5"]))?;
    }

    let (capture, page) = (folder.join("columns"), folder.join("report.html"));
    run(Command::new(&hmtt).arg("info").arg(&capture))?;
    run(Command::new(&hmtt)
        .arg("report")
        .arg(&capture)
        .args(["--by", "site", "--all-analyses", "--html"])
        .arg(&page))?;
    println!("\nOpen {} in a browser", page.display());
    Ok(())
}
