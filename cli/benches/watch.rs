//! Plays a card and a daemon to `hmtt receive` in real time, while `hmtt watch` follows the capture.
//! Prints one JSON object for each rate, for `cargo xtask bench watch`. With `CAPTURE` set, it times
//! `hmtt watch` on copies of that capture that still have their writer.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use hmtt_annotate::synthetic::Synthetic;
use hmtt_capture::{Capture, Manifest, Writer};
use hmtt_card::{Config, Ending, Simulator};
use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::{Event, EventSink, ProgramEvent};
use hmtt_protocol::packed::{Hole, Packer};
use hmtt_sync_user::ship::{Options, Shipper};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::{Value, json};

const TICK_NS: u64 = 1_000_000;
const TICKS: u64 = 2000;
/// Every so many ticks, a process reads a key that is not its own.
const THEFT_EVERY: u64 = 5;
/// The first ticks map the whole heap at once, as no real program can. A pause follows them.
const SET_UP_TICKS: u64 = 3;
const SET_UP: Duration = Duration::from_millis(500);
const HEAP: u64 = 1 << 30;
const OBJECT: u64 = 4 << 20;
const OBJECTS: u64 = 64;
const KEY: u64 = 1 << 20;
const RUNS: usize = 3;

/// What the card and the daemon deliver in a millisecond.
struct Tick {
    records: Vec<u8>,
    events: Vec<Event>,
    has_theft: bool,
}

/// Bursts of up to 64 lines in order, at random places of 64 objects; a quarter are writes.
fn script(rate: u64) -> Result<Vec<Tick>> {
    let (mut machine, mut random) = (Synthetic::default(), fastrand::Rng::with_seed(1));
    let (vault, name) = (machine.process(10, "vault"), machine.name("key"));
    machine.map(vault, KEY, KEY, 4096);
    machine.program(vault, ProgramEvent::Sensitive { vaddr: VirtAddr(KEY), size: 4096, name });
    let (worker, stack) = (machine.process(11, "worker"), machine.stack(&["main"]));
    machine.map(worker, HEAP, HEAP, OBJECTS * OBJECT + 4096);
    (0..OBJECTS).for_each(|object| machine.alloc(worker, HEAP + object * OBJECT, OBJECT, stack));
    machine.pace = (TICK_NS - 4 * Synthetic::QUIET) / (rate / 1000);
    let mut packer = Packer::new(Hole::NONE);
    let tick = |number: u64| {
        let has_theft = number.is_multiple_of(THEFT_EVERY) && (1..TICKS - 10).contains(&number);
        if has_theft {
            machine.read(KEY);
        }
        while (machine.records.len() as u64) < rate / 1000 {
            let (start, writes) = (HEAP + random.u64(..OBJECTS * OBJECT), random.u8(..4) == 0);
            let access = if writes { Synthetic::write } else { Synthetic::read };
            (0..random.u64(1..=64)).for_each(|line| access(&mut machine, start + 64 * line));
        }
        machine.cycle = machine.cycle.max((number + 1) * TICK_NS - 2 * Synthetic::QUIET);
        machine.clock();
        let mut records = Vec::new();
        for record in machine.records.drain(..) {
            let packed = packer.pack(record, |packed| records.extend(packed.to_bytes()));
            packed.map_err(|_| anyhow!("the card cannot see {}", record.address()))?;
        }
        Ok(Tick { records, events: std::mem::take(&mut machine.events), has_theft })
    };
    (0..TICKS).map(tick).collect()
}

fn hmtt(folder: &Path, arguments: &str) -> Result<Child> {
    let mut hmtt = Command::new(env!("CARGO_BIN_EXE_hmtt"));
    hmtt.args(arguments.split(' ')).current_dir(folder);
    Ok(hmtt.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
}

/// Waits for `child`, and gives its CPU time in seconds.
fn reap(mut child: Child) -> Result<f64> {
    let used = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        anyhow::Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
    };
    let (before, mut errors) = (used()?, String::new());
    child.stderr.take().map(|mut pipe| pipe.read_to_string(&mut errors)).transpose()?;
    ensure!(child.wait()?.success(), "{errors}");
    Ok(used()? - before)
}

