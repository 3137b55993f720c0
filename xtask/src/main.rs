//! The project's own chores: `cargo xtask --help`.

mod bench;
mod checks;
mod circles;
mod debian;
mod demo;
mod ebpf;
mod fuzz;
mod install;
mod matrix;
mod package;
mod shell;

use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Trace an example program and write its report
    Demo,
    /// Run the linters and all tests
    Test,
    /// Test each supported kernel and QEMU, and print the tables of docs/systems.md
    Matrix {
        /// Only these rows or columns, such as linux-6.18, qemu-11.1 or dma
        names: Vec<String>,
        /// Put the kernels, their headers and the QEMUs into the cache, and run no test
        #[arg(long)]
        fetch: bool,
    },
    /// Look for source files that import each other in a circle
    Circles {
        /// Only the crates in these folders
        folders: Vec<PathBuf>,
    },
    /// Rebuild the kernel hooks' object, after a change to their source
    Ebpf,
    /// Build a Debian package in target/package
    Package,
    /// Fuzz the parsers
    Fuzz {
        /// Which parsers; all by default
        targets: Vec<String>,
        /// For each of them
        #[arg(long, default_value_t = 300)]
        seconds: u32,
    },
    /// Measure speed and memory beside peers
    Bench {
        /// Which benchmarks; all by default
        names: Vec<String>,
    },
}

fn main() -> anyhow::Result<()> {
    std::env::set_current_dir(shell::root())?;
    match Task::parse() {
        Task::Demo => demo::show(),
        Task::Test => checks::run_all(),
        Task::Matrix { names, fetch } => matrix::run(&names, fetch),
        Task::Circles { folders } => circles::check(&folders),
        Task::Ebpf => ebpf::build(),
        Task::Package => package::build(),
        Task::Fuzz { targets, seconds } => fuzz::run_each(&targets, seconds),
        Task::Bench { names } => bench::run(&names),
    }
}
