//! Each kind of loss is counted, and followed by snapshots that are right again.

use std::path::Path;
use std::time::Duration;

use hmtt_protocol::event::LossCause;
use hmtt_sync_user::{Options, Target, Tier};

use super::rig::{Rig, churn, in_guest, shell, wait_until};

/// Storms, with `pause` in between, until there is a loss of `cause`.
fn recovers_from(cause: LossCause, mut rig: Rig, program: &Path, folder: &Path, pause: Duration) {
    let mut workload = rig.spawn(program, 1, folder);
    wait_until("there was a loss", || {
        std::thread::sleep(pause);
        workload.ask("storm");
        workload.ask("change");
        rig.catch_up();
        rig.model.losses.contains(&cause)
    });
    rig.compare(2, "the loss");
}

fn small_ring() -> Options {
    Options { ring_size: 16 << 10, ..Rig::options(Target::Spawned) }
}

pub fn a_full_ring_is_counted_and_mended(folder: &Path) {
    let rig = Rig::attach(small_ring(), 1 << 16);
    recovers_from(LossCause::RingFull, rig, &churn(folder), folder, Duration::ZERO);
}

/// One process overflows the ring, while another one and its child sleep.
pub fn spares_the_bystanders(program: &Path, folder: &Path, tier: Option<Tier>) {
    let mut rig = Rig::attach(Options { tier, ..small_ring() }, 1 << 16);
    let mut calm = rig.spawn(program, 1, folder);
    let mut busy = rig.spawn(program, 2, folder);
    calm.ask("change");
    busy.ask("storm");
    rig.compare(3, "the start");
    let (calm_pid, busy_pid) = (calm.0.id(), busy.0.id());
    let losses = |rig: &Rig, pid| rig.model.with_pid(pid).losses;
    // The kernel may skip a hook at any time, which does concern everybody.
    wait_until("a loss spared the sleeping process", || {
        let before = [calm_pid, busy_pid].map(|pid| losses(&rig, pid));
        busy.ask("storm");
        rig.compare(3, "a storm");
        losses(&rig, calm_pid) == before[0] && losses(&rig, busy_pid) > before[1]
    });

    // Whoever does lose records must be swept, or its pages would stay wrong.
    std::thread::scope(|scope| {
        scope.spawn(|| busy.ask("storm"));
        calm.ask("storm");
        calm.ask("change");
    });
    rig.compare(3, "two storms");
    let (summary, model) = rig.finish();
    assert_eq!(model.lost_events, summary.lost_events);
}

pub fn a_loss_blinds_only_the_process_that_it_concerns(folder: &Path) {
    spares_the_bystanders(&churn(folder), folder, None);
}

pub fn a_slow_receiver_is_counted_and_mended(folder: &Path) {
    // Long enough for the clock events alone to fill the daemon's queue.
    let (pause, program) = (Duration::from_millis(500), churn(folder));
    let rig = Rig::attach(Options { period: Duration::from_millis(5), ..small_ring() }, 0);
    recovers_from(LossCause::SlowReceiver, rig, &program, folder, pause);
}

pub fn a_receiver_that_stalls_a_snapshot_does_not_put_off_the_next(folder: &Path) {
    let program = churn(folder);
    let mut rig = Rig::attach(small_ring(), 0);
    let mut workload = rig.spawn(&program, 1, folder);
    workload.ask("change");
    rig.compare(2, "changes");
    rig.model.losses.clear();
    while rig.model.losses.is_empty() {
        workload.ask("storm");
        rig.catch_up();
    }
    // With so small a ring, a snapshot takes more batches than the daemon's queue holds.
    std::thread::sleep(Duration::from_secs(5));
    workload.ask("storm");
    workload.ask("change");
    rig.compare(2, "the stall");
}

pub fn a_skipped_hook_is_counted_and_mended(folder: &Path) {
    in_guest(folder, "6.1", "a_skipped_hook_is_counted_and_mended", || {
        // A thread can now be preempted inside a hook, which the next one then finds busy.
        shell("mkdir /dev/shm/debug; mount -t debugfs none /dev/shm/debug");
        shell("echo full > /dev/shm/debug/sched/preempt");
        let rig = Rig::attach(Rig::options(Target::Spawned), 1 << 16);
        let shared = Path::new("/dev/shm");
        recovers_from(LossCause::HookSkipped, rig, &churn(folder), shared, Duration::ZERO);
    });
}
