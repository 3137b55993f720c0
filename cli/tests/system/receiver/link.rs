use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;
use std::{fs, thread};

use hmtt_link::{Connection, DaemonKeys};
use hmtt_protocol::event::EventSink;
use hmtt_protocol::wire::{Answer, Request, VERSION};
use hmtt_sync_user::ship::{self, Shipper};
use nix::sys::signal::Signal;

use super::rig::{Receiving, ship};
use crate::support::{Case, cases, fails, hmtt, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        a_link_that_is_cut_again_and_again_loses_and_doubles_nothing,
        a_daemon_that_missed_the_last_answer_gets_it_again,
        a_receiver_that_hears_no_goodbye_finishes_the_capture,
        a_daemon_whose_end_is_not_confirmed_claims_no_loss,
        events_are_spooled_while_the_link_is_down,
        a_full_spool_gives_up_with_a_count_of_what_is_missing,
        strangers_other_versions_and_oversized_frames_disturb_nothing,
        a_daemon_refuses_a_receiver_that_it_does_not_know,
        keys_are_private_and_never_overwritten,
    ]
}

/// Passes connections on, and cuts each after a seeded number of bytes in either direction.
#[derive(Default)]
struct Relay {
    is_down: AtomicBool,
    connections: AtomicU32,
}

