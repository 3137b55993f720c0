use std::ffi::CString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::fd::FromRawFd;
use std::path::Path;
use std::process::{Command, Stdio};

use super::{HERE, at_line, build, sites, tracer};
use crate::support::{Case, Need, cases, compile, source, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        names_come_from_the_file_that_is_mapped: [Need::Root],
        names_come_from_the_file_that_the_guest_has_mapped: [Need::Root, Need::Guest("6.1")],
        a_path_in_a_ring_is_not_opened: [Need::Root],
        probes_name_a_program_that_ends_at_once: [Need::Root],
        probes_name_a_deleted_program_in_a_container: [Need::Root],
        a_site_lies_outside_the_functions_that_the_user_names: [Need::Root, Need::Program("c++")],
        run_passes_over_those_functions_too: [Need::Guest("6.1")],
    ]
}

fn build_libraries(folder: &Path) {
    compile::<&str>(folder, &format!("{HERE}/loader.c"), &[]);
    for name in ["first", "second"] {
        build(folder, &format!("{name}.so"), name, &["-shared", "-fPIC"]);
    }
}

fn check_misleading_paths(folder: &Path, command: &str) {
    build_libraries(folder);
    for name in ["first", "second", "large"] {
        build(folder, name, name, &[]);
    }
    // Too large to be copied.
    File::options().write(true).open(folder.join("large")).unwrap().set_len(600 << 10).unwrap();
    succeeds(tracer(folder, command).args(["--", "sh"]).arg(source(&format!("{HERE}/files.sh"))));
    let expected = "second first second large first first second second first first";
    assert_eq!(sites(folder), Vec::from_iter(expected.split(' ').map(at_line)));
}

fn names_come_from_the_file_that_is_mapped(folder: &Path) {
    check_misleading_paths(folder, "record");
}

fn names_come_from_the_file_that_the_guest_has_mapped(folder: &Path) {
    check_misleading_paths(folder, "run");
}

fn a_path_in_a_ring_is_not_opened(folder: &Path) {
    build_libraries(folder);
    let claimed = folder.join("second.so");
    let path = CString::new(claimed.to_str().unwrap()).unwrap();
    // SAFETY: the path is a C string, and nothing else owns the descriptor.
    let mut openings = unsafe {
        let watcher = libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC);
        assert!(libc::inotify_add_watch(watcher, path.as_ptr(), libc::IN_OPEN) >= 0);
        File::from_raw_fd(watcher)
    };
    let mut record = tracer(folder, "record");
    record.args(["--", "./loader", "open", "./first.so", "claim"]).arg(&claimed);
    succeeds(record.args(["first", "77001"]));
    assert!(openings.read(&mut [0; 256]).is_err());
    fs::read(claimed).unwrap();
    assert!(openings.read(&mut [0; 256]).is_ok());
    assert_eq!(sites(folder), [at_line("first")]);
}

fn probes_name_a_program_that_ends_at_once(folder: &Path) {
    build(folder, "app", "first", &[]);
    succeeds(tracer(folder, "record").args(["--heap", "uprobes", "--", "./app", "77001"]));
    assert_eq!(sites(folder), [at_line("first")]);
}

fn probes_name_a_deleted_program_in_a_container(folder: &Path) {
    fs::create_dir(folder.join("box")).unwrap();
    build(folder, "box/app", "outside", &[]);
    build(folder, "inside", "inside", &[]);
    let enter = "mount -t tmpfs none box; cp inside box/app; exec box/app 77001 wait";
    let mut program = Command::new("unshare");
    program.args(["-m", "sh", "-ec", enter]).current_dir(folder);
    let mut program = program.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    program.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    fs::remove_file(format!("/proc/{}/cwd/box/app", program.id())).unwrap();

    let mut record = tracer(folder, "record");
    record.args(["--heap", "uprobes", "-p", &program.id().to_string()]);
    let mut record = record.stderr(Stdio::piped()).spawn().unwrap();
    let mut messages = BufReader::new(record.stderr.take().unwrap()).lines();
    assert!(messages.any(|line| line.unwrap().starts_with("hmtt: recording;")));
    assert!(program.wait().unwrap().success() && record.wait().unwrap().success());
    assert_eq!(sites(folder), [at_line("inside")]);
}

fn a_site_lies_outside_the_functions_that_the_user_names(folder: &Path) {
    compile::<&str>(folder, &format!("{HERE}/wrappers.cpp"), &[]);
    let functions = |flags: &[&str]| {
        let output =
            tracer(folder, "record").args(flags).args(["--", "./wrappers"]).output().unwrap();
        let function = |site: &String| site.rsplit_once(" (").unwrap().0.to_owned();
        (
            Vec::from_iter(sites(folder).iter().map(function)),
            String::from_utf8(output.stderr).unwrap(),
        )
    };
    let take = "void pool::take<char>(unsigned long)";
    assert_eq!(functions(&[]).0, [take, "refill", "refill", "main"]);
    let (named, warnings) = functions(&["--allocator", "pool::take", "--allocator", "grab,grip"]);
    assert_eq!(named, ["main", "main", "refill", "main"]);
    assert!(warnings.contains("grip") && !warnings.contains("grab"), "{warnings}");
    let (probed, warnings) =
        functions(&["--heap", "uprobes", "--allocator", "take,grab,zmalloc_usable"]);
    assert_eq!(probed, ["main", "main", "refill", "main"]);
    assert!(!warnings.contains("--allocator"), "{warnings}");
}

fn run_passes_over_those_functions_too(folder: &Path) {
    build(folder, "app", "grab", &[]);
    succeeds(tracer(folder, "run").args(["--allocator", "grab", "--", "./app", "77001"]));
    assert!(matches!(&sites(folder)[..], [site] if site.starts_with("main (site.c:")));
}
