//! The module is built against Debian's headers, and loaded, used and unloaded in a guest.

use std::fs;
use std::path::Path;
use std::process::Command;

use hmtt_protocol::event::{Body, Event, KernelEvent, ProgramEvent};
use hmtt_sync_user::module::SOURCE;

use crate::hooks::events;
use crate::support::{Case, HMTT, Need, compile, hmtt, kbuild, on_each_kernel, source, succeeds};

const HERE: &str = "cli/tests/system/kernel_module";

pub fn cases() -> Vec<Case> {
    let needs = |series| vec![Need::Program("make"), Need::Headers(series)];
    on_each_kernel("the_window_serves_hooks_programs_and_drivers", exercise, needs)
}

fn exercise(folder: &Path, series: &str) {
    build_modules(folder, series);
    compile::<&str>(folder, &format!("{HERE}/window.c"), &[]);
    compile::<&str>(folder, "cli/tests/system/hooks/futex.c", &[]);
    let mut boot = hmtt();
    let reserved = "memmap=1M$0x10000000,1M$0xd0000000";
    boot.args(["boot", "--kernel", series, "--kernel-arg", reserved, "--"]);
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
    let make = |module: &Path, symbols: &Path| {
        let mut make = Command::new(kbuild(series).unwrap());
        make.arg(format!("M={}", module.display())).env("KBUILD_EXTRA_SYMBOLS", symbols);
        // Types for debuggers need `pahole`.
        make.args(["CONFIG_DEBUG_INFO_BTF_MODULES=", "CONFIG_PAHOLE_VERSION=", "PAHOLE_VERSION="]);
        make.args(["KCFLAGS=-Werror -g0", "modules"]);
        // The linker, objtool and modpost warn without failing.
        let output = make.output().unwrap();
        let messages = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && messages.is_empty(), "{messages}");
    };
    make(&shim, Path::new(""));
    make(&driver, &shim.join("Module.symvers"));
}
