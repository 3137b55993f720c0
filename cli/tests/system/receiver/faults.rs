use std::path::Path;
use std::process::Command;
use std::time::Duration;

use hmtt_card::Ending;
use hmtt_protocol::event::EventSink;
use hmtt_sync_user::ship::{self, Shipper};
use nix::sys::signal::Signal;

use super::rig::{Receiving, records, ship, simulated_card, wait_until};
use crate::support::{Case, HMTT, Need, cases};

pub fn cases() -> Vec<Case> {
    cases![
        a_killed_receiver_leaves_a_start_of_both_streams,
        a_daemon_that_vanishes_leaves_an_unfinished_capture,
        a_full_disk_stops_the_card_and_keeps_what_was_stored: [Need::Custom(own_mounts)],
    ]
}

fn a_killed_receiver_leaves_a_start_of_both_streams(folder: &Path) {
    let fed = records(0..200_000);
    for seed in 0..20 {
        let (folder, mut random) = (&folder.join(seed.to_string()), fastrand::Rng::with_seed(seed));
        let mut card = simulated_card(folder, 32);
        let receiving = Receiving::start(folder, &[]);
        let options = ship::Options { patience: Duration::from_millis(20), ..receiving.shipping() };
        let mut shipper = Shipper::connect(options).unwrap();
        let (safe_records, safe_events) = (random.u64(..60_000), random.u64(..3000));
        card.feed(&fed[..safe_records as usize]).unwrap();
        card.publish();
        ship(&mut shipper, 0..safe_events).unwrap();
        receiving.await_stored(safe_records, safe_events);
        ship(&mut shipper, safe_events..6000).unwrap();
        card.feed(&fed[safe_records as usize..random.usize(60_000..200_000)]).unwrap();
        receiving.signal(Signal::SIGKILL);

        let (stored, _) = receiving.end(false);
        let (records, events) = stored.prefixes();
        assert!(records >= safe_records && events >= safe_events && !stored.is_finished());
        assert!(shipper.finish().unwrap_err().to_string().contains("unfinished"));
    }
}

fn a_daemon_that_vanishes_leaves_an_unfinished_capture(folder: &Path) {
    for seed in 0..10 {
        let (folder, mut random) = (&folder.join(seed.to_string()), fastrand::Rng::with_seed(seed));
        let mut card = simulated_card(folder, 8);
        let receiving = Receiving::start(folder, &["--patience", "0"]);
        let (mut shipper, safe) = (receiving.shipper(), random.u64(..3000));
        card.feed(&records(0..1000)).unwrap();
        ship(&mut shipper, 0..safe).unwrap();
        receiving.await_stored(0, safe);
        ship(&mut shipper, safe..random.u64(3000..30_000)).unwrap();
        drop(shipper);
        wait_until("the card is told to stop", || card.is_stopped());
        card.finish(Ending::TopBit);

        let (stored, _) = receiving.end(false);
        assert!(matches!(stored.prefixes(), (1000, events) if events >= safe));
        assert!(!stored.is_finished() && stored.notes().contains("daemon did not end"));
    }
}

fn in_own_mounts(script: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]);
    command
}

fn own_mounts() -> Option<String> {
    let mounted = in_own_mounts("mount -t tmpfs disk /tmp").output();
    (!mounted.is_ok_and(|out| out.status.success())).then(|| "needs a mount namespace".into())
}

fn a_full_disk_stops_the_card_and_keeps_what_was_stored(folder: &Path) {
    let fed = records(0..300_000);
    let mut kept = 0;
    for seed in 0..12 {
        let folder = &folder.join(seed.to_string());
        let mut card = simulated_card(folder, 64);
        let mut command = in_own_mounts(
            r#"mkdir disk && mount -t tmpfs -o "size=$1k" disk disk || exit 0
               "$0" receive --listen 0 -o disk/capture; status=$?
               cp -r disk/capture .; exit $status"#,
        );
        command.arg(HMTT).arg(fastrand::Rng::with_seed(seed).u32(32..900).to_string());
        let receiving = Receiving::spawn(folder, command);
        let mut shipper = receiving.shipper();
        // The receiver may fail, and refuse them, at any point.
        _ = ship(&mut shipper, 0..9000);
        card.feed(&fed).unwrap();
        wait_until("the card is told to stop", || card.is_stopped());

        let (stored, said) = receiving.end(false);
        assert!(said.contains("No space left") && said.contains("marked as unfinished"), "{said}");
        assert!(!stored.is_finished());
        kept += stored.prefixes().0;
    }
    assert!(kept > 0);
}
