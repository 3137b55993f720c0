//! `hmtt-api` from each language, as `install.sh` installs it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use hmtt_protocol::event::ProgramEvent;
use hmtt_sync_user::program::Settings;

use super::daemon::{Daemon, Recording, build, trace};
use crate::support::{Case, Need, cases, source, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        each_call_arrives_from_a_shared_and_from_a_static_program: [Need::Program("pkg-config")],
        an_exception_ends_a_cpp_region: [Need::Program("pkg-config")],
        instrumented_functions_are_reported_once: [Need::Program("pkg-config")],
        rust_guards_nest_and_sites_skip_the_standard_library,
        java_marks_regions_collections_and_its_memory: [Need::Program("javac")],
    ]
}

/// Where cargo has built `hmtt-api` for these tests.
pub fn built() -> PathBuf {
    env::current_exe().unwrap().parent().unwrap().into()
}

/// Returns the folder of libraries.
pub fn install(folder: &Path, options: &[&str]) -> PathBuf {
    succeeds(
        Command::new(source("hmtt-api/install.sh"))
            .args(options)
            .arg(folder)
            .env("HMTT_BUILT", built()),
    );
    folder.join("lib")
}

pub fn flags(folder: &Path, options: &[&str]) -> Vec<String> {
    let libraries = install(folder, &[]);
    let mut command = Command::new("pkg-config");
    command.env("PKG_CONFIG_PATH", libraries.join("pkgconfig")).args(options);
    let flags = succeeds(command.args(["--cflags", "--libs", "hmtt-api"]));
    flags.split_whitespace().map(String::from).collect()
}

pub fn build_rust(folder: &Path, file: &str, options: &[&str]) -> PathBuf {
    let (program, library) = (folder.join("rust"), built().join("libhmtt_api.rlib"));
    let mut rustc = Command::new("rustc");
    rustc
        .args(["--edition=2024", "-g", "-L"])
        .arg(built())
        .arg(format!("--extern=hmtt_api={}", library.display()));
    succeeds(rustc.args(options).arg(source(file)).arg("-o").arg(&program));
    program
}

fn build_with(folder: &Path, file: &str, flags: &[String], more: &[&str]) -> Command {
    let flags: Vec<&str> = flags.iter().map(String::as_str).chain(more.iter().copied()).collect();
    Command::new(build(folder, file, &flags))
}

fn without_shim(folder: &Path, command: &mut Command) -> Recording {
    Daemon::spawn(folder, Settings::default(), command).finish()
}

/// A line for each event that is not the shim's.
pub fn story(recording: &Recording) -> Vec<String> {
    use ProgramEvent::*;
    use hmtt_protocol::event::Allocator::Pool;
    let text = |name| &recording.names[name];
    let lines = recording.events.iter().filter_map(|(_, event)| {
        Some(match event {
            RegionBegin { name } => format!("begin {}", text(name)),
            RegionEnd => "end".into(),
            NameRange { size, name, .. } => format!("name {size} {}", text(name)),
            Sensitive { size, name, .. } => format!("sensitive {size} {}", text(name)),
            Alloc { size, stack, allocator: Pool, .. } => {
                format!("alloc {size} {}", recording.function(*stack))
            }
            Free { allocator: Pool, .. } => "free".into(),
            Tag { value } => format!("tag {value:x}"),
            Send { channel, message, bytes } => format!("send {} {message} {bytes}", text(channel)),
            Receive { channel, message, bytes } => {
                format!("receive {} {message} {bytes}", text(channel))
            }
            FunctionEnter { function } => format!("enter {}", recording.function(*function)),
            FunctionExit => "exit".into(),
            Card(request) => format!("{request:?}"),
            _ => return None,
        })
    });
    lines.collect()
}

fn each_call_arrives_from_a_shared_and_from_a_static_program(folder: &Path) {
    let expected = "begin outer|begin inner, \"quoted\" é|name 4096 arena|sensitive 32 |alloc 1237 carve|free|\
                    tag ffffffffffffffff|send queue 7 100|receive queue 8 200|end|end|Pause|Start|Stop";
    for (options, linking) in [(&[][..], "-pie"), (&["--static"], "-static")] {
        let mut command = build_with(folder, "api.c", &flags(folder, options), &[linking]);
        assert_eq!(succeeds(command.env("HMTT_SOCKET", folder)), "0\n");
        let recording = without_shim(folder, &mut command);
        assert_eq!((story(&recording).join("|"), &recording.output[..]), (expected.into(), "1\n"));
    }
}

fn an_exception_ends_a_cpp_region(folder: &Path) {
    let mut command = build_with(folder, "region.cpp", &flags(folder, &[]), &[]);
    assert_eq!(story(&trace(folder, &mut command)), ["begin scope", "end", "tag 1"]);
}

fn instrumented_functions_are_reported_once(folder: &Path) {
    let expected = "enter main|enter branch|enter leaf|exit|enter leaf|exit|exit|exit";
    let mut linked =
        build_with(folder, "functions.c", &flags(folder, &[]), &["-finstrument-functions"]);
    assert_eq!(story(&without_shim(folder, &mut linked)).join("|"), expected);
    assert_eq!(story(&trace(folder, &mut linked)).join("|"), expected);
    let mut plain = build_with(folder, "functions.c", &[], &["-finstrument-functions"]);
    assert_eq!(story(&trace(folder, &mut plain)).join("|"), expected);
}

fn rust_guards_nest_and_sites_skip_the_standard_library(folder: &Path) {
    for level in ["-Copt-level=0", "-Copt-level=3"] {
        let program = build_rust(folder, "hmtt-api/tests/programs/traced.rs", &[level]);
        let story = story(&without_shim(folder, &mut Command::new(program))).join("|");
        let expected =
            "begin outer|begin inner|alloc 8000 traced::load|end|name 8000 table|free|end";
        assert!(story.contains(expected), "{story}");
    }
}

/// The arguments of `java` that run this file of the repository with the agent.
pub fn java_program(folder: &Path, file: &str) -> Vec<String> {
    let libraries = install(folder, &["--java"]);
    let jar = folder.join("share/java/hmtt.jar");
    succeeds(Command::new("javac").arg("-cp").arg(&jar).arg("-d").arg(folder).arg(source(file)));
    let class = Path::new(file).file_stem().unwrap().to_str().unwrap();
    let agent = format!("-agentpath:{}/libhmtt_java.so", libraries.display());
    vec![agent, "-cp".into(), format!("{}:{}", jar.display(), folder.display()), class.into()]
}

fn java_marks_regions_collections_and_its_memory(folder: &Path) {
    let mut java = Command::new("java");
    java.args(["-Xmx64m", "-XX:ReservedCodeCacheSize=32m"])
        .args(java_program(folder, "examples/Walk.java"))
        .arg("2000");
    let story = story(&trace(folder, &mut java));
    let regions: Vec<&str> =
        story.iter().map(String::as_str).filter(|it| !it.starts_with("name")).collect();
    assert_eq!(
        regions,
        ["begin garbage collection", "end", "begin rows", "end", "begin columns", "end"]
    );
    for name in
        ["name 67108864 Java heap", "name 33554432 Java code cache", "name 4194304 Java metaspace"]
    {
        assert!(story.iter().any(|line| line == name), "{name}: {story:?}");
    }
}
