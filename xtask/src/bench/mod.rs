//! `cargo xtask bench`: each module measures one part beside its peers, in the same run.

mod accuracy;
mod analyses;
mod annotator;
mod classic_trace;
mod details;
mod exports;
mod findings;
mod guest_cost;
mod heap_uprobes;
mod intrusion;
mod loads;
mod machine;
mod page;
mod python;
mod real_captures;
mod receiver;
mod record;
mod runs;
mod scripts;
mod shim;
mod soak;
mod study;
mod tools;
mod virtual_card;
mod watch;

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::{install, shell};
use tools::{Bench, figures_of, show};

type Benchmark = fn(&Bench) -> Result<()>;

macro_rules! benchmarks {
    ($($name:ident,)*) => {
        const ALL: &[(&str, Benchmark)] = &[$((stringify!($name), $name::run)),*];
    };
}

benchmarks! {
    accuracy,
    analyses,
    annotator,
    details,
    exports,
    findings,
    guest_cost,
    heap_uprobes,
    intrusion,
    machine,
    page,
    python,
    receiver,
    record,
    shim,
    soak,
    study,
    virtual_card,
    watch,
}

pub fn run(names: &[String]) -> Result<()> {
    let known: Vec<&str> = ALL.iter().map(|(name, _)| *name).collect();
    for name in names {
        ensure!(known.contains(&name.as_str()), "no benchmark {name}: try {}", known.join(", "));
    }
    install::packages(&[install::BASE, &["time"]].concat())?;
    let targets = ["--lib", "--bins", "--examples"];
    shell::run(shell::cargo().args(["build", "--release", "--workspace"]).args(targets))?;
    let hmtt = shell::release_folder()?.join("hmtt");
    let mut failed = Vec::new();
    for (name, benchmark) in ALL {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            println!("{name}");
            let scratch = tempfile::tempdir_in(shell::release_folder()?)?;
            let start = Instant::now();
            // All take hours, so one failure must not cost the others.
            if let Err(error) = benchmark(&Bench { hmtt: &hmtt, scratch: scratch.path() }) {
                eprintln!("{name} has failed: {error:#}");
                failed.push(*name);
            }
            show("this benchmark took", &format!("{} s", start.elapsed().as_secs()), "");
        }
    }
    ensure!(failed.is_empty(), "these have failed: {}", failed.join(", "));
    Ok(())
}
