//! `hmtt run`: start-up, speed beside cachegrind, and memory as the run gets longer.

use std::ffi::OsStr;
use std::process::Command;

use anyhow::Result;

use super::{Bench, show};
use crate::install;

pub fn run(bench: &Bench) -> Result<()> {
    install::packages(&["valgrind"])?;
    let walk = bench.compile("examples/walk.c", &[])?;
    let trace = |capture: String, program: &[&OsStr]| {
        let mut command = bench.hmtt();
        command
            .env("HMTT_LOG", "warn")
            .args(["run", "--machine=simple", "-o"])
            .arg(bench.scratch.join(capture));
        command.arg("--").args(program);
        command
    };

    // The first run may have to boot and save the guest, and the fastest one counts.
    let start_up = bench.seconds(3, |run| trace(format!("true{run}"), &["true".as_ref()]))?;
    show("hmtt run -- true", &format!("{start_up:.1} s"), "at most 10 s");

    for order in ["rows", "columns"] {
        let program = [walk.as_os_str(), order.as_ref()];
        let ours = bench.seconds(2, |run| trace(format!("{order}{run}"), &program))? - start_up;
        let peer = bench.seconds(2, |_| {
            let mut cachegrind = Command::new("valgrind");
            cachegrind.args(["--tool=cachegrind", "--cache-sim=yes", "--LL=8388608,16,64"]);
            cachegrind.args(["--cachegrind-out-file=/dev/null", "--log-file=/dev/null"]);
            cachegrind.args(program);
            cachegrind
        })?;
        let figure = format!("{:.2}× ({ours:.2} s, {peer:.2} s)", ours / peer);
        show(&format!("walk by {order} past start-up, to cachegrind"), &figure, "at most 2×");
    }

    for passes in ["1", "5"] {
        let program = [walk.as_os_str(), "columns".as_ref(), "200000".as_ref(), passes.as_ref()];
        let peak = bench.peak_megabytes(&trace(format!("passes{passes}"), &program))?;
        show(&format!("largest process, {passes} passes"), &format!("{peak:.0} MB"), "flat");
    }
    Ok(())
}
