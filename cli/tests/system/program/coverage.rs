//! Every process is followed, or else named with the cause and what to do.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::process::Command;

use hmtt_protocol::event::{Body, KernelEvent, ProgramEvent};

use super::daemon::{SIZE, build};
use super::inherited::LIBC_32;
use crate::hooks::events;
use crate::support::{Case, Need, cases, hmtt, json, source, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        record_follows_or_explains_each_child: [
            Need::Root, Need::Program("musl-gcc"), Need::Program("go"), Need::Program(LIBC_32)
        ],
        run_follows_or_explains_each_child: [Need::Guest("6.1")],
    ]
}

/// A command, the name of its process, and what must be said of it. `None` if it is followed.
type Child = (&'static str, &'static str, Option<&'static str>);

const CHILDREN: &[Child] = &[
    ("./plain", "plain", None),
    ("unshare --user --map-root-user --net ./isolated", "isolated", None),
    ("./extended", "extended", None),
    ("./static", "static", Some("statically linked; use --heap uprobes")),
    ("env -i ./cleared", "cleared", Some("without the shim")),
    ("LD_PRELOAD=libm.so.6 ./replaced", "replaced", Some("without the shim")),
    ("HMTT_SOCKET=nowhere ./astray", "astray", Some("could not reach the daemon")),
    ("./linked", "linked", Some("its own malloc")),
    ("./deep ./plugin.so deep", "deep", Some("RTLD_DEEPBIND")),
    ("./seccomp prctl ./filtered", "filtered", Some("seccomp")),
];

const MORE_CHILDREN: &[Child] = &[
    ("unshare --net ./networkless", "networkless", None),
    ("LD_PRELOAD=libjemalloc.so.2:$LD_PRELOAD ./preceded", "preceded", Some("its own malloc")),
    ("./apart ./plugin.so apart", "apart", Some("dlmopen")),
    ("./late ./allocator.so", "late", Some("libmimalloc.so")),
    ("./prefixed", "prefixed", Some("prefixed has an allocator linked in")),
    ("./cpython", "cpython", None),
    ("./setuid", "setuid", Some("setuid")),
    ("./musl", "musl", Some("musl")),
    ("./sanitized", "sanitized", Some("sanitizer; build it without")),
    ("./go", "go", Some("Go program")),
    ("/usr/lib32/libc.so.6", "libc.so.6", Some("32-bit")),
];

fn build_as(folder: &Path, name: &str, file: &str, flags: &[&str]) {
    fs::rename(build(folder, file, flags), folder.join(name)).unwrap();
}

fn build_children(folder: &Path) {
    let copies = |original: &str, names: &[&str]| {
        names
            .iter()
            .for_each(|name| _ = fs::copy(folder.join(original), folder.join(name)).unwrap());
    };
    build_as(folder, "plain", "one_object.c", &[]);
    copies("plain", &["isolated", "cleared", "replaced", "astray", "filtered"]);
    copies("plain", &["networkless", "preceded", "setuid"]);
    build_as(folder, "static", "one_object.c", &["-static"]);
    build_as(folder, "linked", "one_object.c", &["-l:libjemalloc_pic.a", "-lm"]);
    build_as(folder, "extended", "entry_points.c", &["-DMIMALLOC", "-lmimalloc"]);
    build_as(folder, "plugin.so", "plugin.c", &["-DNAME=work", "-shared", "-fPIC"]);
    build_as(folder, "deep", "scopes.c", &[]);
    copies("deep", &["apart", "late"]);
    build(folder, "seccomp.c", &[]);
}

fn check(folder: &Path, subcommand: &str, children: &[Child]) {
    let script: Vec<&str> = children.iter().map(|(command, ..)| *command).collect();
    let mut command = hmtt();
    command.current_dir(folder).args([subcommand, "-o", "cap", "--", "sh", "-ec"]);
    let output = command.arg(script.join("\n")).output().unwrap();
    let warnings = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{warnings}");

    let capture = folder.join("cap");
    let (mut names, mut with_objects) = (BTreeMap::new(), BTreeSet::new());
    for event in events(&capture) {
        match event.body {
            Body::Kernel(
                KernelEvent::ProcessStart { name, .. } | KernelEvent::Name { name, .. },
            ) => {
                names.insert(event.pid, name);
            }
            Body::Program(ProgramEvent::Alloc { size: SIZE, .. }) => {
                with_objects.insert(names[&event.pid].clone());
            }
            _ => {}
        }
    }
    let info = json(hmtt().arg("info").arg(&capture));
    let groups = info["unfollowed"].as_array().unwrap();
    let listing = succeeds(hmtt().arg("info").arg(&capture));
    for (_, name, explanation) in children {
        let mut lines = listing.lines().filter(|line| line.contains(&format!(" {name} (pid ")));
        match explanation {
            Some(text) => assert!(lines.any(|line| line.contains(text)), "{name}: {listing}"),
            None => assert!(with_objects.contains(*name), "{name}: {listing}"),
        }
    }
    let unfollowed = children.iter().filter(|(.., explanation)| explanation.is_some()).count();
    assert_eq!(groups.len(), unfollowed, "{listing}");
    assert_eq!(info["trust"]["unfollowed_processes"], unfollowed);

    let report = hmtt().arg("report").arg(&capture).output().unwrap();
    for messages in [warnings, String::from_utf8_lossy(&report.stderr)] {
        let line = messages.lines().find(|line| line.contains("static (pid "));
        assert!(line.is_some_and(|line| line.ends_with("use --heap uprobes")), "{messages}");
    }
}

fn record_follows_or_explains_each_child(folder: &Path) {
    build_children(folder);
    build_as(
        folder,
        "allocator.so",
        "entry_points.c",
        &["-DMIMALLOC", "-shared", "-fPIC", "-lmimalloc"],
    );
    let renamed = "-Wl,--defsym=_rjem_malloc=main";
    build_as(folder, "prefixed", "one_object.c", &[renamed]);
    let unused = "-Wl,--defsym=mi_malloc=main,--defsym=PyCode_Type=main,--export-dynamic";
    build_as(folder, "cpython", "one_object.c", &[unused]);
    build_as(folder, "sanitized", "one_object.c", &["-fsanitize=address"]);
    let mut musl = Command::new("musl-gcc");
    succeeds(
        musl.current_dir(folder)
            .args(["-o", "musl"])
            .arg(source("hmtt-api/tests/programs/one_object.c")),
    );
    fs::write(folder.join("main.go"), "package main\nfunc main() {}\n").unwrap();
    succeeds(Command::new("go").current_dir(folder).args(["build", "-o", "go", "main.go"]));
    chown(folder.join("setuid"), Some(65534), None).unwrap();
    fs::set_permissions(folder.join("setuid"), fs::Permissions::from_mode(0o4755)).unwrap();
    check(folder, "record", &[CHILDREN, MORE_CHILDREN].concat());
}

fn run_follows_or_explains_each_child(folder: &Path) {
    build_children(folder);
    check(folder, "run", CHILDREN);
}
