//! The module is built against Debian's headers, and loaded, used and unloaded in a guest.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hmtt_protocol::event::{Body, Event, KernelEvent, ProgramEvent};
use hmtt_sync_user::module::SOURCE;
use hmtt_vm::Kernel;

use crate::hooks::events;
use crate::support::{Case, HMTT, Need, cases, compile, hmtt, source, succeeds};

const HERE: &str = "cli/tests/system/kernel_module";

pub fn cases() -> Vec<Case> {
    cases![
        the_window_serves_hooks_programs_and_drivers_on_6_1:
            [Need::Guest("6.1"), Need::Program("make"), Need::Custom(|| headers("6.1").err())],
        the_window_serves_hooks_programs_and_drivers_on_6_12:
            [Need::Guest("6.12"), Need::Program("make"), Need::Custom(|| headers("6.12").err())],
    ]
}

fn the_window_serves_hooks_programs_and_drivers_on_6_1(folder: &Path) {
    exercise(folder, "6.1");
}

fn the_window_serves_hooks_programs_and_drivers_on_6_12(folder: &Path) {
    exercise(folder, "6.12");
}

fn exercise(folder: &Path, series: &str) {
    build_modules(folder, series);
    compile::<&str>(folder, &format!("{HERE}/window.c"), &[]);
    compile::<&str>(folder, "cli/tests/system/hooks/futex.c", &[]);
    let mut boot = hmtt();
    boot.args(["boot", "--kernel", series, "--kernel-arg", "memmap=1M$0x10000000", "--"]);
    succeeds(boot.arg(source(&format!("{HERE}/exercise.sh"))).arg(HMTT).current_dir(folder));

    let events = events(&folder.join("capture"));
    let Body::Kernel(KernelEvent::Session(session)) = &events[0].body else { panic!() };
    let window = session.window.unwrap();
    assert_eq!((window.base.0, window.size, window.channel_mask), (0x1000_0000, 1 << 20, 0x4080));
    let is_wake =
        |event: &&Event| matches!(event.body, Body::Kernel(KernelEvent::FutexWake { .. }));
    assert_eq!(events.iter().filter(is_wake).map(|event| event.mark.is_some()).min(), Some(true));
    let tags = events.iter().filter_map(|event| match event.body {
        Body::Program(ProgramEvent::Tag { value }) => Some((value, event.mark.is_some())),
        _ => None,
    });
    assert_eq!(tags.collect::<Vec<_>>(), [(0x1122_3344_5566_7788, true), (2, true)]);

    let doctor = fs::read(folder.join("doctor.json")).unwrap();
    let doctor: serde_json::Value = serde_json::from_slice(&doctor).unwrap();
    for check in ["kernel", "btf", "privileges", "tier", "module"] {
        assert_eq!(doctor[check]["ok"], true, "{doctor:#}");
    }
}

/// The module's source is the one that `hmtt` carries.
fn build_modules(folder: &Path, series: &str) {
    let (shim, driver) = (folder.join("hmtt-shim"), folder.join("driver"));
    succeeds(hmtt().args(["doctor", "--module-source"]).arg(&shim));
    assert_eq!(fs::read_dir(&shim).unwrap().count(), SOURCE.len());
    succeeds(Command::new("cp").arg("-r").arg(source(&format!("{HERE}/driver"))).arg(folder));
    let (common, flavour) = headers(series).unwrap();
    let make = |module: &Path| {
        // Debian's own entry point works only once installed. Types for debuggers need `pahole`.
        let mut make = Command::new("make");
        make.arg("-C").arg(&common).arg(format!("O={}", flavour.display()));
        make.arg(format!("M={}", module.display()));
        make.args(["CONFIG_DEBUG_INFO_BTF_MODULES=", "KCFLAGS=-Werror -g0", "modules"]);
        make
    };
    succeeds(&mut make(&shim));
    succeeds(make(&driver).env("KBUILD_EXTRA_SYMBOLS", shim.join("Module.symvers")));
}

/// The common and the amd64 headers of the guest's kernel. They are unpacked beside it, because
/// installing them would install that kernel too.
fn headers(series: &str) -> Result<(PathBuf, PathBuf), String> {
    let kernel = Kernel::find(Some(Path::new(series))).map_err(|error| error.to_string())?;
    let root = kernel.image.ancestors().nth(2).unwrap().join("headers");
    let version = kernel.release.trim_end_matches("-amd64");
    let [common, flavour] =
        ["common", "amd64"].map(|part| format!("linux-headers-{version}-{part}"));
    if !root.exists() {
        let work = tempfile::tempdir_in(root.parent().unwrap()).unwrap();
        let kbuild = format!("linux-kbuild-{}", if series == "6.1" { series } else { version });
        let unpack =
            "apt-get download \"$@\" && for deb in *.deb; do dpkg-deb -x $deb all || exit; done";
        let mut shell = Command::new("sh");
        shell.args(["-c", unpack, "sh", &common, &flavour, &kbuild]).current_dir(&work);
        if !shell.output().is_ok_and(|output| output.status.success()) {
            return Err(format!("needs apt to offer {flavour}"));
        }
        fs::rename(work.path().join("all"), &root).unwrap();
    }
    Ok((root.join("usr/src").join(common), root.join("usr/src").join(flavour)))
}
