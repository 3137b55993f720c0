//! Programs that inherit the shim, and were never meant for it.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use hmtt_protocol::event::{LockKind, ProgramEvent};
use hmtt_sync_user::program::Settings;

use super::daemon::{Daemon, SIZE, build, trace, with_shim};
use super::heap::JEMALLOC;
use crate::support::{Case, Need, cases, source, succeeds};

const LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";
/// It is also a program, which prints its version.
pub const LIBC_32: &str = "/usr/lib32/libc.so.6";

pub fn cases() -> Vec<Case> {
    let old_glibc = || (!old_glibc().exists()).then(|| "needs glibc 2.31: cargo xtask test".into());
    cases![
        every_version_of_a_wrapped_function_is_kept: [Need::Program("objdump")],
        old_condition_variables_work_and_are_followed,
        a_musl_child_runs: [Need::Program("musl-gcc")],
        a_child_with_glibc_2_31_runs: [Need::Custom(old_glibc)],
        a_32_bit_child_hears_nothing_from_its_loader: [Need::Program(LIBC_32)],
        sanitized_children_run_and_find_their_errors,
        a_child_that_cannot_see_the_shim_hears_nothing_from_its_loader: [Need::Root],
        each_kind_of_exec_drops_a_shim_that_is_out_of_reach: [Need::Root],
        no_call_takes_a_kibibyte_of_stack,
    ]
}

/// Where `cargo xtask test` unpacks it.
fn old_glibc() -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    cache.unwrap_or_else(|| env::home_dir().unwrap().join(".cache")).join("hmtt/glibc-2.31")
}

/// A script runs `words`, and must print the same on both streams as it does without the shim.
fn same_as_native(folder: &Path, words: &[&str]) -> String {
    let script = || {
        let mut shell = Command::new("sh");
        shell.args(["-c", "\"$@\" 2>&1; echo status $?", "sh"]).args(words).current_dir(folder);
        shell
    };
    let native = succeeds(&mut script());
    assert_eq!(Daemon::spawn(folder, with_shim(folder), &mut script()).finish().output, native);
    native
}

/// Each function's versions, with their addresses.
fn functions(library: &Path) -> BTreeMap<String, BTreeMap<String, String>> {
    let mut functions: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for line in succeeds(Command::new("objdump").arg("-T").arg(library)).lines() {
        let words: Vec<String> = line.split_whitespace().map(String::from).collect();
        if let ([address, .., version, name], true) = (&words[..], line.contains(" .text\t")) {
            functions.entry(name.clone()).or_default().insert(version.clone(), address.clone());
        }
    }
    functions
}

fn every_version_of_a_wrapped_function_is_kept(folder: &Path) {
    let shim = with_shim(folder).shim.unwrap();
    let (ours, glibc) = (functions(&shim), functions(Path::new(LIBC)));
    assert!(ours.len() > 70 && ours["pthread_cond_wait"].len() == 2, "{ours:?}");
    for (name, versions) in &ours {
        let Some(theirs) = glibc.get(name) else {
            assert!(
                name.starts_with("_Zn") || name.starts_with("_Zd") || name.starts_with("hmtt_")
            );
            continue;
        };
        if theirs.values().collect::<BTreeSet<_>>().len() > 1 {
            assert!(versions.keys().eq(theirs.keys()), "{name}: {versions:?}, {theirs:?}");
        } else {
            assert!(versions.keys().eq(["Base"]), "{name}: {versions:?}");
        }
    }
    let headers = succeeds(Command::new("objdump").arg("-p").arg(&shim));
    assert!(!headers.contains("Version References"), "{headers}");
}

fn old_condition_variables_work_and_are_followed(folder: &Path) {
    let recording = trace(folder, &mut Command::new(build(folder, "old_conditions.c", &[])));
    let condition: u64 = recording.output.trim().parse().unwrap();
    let waits = recording.events.iter().filter(|(_, event)| {
        matches!(event, ProgramEvent::Lock { vaddr, kind: LockKind::Condition, .. } if vaddr.0 == condition)
    });
    assert_eq!(waits.count(), 2);
}

fn a_musl_child_runs(folder: &Path) {
    let mut compiler = Command::new("musl-gcc");
    succeeds(compiler.arg(source("hmtt-api/tests/programs/portable.c")).current_dir(folder));
    assert_eq!(same_as_native(folder, &["./a.out"]), "2000\nstatus 0\n");
}