fn measure(folder: &Path, rate: u64) -> Result<Value> {
    let ticks = script(rate)?;
    std::fs::write(folder.join("rules.toml"), "repeat_after = 0")?;
    reap(hmtt(folder, "keys -o keys")?)?;
    let config = Config { hole_size: 0, cycle_ns: 1.0, share_seen: 1.0, ..Simulator::config() };
    let mut card = Simulator::create(&folder.join("card.toml"), &config)?;
    let mut receiver =
        hmtt(folder, "receive --card card.toml --listen 127.0.0.1:0 --keys keys -o capture")?;
    let mut said = BufReader::new(receiver.stderr.take().context("no pipe")?).lines();
    let address = said.find_map(|line| Some(line.ok()?.split_once("listening on ")?.1.to_owned()));
    let address = address.context("the receiver did not start")?;
    let mut daemon = Shipper::connect(Options::new(address, folder.join("keys")))?;
    ensure!(card.await_receiver(Duration::from_secs(30)), "the receiver did not set the card up");
    let mut watcher = hmtt(folder, "watch capture --rules rules.toml")?;
    let alerts = BufReader::new(watcher.stdout.take().context("no pipe")?).lines();
    let alerts = thread::spawn(|| Vec::from_iter(alerts.map(|_| Instant::now())));
    // The receiver notices its follower in that time.
    thread::sleep(Duration::from_secs(1));

    let (mut began, mut thefts) = (Instant::now(), Vec::new());
    for (number, mut tick) in (1..).zip(ticks) {
        thread::sleep(Duration::from_nanos(number * TICK_NS).saturating_sub(began.elapsed()));
        card.feed_bytes(&tick.records);
        card.publish();
        thefts.extend(tick.has_theft.then(Instant::now));
        daemon.send(&mut tick.events).map_err(|error| anyhow!(error))?;
        if number == SET_UP_TICKS {
            thread::sleep(SET_UP);
            began += SET_UP;
        }
    }
    let played_s = began.elapsed().as_secs_f64();
    card.finish(Ending::TopBit);
    daemon.finish().map_err(|error| anyhow!(error))?;
    let (receiver_s, watcher_s) = (reap(receiver)?, reap(watcher)?);

    let alerts = alerts.join().map_err(|_| anyhow!("the alerts could not be read"))?;
    ensure!(alerts.len() == thefts.len(), "{} alerts for {} thefts", alerts.len(), thefts.len());
    let mut delays: Vec<_> =
        alerts.iter().zip(thefts).map(|(alert, theft)| *alert - theft).collect();
    delays.sort();
    let milliseconds =
        |percent: usize| delays[(delays.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
    let accesses = (rate / 1000 * TICKS) as f64;
    Ok(json!({
        "offered": accesses / played_s,
        "median_ms": milliseconds(50),
        "p99_ms": milliseconds(99),
        "watcher_per_cpu_second": accesses / watcher_s,
        "receiver_per_cpu_second": accesses / receiver_s,
        "lost_records": Capture::open(folder.join("capture"))?.lost_records(),
    }))
}

/// The watcher finds all of the capture waiting, so its time says how much it could keep up with.
fn catch_up(folder: &Path, original: &Capture) -> Result<Value> {
    let manifest = Manifest { finished: false, ..original.manifest().clone() };
    let writer = Writer::create(folder.join("capture"), manifest)?;
    let (mut reader, mut records, mut events) = (original.reader(), Vec::new(), Vec::new());
    for number in 0..original.bus_blocks().len() {
        reader.bus(number, &mut records).map_err(|damage| anyhow!("{damage}"))?;
        writer.bus().write(&records)?;
    }
    for number in 0..original.event_blocks().len() {
        reader.events(number, &mut events).map_err(|damage| anyhow!("{damage}"))?;
        writer.events().write(&events)?;
    }
    writer.bus().flush()?;
    writer.events().flush()?;

    let (began, mut watcher) = (Instant::now(), hmtt(folder, "watch capture")?);
    let mut alerts = watcher.stdout.take().context("no pipe")?;
    thread::spawn(move || std::io::copy(&mut alerts, &mut std::io::sink()));
    // It has now chosen to follow the capture, and goes on so to the end.
    while !writer.is_followed() {
        ensure!(watcher.try_wait()?.is_none(), "the watcher did not follow the capture");
        thread::sleep(Duration::from_millis(5));
    }
    writer.finish()?;
    let cpu_seconds = reap(watcher)?;
    Ok(json!({ "seconds": began.elapsed().as_secs_f64(), "cpu_seconds": cpu_seconds }))
}

fn main() -> Result<()> {
    if let Some(path) = std::env::var_os("CAPTURE") {
        let original = Capture::open(Path::new(&path))?;
        for _ in 0..RUNS {
            println!("{}", catch_up(tempfile::tempdir_in("/dev/shm")?.path(), &original)?);
        }
        return Ok(());
    }
    for millions in [10, 30, 50] {
        // The ring is a file here, which must not be written back to a disk.
        let folder = tempfile::tempdir_in("/dev/shm")?;
        println!("{}", measure(folder.path(), millions * 1_000_000)?);
    }
    Ok(())
}
