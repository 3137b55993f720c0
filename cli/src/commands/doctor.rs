//! `hmtt doctor`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hmtt_card::End;
use hmtt_distribution::{Distribution, KERNEL_HEADERS, QEMU};
use hmtt_sync_user::module::{self, ModuleError};
use hmtt_sync_user::prerequisites::{self, Privileges};
use hmtt_sync_user::{BestTier, Error, best_tier};
use hmtt_vm::{Guest, Kernel};
use serde::Serialize;

use crate::lab::CardFile;
use crate::terminal::{print_json, print_line};

/// Show what works on this machine, and the fix for what does not
///
/// Exits with 1 if neither `hmtt run` nor `hmtt record` can work.
#[derive(clap::Args)]
pub struct Args {
    /// Print one object, with `ok`, `finding` and `fix` for each check
    #[arg(long)]
    json: bool,
    /// Check nothing, and write the kernel module's source into this new folder
    #[arg(long, value_name = "DIR", conflicts_with = "json")]
    module_source: Option<PathBuf>,
    #[command(flatten)]
    card: CardFile,
}

#[derive(Serialize)]
struct Check {
    ok: bool,
    finding: String,
    fix: Vec<String>,
}

fn passed(finding: impl ToString) -> Check {
    Check { ok: true, finding: finding.to_string(), fix: Vec::new() }
}

fn failed(finding: impl ToString, fix: &[&str]) -> Check {
    Check {
        ok: false,
        finding: finding.to_string(),
        fix: fix.iter().map(|step| step.to_string()).collect(),
    }
}