impl Relay {
    fn start(receiving: &Receiving, budgets: fn(u32) -> [u64; 2]) -> (Arc<Self>, ship::Options) {
        let (relay, socket) = (Arc::<Self>::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        let to = socket.local_addr().unwrap().to_string();
        let (shared, target) = (Arc::clone(&relay), receiving.address.clone());
        thread::spawn(move || -> io::Result<()> {
            for daemon in socket.incoming().filter(|_| !shared.is_down.load(Relaxed)) {
                let ends = [daemon?, TcpStream::connect(&target)?];
                let budgets = budgets(shared.connections.fetch_add(1, Relaxed));
                for (side, budget) in budgets.into_iter().enumerate() {
                    let (from, to) = (ends[side].try_clone()?, ends[1 - side].try_clone()?);
                    let relay = Arc::clone(&shared);
                    thread::spawn(move || relay.pass(&from, &to, budget));
                }
            }
            Ok(())
        });
        (relay, ship::Options { to, ..receiving.shipping() })
    }

    fn pass(&self, from: &TcpStream, mut to: &TcpStream, budget: u64) {
        let (mut allowed, mut bytes) = (from.take(budget), [0; 1 << 14]);
        _ = to.set_nodelay(true);
        while let Ok(count @ 1..) = allowed.read(&mut bytes) {
            if self.is_down.load(Relaxed) || to.write_all(&bytes[..count]).is_err() {
                break;
            }
        }
        [from, to].into_iter().for_each(|end| _ = end.shutdown(Shutdown::Both));
    }
}

fn a_link_that_is_cut_again_and_again_loses_and_doubles_nothing(folder: &Path) {
    let receiving = Receiving::start(folder, &[]);
    // The handshake takes about 800 bytes each way, a request 2,000 and an answer 28.
    let (relay, options) = Relay::start(&receiving, |connection| {
        let mut random = fastrand::Rng::with_seed(connection.into());
        if connection == 0 { [5000; 2] } else { [random.u64(..12_000), random.u64(700..1050)] }
    });
    let mut shipper = Shipper::connect(options).unwrap();
    for step in 0..80 {
        ship(&mut shipper, step * 100..(step + 1) * 100).unwrap();
        receiving.await_stored(0, (step + 1) * 100);
    }
    shipper.finish().unwrap();
    let (stored, _) = receiving.end(true);
    assert_eq!((stored.prefixes(), stored.is_finished()), ((0, 8000), true));
    assert!(relay.connections.load(Relaxed) > 25);
}

/// Connects as a daemon that has no events, and hangs up once its end is answered.
fn end_without_goodbye(receiving: &Receiving) {
    let keys = DaemonKeys::load(&receiving.folder.join("hmtt")).unwrap();
    let socket = TcpStream::connect(&receiving.address).unwrap();
    let mut connection = Connection::to_receiver(socket, &keys).unwrap();
    let hello = Request::Hello { run: 1, delivered: 0, command: Vec::new() };
    for request in [hello, Request::End { count: 0 }] {
        connection.send(&request).unwrap();
        assert_eq!(connection.receive::<Answer>().unwrap(), Answer::Accepted { card: None });
    }
}

fn a_daemon_that_missed_the_last_answer_gets_it_again(folder: &Path) {
    let mut receiving = Receiving::start(folder, &[]);
    end_without_goodbye(&receiving);
    receiving.await_line("waiting for the daemon");
    // Far longer than a receiver takes to end, once it has decided to.
    thread::sleep(Duration::from_millis(500));
    end_without_goodbye(&receiving);
    receiving.signal(Signal::SIGINT);
    assert!(receiving.end(true).0.is_finished());
}

fn a_receiver_that_hears_no_goodbye_finishes_the_capture(folder: &Path) {
    let receiving = Receiving::start(folder, &["--patience", "0.2s"]);
    end_without_goodbye(&receiving);
    assert!(receiving.end(true).0.is_finished());
}

fn a_daemon_whose_end_is_not_confirmed_claims_no_loss(folder: &Path) {
    let receiving = Receiving::start(folder, &[]);
    let (relay, options) = Relay::start(&receiving, |_| [u64::MAX; 2]);
    let options = ship::Options { patience: Duration::from_millis(50), ..options };
    let mut shipper = Shipper::connect(options).unwrap();
    relay.is_down.store(true, Relaxed);
    let error = shipper.finish().unwrap_err().to_string();
    assert!(error.contains("all events were delivered"), "{error}");
}

fn events_are_spooled_while_the_link_is_down(folder: &Path) {
    let receiving = Receiving::start(folder, &[]);
    let (relay, options) = Relay::start(&receiving, |_| [u64::MAX; 2]);
    let mut shipper =
        Shipper::connect(ship::Options { command: vec!["sort".into()], ..options }).unwrap();
    relay.is_down.store(true, Relaxed);
    // Half as much again as is kept in memory.
    ship(&mut shipper, 0..330_000).unwrap();
    relay.is_down.store(false, Relaxed);
    shipper.finish().unwrap();
    let (stored, _) = receiving.end(true);
    assert_eq!((stored.prefixes(), stored.is_finished()), ((0, 330_000), true));
    assert_eq!(stored.capture.manifest().command, ["sort"]);
}

fn a_full_spool_gives_up_with_a_count_of_what_is_missing(folder: &Path) {
    let receiving = Receiving::start(folder, &["--patience", "0.2s"]);
    let (relay, options) = Relay::start(&receiving, |_| [u64::MAX; 2]);
    let options =
        ship::Options { spool_size: 1 << 20, patience: Duration::from_millis(50), ..options };
    let mut shipper = Shipper::connect(options).unwrap();
    relay.is_down.store(true, Relaxed);
    let error = ship(&mut shipper, 0..330_000).unwrap_err().to_string();
    assert!(error.contains("330000 events were not delivered"), "{error}");
    let (stored, said) = receiving.end(false);
    assert!(!stored.is_finished() && said.contains("has not come back"), "{said}");
}

fn strangers_other_versions_and_oversized_frames_disturb_nothing(folder: &Path) {
    let mut receiving = Receiving::start(folder, &[]);
    assert!(receiving.address.starts_with("127.0.0.1:"));
    let mut shipper = receiving.shipper();
    ship(&mut shipper, 0..1000).unwrap();
    let address = receiving.address.clone();
    let socket = || TcpStream::connect(&address).unwrap();

    socket().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    receiving.await_line("refused");

    // It knows the receiver's certificate, which is public, but not the daemon's key.
    succeeds(hmtt().args(["keys", "-o"]).arg(folder.join("other")));
    let [known, other] = ["hmtt", "other"]
        .map(|keys| fs::read_to_string(folder.join(keys).join("daemon.pem")).unwrap());
    let last = |file: &str| file.rfind("-----BEGIN CERTIFICATE").unwrap();
    let keys = folder.join("stranger.pem");
    fs::write(&keys, [&other[..last(&other)], &known[last(&known)..]].concat()).unwrap();
    let error = Shipper::connect(ship::Options { keys, ..receiving.shipping() }).err().unwrap();
    assert!(error.to_string().contains("hmtt keys"), "{error}");
    receiving.await_line("not from the same run of `hmtt keys`");

    let keys = DaemonKeys::load(&folder.join("hmtt")).unwrap();
    let error = Connection::speaking(VERSION + 1, socket(), &keys).err().unwrap();
    assert!(error.to_string().contains("install the same hmtt"), "{error}");
    receiving.await_line(&format!("protocol version {}", VERSION + 1));

    let mut greedy = Connection::to_receiver(socket(), &keys).unwrap();
    greedy.send_bytes(&u32::MAX.to_le_bytes()).unwrap();
    assert!(greedy.receive::<Answer>().is_err());
    receiving.await_line("over the limit");

    let _silent: Vec<_> = (0..80).map(|_| socket()).collect();
    let error = Shipper::connect(receiving.shipping()).err().unwrap();
    assert!(error.to_string().contains("storing another run"), "{error}");

    ship(&mut shipper, 1000..2000).unwrap();
    shipper.finish().unwrap();
    let (stored, said) = receiving.end(true);
    assert_eq!((stored.prefixes(), stored.is_finished()), ((0, 2000), true));
    assert!(!said.contains("waiting for the daemon"), "{said}");
}

fn a_daemon_refuses_a_receiver_that_it_does_not_know(folder: &Path) {
    let receiving = Receiving::start(folder, &[]);
    succeeds(hmtt().args(["keys", "-o"]).arg(folder.join("other")));
    for (keys, cause) in [("other", "not from the same run"), ("hmtt/receiver.pem", "other side's")]
    {
        let options = ship::Options { keys: folder.join(keys), ..receiving.shipping() };
        let error = Shipper::connect(options).err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

fn keys_are_private_and_never_overwritten(folder: &Path) {
    succeeds(hmtt().args(["keys", "-o"]).arg(folder));
    let file = folder.join("daemon.pem");
    let made = fs::read_to_string(&file).unwrap();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(fails(hmtt().args(["keys", "-o"]).arg(folder)).contains("exists"));
    assert_eq!(fs::read_to_string(&file).unwrap(), made);
    fs::write(&file, made.replace('\n', "\r\n")).unwrap();
    assert!(DaemonKeys::load(&file).is_ok());
}
