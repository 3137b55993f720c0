//! The flags that shape a guest.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use hmtt_files::quantity;
use hmtt_vm::{Clock, Interrupts, Job, JobError, Kernel, Machine};

use crate::signals;

#[derive(clap::Args)]
#[command(next_help_heading = "Guest")]
pub struct GuestOptions {
    /// How many CPUs the guest has
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=64))]
    cpus: u16,
    /// How much memory the guest has
    #[arg(long, value_name = "SIZE", default_value = "2G", value_parser = quantity::size)]
    memory: u64,
    /// A kernel image, or a series such as 6.12 or 7; `hmtt doctor` names the default
    #[arg(long, value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// Let the program write here too, besides the working directory and /tmp
    #[arg(long, value_name = "PATH")]
    writable: Vec<PathBuf>,
    /// Give up on a guest that is silent for this long
    #[arg(long, value_name = "TIME", default_value = "2min", value_parser = quantity::duration)]
    pub patience: Duration,
    /// Add to the kernel's command line
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    kernel_arg: Vec<String>,
    /// Add to QEMU's command line
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, hide = true)]
    qemu_arg: Vec<OsString>,
}

impl GuestOptions {
    pub fn job(&self, command: &[OsString]) -> Result<Job, JobError> {
        Job::new(command, &self.writable, signals::ignored().collect())
    }

    pub fn machine(&self, clock: Clock, interrupts: &Interrupts) -> hmtt_vm::Result<Machine> {
        let memory = Machine::usable_memory(self.memory)?;
        Ok(Machine {
            kernel: Kernel::fetch(self.kernel.as_deref(), &|| interrupts.pending())?,
            cpus: self.cpus,
            memory,
            clock,
            disk: None,
            marker_module: None,
            qemu_arguments: self.qemu_arg.clone(),
            kernel_arguments: self.kernel_arg.clone(),
        })
    }
}