/// Our errors say what is wrong, a colon, and what to do.
fn explained(error: impl Into<anyhow::Error>, otherwise: &str) -> Check {
    let error = error.into();
    let message = error.to_string();
    match message.split_once(": ") {
        Some((finding, fix)) => failed(finding, &[fix]),
        None => failed(format!("{error:#}"), &[otherwise]),
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(folder) = &args.module_source {
        module::write_source(folder)?;
        return Ok(ExitCode::SUCCESS);
    }
    let (hooks, guest) = (best_tier(), guest());
    let works = hooks.is_ok() || guest.ok;
    let groups = [
        ("hmtt run", vec![("qemu", qemu()), ("guest", guest)]),
        (
            "hmtt record",
            vec![
                ("kernel", kernel(&prerequisites::kernel_release()?)),
                ("btf", btf()),
                ("privileges", privileges(&hooks)),
                ("tier", tier(hooks)),
            ],
        ),
        ("a real card only", vec![("module", kernel_module()), ("card", card(&args.card))]),
    ];
    if args.json {
        let checks = groups.iter().flat_map(|(_, checks)| checks);
        let checks = checks.map(|(name, check)| (name.to_string(), serde_json::json!(check)));
        print_json(&checks.collect::<serde_json::Map<_, _>>())?;
    } else {
        groups.iter().try_for_each(|(purpose, checks)| print_group(purpose, checks))?;
    }
    Ok(if works { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print_group(purpose: &str, checks: &[(&str, Check)]) -> std::io::Result<()> {
    print_line(&format!("For {purpose}"))?;
    for (name, Check { ok, finding, fix }) in checks {
        print_line(&format!("  {:<4}{name:<12}{finding}", if *ok { "ok" } else { "no" }))?;
        fix.iter().try_for_each(|step| print_line(&format!("{:18}> {step}", "")))?;
    }
    Ok(())
}

fn qemu() -> Check {
    match hmtt_vm::qemu_version() {
        Ok(version) => passed(version),
        Err(error) => explained(error, &Distribution::of_host().advice(&[QEMU])),
    }
}

/// Names the kernel that `hmtt run` would use.
fn guest() -> Check {
    let kernel = match Kernel::find(None) {
        Ok(kernel) => kernel,
        Err(error) => return explained(error, "name an image with `--kernel FILE`"),
    };
    let name = format!("Linux {} from {}", kernel.release, kernel.image.display());
    match Guest::check(&kernel) {
        Ok(()) => passed(name),
        Err(error) => {
            let check = explained(error, "fix the check above");
            Check { finding: format!("{name}, but {}", check.finding), ..check }
        }
    }
}

fn kernel(release: &str) -> Check {
    if prerequisites::is_new_enough(release) {
        return passed(format!("Linux {release}"));
    }
    failed(format!("Linux {release} is too old for the hooks"), &["boot Linux 6.1 or later"])
}

fn btf() -> Check {
    match prerequisites::check_btf() {
        Ok(()) => passed("the kernel describes its types"),
        Err(cause) => failed(
            cause,
            &["mount /sys, and boot a kernel built with CONFIG_DEBUG_INFO_BTF, such as Debian's"],
        ),
    }
}

fn privileges(hooks: &Result<BestTier, Error>) -> Check {
    match Privileges::judge(hooks) {
        Privileges::Enough => passed("may load eBPF programs"),
        Privileges::NotRoot => failed("not root", &["sudo hmtt doctor"]),
        Privileges::LockedDown => {
            failed("the kernel is locked down", &["boot with lockdown=integrity"])
        }
        Privileges::Confined => failed(
            "root may not load eBPF programs here",
            &["run outside the container, or make it a privileged one"],
        ),
        Privileges::Untried => passed("root"),
    }
}

fn tier(hooks: Result<BestTier, Error>) -> Check {
    match hooks {
        Ok(BestTier { refusal: None, blind_spots, .. }) => {
            let finding = "fentry: each change of a page table is seen as it happens".to_owned();
            passed(
                blind_spots
                    .iter()
                    .fold(finding, |all, spot| format!("{all}. {}", spot.trim_end_matches('.'))),
            )
        }
        Ok(BestTier { refusal: Some(refusal), .. }) => Check {
            fix: vec!["for the fentry tier, boot a kernel that allows it, such as Debian's".into()],
            ..passed(format!(
                "tracepoints, as {refusal}. Changes by other tasks, such as reclaim, are seen a little late"
            ))
        },
        Err(Error::NoPrivileges | Error::NoBtf(_)) => {
            failed("not probed", &["fix the checks above"])
        }
        Err(error) => failed(
            format!("{:#}", anyhow::Error::from(error)).lines().next().unwrap_or_default(),
            &["boot a kernel that the hooks are tested on: Debian's 6.1, 6.12, 6.18 or 7.3"],
        ),
    }
}

fn kernel_module() -> Check {
    match module::open() {
        Ok(window) => {
            passed(format!("marker window of {} KiB at {:#x}", window.size >> 10, window.base.0))
        }
        Err(ModuleError::NotLoaded) => {
            let unpack = format!("sudo hmtt doctor --module-source {}", module::DKMS_FOLDER);
            let steps = [
                &unpack,
                &Distribution::of_host().advice(&["dkms", KERNEL_HEADERS]),
                &format!("sudo dkms install {}", module::DKMS_NAME),
                "boot with memmap=32M$0x40000000, or another range of System RAM in /proc/iomem",
                "sudo modprobe hmtt_shim window=32M@0x40000000",
            ];
            let has_source = module::has_source();
            failed("hmtt_shim is not loaded, so there are no markers", &steps[has_source.into()..])
        }
        Err(error) => failed(error, &["sudo hmtt doctor"]),
    }
}

fn card(file: &CardFile) -> Check {
    let look = || -> Result<Option<String>> {
        let Some(config) = file.read_if_any()? else { return Ok(None) };
        Ok(Some(match End::check(&config)? {
            End::Receiver => format!("the receiver's end is at {}", config.registers.display()),
            End::UnderTest => format!("commands can be sent through {:#x}", config.command_window),
        }))
    };
    match look() {
        Ok(Some(finding)) => passed(finding),
        Ok(None) => {
            failed("none is set up", &["write ~/.config/hmtt/card.toml, as docs/lab.md shows"])
        }
        Err(error) => failed(
            format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" "),
            &["compare card.toml and the drivers with docs/lab.md"],
        ),
    }
}
