//! Programs and daemons that let each other down.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use hmtt_protocol::event::{Lost, ProgramEvent};
use hmtt_protocol::{Mark, MarkerWindow, PhysAddr, VirtAddr};
use hmtt_sync_user::program::{Exact, Settings, ThreadMarkers};

use super::daemon::{COUNT, Daemon, SIZE, build, now, trace, with_shim};
use crate::support::{Case, Need, cases, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        a_small_ring_loses_nothing,
        a_corrupt_ring_is_reported_and_harms_no_other,
        a_stuck_daemon_costs_counted_events_and_no_hang,
        what_the_released_library_drops_may_be_anything,
        a_wild_note_of_drops_gives_sound_ranges_and_times,
        a_program_outlives_its_daemon,
        the_shim_works_without_a_daemon,
        a_stream_goes_on_counting_in_its_next_process,
        another_user_is_served: [Need::Root],
        threads_in_a_pid_namespace_get_the_daemons_numbers: [Need::Root],
    ]
}

/// Starts a program that floods the smallest ring once its input is closed.
fn before_the_flood(folder: &Path) -> Daemon {
    let mut command = Command::new(build(folder, "flood.c", &[]));
    let settings = Settings { buffer: 0, ..with_shim(folder) };
    let mut daemon = Daemon::spawn(folder, settings, command.stdin(Stdio::piped()));
    daemon.serve_until(|daemon| !daemon.output().is_empty());
    daemon
}

fn a_small_ring_loses_nothing(folder: &Path) {
    let mut daemon = before_the_flood(folder);
    daemon.child.stdin = None;
    let recording = daemon.finish();
    assert_eq!((recording.objects(SIZE).len(), recording.lost), (100 * COUNT + 1, 0));
}

fn a_corrupt_ring_is_reported_and_harms_no_other(folder: &Path) {
    let mut command = Command::new(build(folder, "scribble.c", &[]));
    let recording = Daemon::spawn(folder, with_shim(folder), &mut command).finish();
    assert_eq!((recording.objects(SIZE).len(), recording.lost), (2 * COUNT, 1));
    assert!(matches!(&recording.notices[..], [it] if it.contains("overwrote")));
}

fn a_stuck_daemon_costs_counted_events_and_no_hang(folder: &Path) {
    let mut daemon = before_the_flood(folder);
    assert!(daemon.child.wait().unwrap().success());
    let recording = daemon.finish();
    assert!(recording.lost > 0);
    assert_eq!(recording.events.len() + recording.lost as usize, 2 * (100 * COUNT + 1));

    // Each object has had the same place.
    let Some((last, ProgramEvent::Alloc { vaddr, .. })) =
        recording.events.iter().rfind(|(_, event)| matches!(event, ProgramEvent::Alloc { .. }))
    else {
        panic!("no object")
    };
    let [(loss, lost)] = &recording.losses[..] else { panic!("{:?}", recording.losses) };
    assert_eq!(
        *lost,
        Some(Lost { ranges: vec![(*vaddr, SIZE)], regions: false, functions: false })
    );
    assert!(loss.tid == last.tid && loss.time.0 - loss.span.0 > last.time.0, "{loss:?}");
}

fn what_the_released_library_drops_may_be_anything(folder: &Path) {
    let mut command = Command::new(build(folder, "released.c", &[]));
    let recording = Daemon::spawn(folder, Settings::default(), command.arg("drop")).finish();
    assert_eq!((recording.events.len(), recording.lost), (3, 3));
    assert!(matches!(recording.losses[..], [(_, None)]));
}

fn a_wild_note_of_drops_gives_sound_ranges_and_times(folder: &Path) {
    let (mut command, start) = (Command::new(build(folder, "wild_note.c", &[])), now());
    let recording = Daemon::spawn(folder, with_shim(folder), &mut command).finish();
    let [(loss, Some(lost))] = &recording.losses[..] else { panic!("{:?}", recording.losses) };
    assert_eq!(lost.ranges, [(VirtAddr(8), 24), (VirtAddr(4096), (1 << 57) - 4096)]);
    assert!(start.0 <= loss.time.0 - loss.span.0 && loss.time <= now(), "{loss:?}");
}

fn a_program_outlives_its_daemon(folder: &Path) {
    let mut daemon = before_the_flood(folder);
    daemon.stop();
    assert!(daemon.child.wait().unwrap().success());
    assert_eq!(daemon.finish().objects(SIZE).len(), 1);
}

fn the_shim_works_without_a_daemon(folder: &Path) {
    let program = build(folder, "unchanged.c", &[]);
    let mut alone = Command::new(&program);
    alone.env("LD_PRELOAD", with_shim(folder).shim.unwrap()).env("HMTT_SOCKET", folder);
    assert_eq!(succeeds(&mut alone), succeeds(&mut Command::new(program)));
}

fn a_stream_goes_on_counting_in_its_next_process(folder: &Path) {
    // With one stream for threads, the second program has it only if the first is seen to be gone.
    let window = MarkerWindow::new(PhysAddr(0), 2 * MarkerWindow::STREAM_SIZE, 0).unwrap();
    File::create(folder.join("window")).unwrap().set_len(MarkerWindow::STREAM_SIZE).unwrap();
    let markers =
        ThreadMarkers { window, file: File::open(folder.join("window")).unwrap(), offset: 0 };
    let exact = Exact { heap: true, ..Exact::default() };
    let settings = Settings { markers: Some(markers), exact, ..with_shim(folder) };
    let mut command = Command::new(build(folder, "exec.c", &[]));
    let recording = Daemon::spawn(folder, settings, &mut command).finish();
    let marks = recording.events.iter().map(|(event, _)| event.mark);
    assert!(marks.eq((0..4 * COUNT as u64).map(|sequence| Some(Mark { stream: 1, sequence }))));
}

fn another_user_is_served(folder: &Path) {
    fs::set_permissions(folder, fs::Permissions::from_mode(0o755)).unwrap();
    let recording = trace(folder, Command::new(build(folder, "exec.c", &[])).uid(65534));
    assert_eq!(recording.objects(SIZE).len(), 2 * COUNT);
}

fn threads_in_a_pid_namespace_get_the_daemons_numbers(folder: &Path) {
    let mut command = Command::new("unshare");
    command.args(["--pid", "--fork"]).arg(build(folder, "flood.c", &[])).stdin(Stdio::null());
    let recording = trace(folder, &mut command);
    let is_object = |body: &ProgramEvent| matches!(body, ProgramEvent::Alloc { size: SIZE, .. });
    let (event, _) = recording.events.iter().find(|(_, body)| is_object(body)).unwrap();
    assert!(event.tid == event.pid && ![1, recording.pid].contains(&event.pid));
}
