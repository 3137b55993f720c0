//! Whether the fix that each finding asks for makes its example faster on this machine.

use std::process::Command;

use anyhow::Result;

use super::{Bench, show};

/// Each with rounds enough to outweigh its start.
const EXAMPLES: [(&str, u32); 7] = [
    ("stride", 20),
    ("product", 5),
    ("fields", 20),
    ("chase", 3),
    ("clearing", 20),
    ("walks", 20),
    ("conflicts", 50),
];

pub fn run(bench: &Bench) -> Result<()> {
    for (name, rounds) in EXAMPLES {
        let program = bench.compile(&format!("examples/findings/{name}.c"), &[])?;
        let variant = |argument: &str| {
            let mut command = Command::new(&program);
            command.arg(argument).env("ROUNDS", rounds.to_string());
            command
        };
        show(
            &format!("{name}.c, to its fix"),
            &bench.ratio(5, || Ok(variant("slow")), || variant("fixed"))?,
            "above 1×",
        );
    }
    Ok(())
}