fn a_child_with_glibc_2_31_runs(folder: &Path) {
    let (libraries, objects) =
        (old_glibc().join("lib/x86_64-linux-gnu"), old_glibc().join("usr/lib/x86_64-linux-gnu"));
    let link = |output: &str, flags: &[&str], library: &str| {
        let mut compiler = Command::new("cc");
        compiler.current_dir(folder).args(["-nostdlib", "-fPIC", "-o", output]).args(flags);
        compiler.arg(source("hmtt-api/tests/programs/portable.c"));
        if !flags.contains(&"-shared") {
            compiler.args(
                ["Scrt1.o", "crti.o", "libc_nonshared.a", "crtn.o"].map(|it| objects.join(it)),
            );
        }
        compiler.args([library, "libc.so.6", "ld-2.31.so"].map(|it| libraries.join(it)));
        let libraries = libraries.display();
        succeeds(compiler.arg(format!(
            "-Wl,--disable-new-dtags,-rpath,{libraries},--dynamic-linker,{libraries}/ld-2.31.so"
        )));
    };
    link("threads", &[], "libpthread.so.0");
    assert_eq!(same_as_native(folder, &["./threads"]), "2000\nstatus 0\n");
    // Here libpthread comes only with the plug-in.
    link("plugin.so", &["-shared"], "libpthread.so.0");
    link("host", &["-DWITHOUT_THREADS"], "libdl.so.2");
    assert_eq!(same_as_native(folder, &["./host", "./plugin.so"]), "2000\nstatus 0\n");
}

fn a_32_bit_child_hears_nothing_from_its_loader(folder: &Path) {
    let output = same_as_native(folder, &[LIBC_32]);
    assert!(output.starts_with("GNU C Library") && output.ends_with("status 0\n"), "{output}");
}

fn sanitized_children_run_and_find_their_errors(folder: &Path) {
    for sanitizer in ["-fsanitize=address", "-fsanitize=thread", "-fsanitize=leak"] {
        build(folder, "portable.c", &[sanitizer]);
        // ThreadSanitizer cannot cope with every random layout.
        let output = same_as_native(folder, &["setarch", "-R", "./portable"]);
        assert_eq!(output, "2000\nstatus 0\n", "{sanitizer}");
    }
    let mismatch = "#include <cstdlib>\nint main() { free(new int); }\n\
                    extern \"C\" const char *__asan_default_options() { return \"exitcode=7\"; }";
    fs::write(folder.join("wrong.cpp"), mismatch).unwrap();
    succeeds(
        Command::new("c++").args(["-w", "-fsanitize=address", "wrong.cpp"]).current_dir(folder),
    );
    let count = "./a.out 2>report; echo $? $(grep -c 'ERROR.*alloc-dealloc-mismatch' report)";
    assert_eq!(same_as_native(folder, &["sh", "-c", count]), "7 1\nstatus 0\n");
}

fn a_child_that_cannot_see_the_shim_hears_nothing_from_its_loader(folder: &Path) {
    let shim = with_shim(folder).shim.unwrap();
    let hide = "mount -t tmpfs none \"$0\" && printenv LD_PRELOAD";
    let hidden = ["unshare", "--mount", "sh", "-c", hide, shim.parent().unwrap().to_str().unwrap()];
    let mut command = Command::new("sh");
    command
        .args(["-c", "\"$@\" 2>&1", "sh"])
        .args(hidden)
        .env("LD_PRELOAD", "libm.so.6 libdl.so.2");
    assert_eq!(trace(folder, &mut command).output, "libm.so.6 libdl.so.2\n");
}

fn each_kind_of_exec_drops_a_shim_that_is_out_of_reach(folder: &Path) {
    let shim = with_shim(folder).shim.unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", "unshare --mount \"$@\" 2>&1", "sh"]).env("LD_PRELOAD", "libm.so.6");
    command.arg(build(folder, "each_exec.c", &[])).arg(shim.parent().unwrap());
    assert_eq!(trace(folder, &mut command).output, "libm.so.6\n".repeat(11));
}

fn no_call_takes_a_kibibyte_of_stack(folder: &Path) {
    // The loader's own binding at a first call takes more.
    let program = build(folder, "stack_use.c", &["-Wl,-z,now"]);
    let numbers =
        |output: &str| output.lines().map(|line| line.parse().unwrap()).collect::<Vec<u32>>();
    for (allocator, filter) in [("", None), ("", Some("filter")), (JEMALLOC, Some("filter"))] {
        let mut command = Command::new(&program);
        let native = numbers(&succeeds(command.args(filter).env("LD_PRELOAD", allocator)));
        let settings = Settings { buffer: 0, ..with_shim(folder) };
        let recording = Daemon::spawn(folder, settings, &mut command).finish();
        let traced = numbers(&recording.output);
        // jemalloc itself may take more, below a hook's frame.
        let fits = |(traced, native): (&u32, &u32)| *traced < 1024 || *traced < native + 256;
        assert!(traced.len() == 5 && traced.iter().zip(&native).all(fits), "{traced:?} {native:?}");
        assert!(traced[0] > native[0] && recording.objects(SIZE).len() > 40_000, "{traced:?}");
    }
}
