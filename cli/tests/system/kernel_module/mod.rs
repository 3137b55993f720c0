//! The module is built against Debian's headers, and loaded, used and unloaded in a guest.

use std::fs;
use std::path::Path;
use std::process::Command;

use hmtt_protocol::event::{Body, Event, KernelEvent, ProgramEvent};
use hmtt_sync_user::module::SOURCE;

use crate::hooks::events;
use crate::support::{
    Case, HMTT, Need, compile, fails, hmtt, json, kbuild, on_each_kernel, source, succeeds,
};
use crate::virtual_card::{A_FEW_PAGES, assert_scores};

const HERE: &str = "cli/tests/system/kernel_module";

pub fn cases() -> Vec<Case> {
    let needs = |series| vec![Need::Program("make"), Need::Headers(series)];
    let serving = on_each_kernel("the_window_serves_hooks_programs_and_drivers", exercise, needs);
    serving.into_iter().chain(on_each_kernel("a_labs_set_up_meets_the_bar", score, needs)).collect()
}

/// One command is followed, its markers go through the module, and the bus's clock drifts.
fn score(folder: &Path, series: &str) {
    build_modules(folder, series);
    let program = compile(folder, "cli/tests/system/virtual_card/workers.c", &["-fno-builtin"]);
    let run = |module: &str| {
        let flags = "run -o capture --truth --blind --follow command --flaws drift --machine desktop --llc 512K";
        let mut run = hmtt();
        run.current_dir(folder)
            .args(flags.split(' '))
            .args(["--kernel", series, "--module", module]);
        run.args(["--exact", "heap", "--"]).arg(&program);
        run
    };
    assert!(fails(&mut run("missing.ko")).contains("missing.ko as the kernel module"));
    succeeds(&mut run("hmtt-shim/hmtt_shim.ko"));
    let info = json(hmtt().arg("info").arg(folder.join("capture")));
    assert_scores(&info["accuracy"], &["/all/reads_of_processes"], 0.995, A_FEW_PAGES);
    // The prefetcher runs ahead into what the program is about to allocate, which counts as wrong.
    assert_scores(&info["accuracy"], &["/objects/filling_a_line"], 0.95, 0.05);
    assert_scores(&info["accuracy"], &["/all/reads"], 0.99, A_FEW_PAGES);
    // Each of the threads' 36,000 heap events has one, too.
    assert!(info["trust"]["markers"].as_u64().unwrap() > 36_000, "{info}");
    let Body::Kernel(KernelEvent::Session(session)) = &events(&folder.join("capture"))[0].body
    else {
        panic!()
    };
    assert!(!session.whole_system && session.has_kernel_frames, "{session:?}");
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

    let is_slab = |event: &Event| matches!(&event.body, Body::Kernel(KernelEvent::KernelName { text, .. }) if text == "[slab] dentry");
    assert!(events.iter().any(is_slab));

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
