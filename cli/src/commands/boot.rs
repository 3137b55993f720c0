//! `hmtt boot`

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use hmtt_card::emulated::{Clock, Guest};

use crate::guest::{GuestOptions, Interrupts, Job, Observer, supervise};

/// Run a command as root in a guest without the card, whose CPUs run at once; for HMTT's own tests
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    guest: GuestOptions,
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

struct Unobserved;

impl Observer for Unobserved {}

pub fn run(args: Args) -> Result<ExitCode> {
    let interrupts = Interrupts::catch()?;
    let machine = args.guest.machine(Clock::Host, &interrupts)?;
    let mut job = Job::new(&args.command, &args.guest.writable)?;
    (job.user.uid, job.user.gid) = (0, 0);
    if let Some(root) = &machine.kernel.module_root {
        let options =
            ["--dirname \"".as_ref(), root.as_os_str(), "\"".as_ref()].into_iter().collect();
        job.environment.push(("MODPROBE_OPTIONS".into(), options));
    }
    Guest::prepare(&machine, &|| interrupts.pending())?;
    let guest = Guest::start(&machine, None, &|| interrupts.pending())?;
    let ending = supervise(guest, job, args.guest.patience, &interrupts, &mut Unobserved)?;
    Ok(ending.pass_on(&args.command[0]))
}
