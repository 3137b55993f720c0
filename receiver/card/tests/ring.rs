//! The ring reader against the simulated device, step by step in one process.

use std::path::PathBuf;

use hmtt_card::{Card, Config, Ending, Poll, Registers, Ring, Simulator};
use hmtt_protocol::{BusRecord, Cycles, Op, PhysAddr};
use tempfile::TempDir;

struct Rig {
    folder: TempDir,
    card: Option<Simulator>,
    ring: Ring,
    fed: u64,
    /// The number of the record that comes next, by the losses that were reported.
    next: u64,
    read: u64,
}

/// Each record names its own number, and walks memory line by line like the sequence numbers.
fn record(number: u64) -> BusRecord {
    let op = if number.is_multiple_of(3) { Op::Write } else { Op::Read };
    BusRecord::new(Cycles(number * 5), PhysAddr((4 << 30) + number * 64), op)
}

impl Rig {
    fn new(segments: u64) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("card.toml");
        let config =
            Config { segment_size: 4096, ring_size: segments * 4096, ..Simulator::config() };
        let card = Some(Simulator::create(&path, &config).unwrap());
        let config = Config::read(&path).unwrap();
        let ring = Ring::open(&config).unwrap();
        Registers::open(&config).unwrap().configure(&config);
        Self { folder, card, ring, fed: 0, next: 0, read: 0 }
    }

    fn card(&mut self) -> &mut Simulator {
        self.card.as_mut().unwrap()
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join("card.toml")
    }

    fn feed(&mut self, count: u64) {
        let records: Vec<_> = (self.fed..self.fed + count).map(record).collect();
        self.fed += count;
        self.card().feed(&records).unwrap();
    }

    /// Reads all that there is, and checks that every record is the one that the losses imply.
    fn drain(&mut self) -> Poll {
        loop {
            let mut records = Vec::new();
            let poll = self.ring.poll(&mut records).unwrap();
            let Poll::Open { lost } = poll else { return poll };
            if lost == 0 && records.is_empty() {
                return poll;
            }
            self.next += lost;
            for found in records {
                let expected = record(self.next);
                assert_eq!(found.word, expected.word, "record {}", self.next);
                assert!(self.ring.overruns().count() > 0 || found.cycle == expected.cycle);
                (self.next, self.read) = (self.next + 1, self.read + 1);
            }
        }
    }

    fn finish(&mut self, ending: Ending) {
        self.card.take().unwrap().finish(ending);
        assert_eq!((self.drain(), self.next), (Poll::Ended, self.fed));
    }
}

#[test]
fn records_that_straddle_segments_and_the_wrap_arrive_whole_with_either_ending() {
    for (seed, ending) in (0..40).zip([Ending::TopBit, Ending::ReturnToZero].into_iter().cycle()) {
        let (mut rig, mut random) = (Rig::new(7 + seed % 3), fastrand::Rng::with_seed(seed));
        for _ in 0..30 {
            rig.feed(random.u64(..2500));
            assert_eq!(rig.drain(), Poll::Open { lost: 0 });
        }
        rig.finish(ending);
        assert_eq!(rig.read, rig.fed);
    }
}

#[test]
fn a_card_that_stops_before_its_first_record_ends_the_trace() {
    [Ending::TopBit, Ending::ReturnToZero].into_iter().for_each(|end| Rig::new(4).finish(end));
}

#[test]
fn records_that_the_card_drops_are_counted_in_their_place() {
    let mut rig = Rig::new(16);
    for count in [1, 255, 7] {
        rig.feed(900);
        rig.card().lose(count);
        rig.fed += count;
    }
    rig.feed(1);
    rig.finish(Ending::TopBit);
    assert_eq!(rig.read, 2701);
}

#[test]
fn an_overrun_is_noticed_and_counted_however_far_the_card_got() {
    for seed in 0..150 {
        let (mut rig, mut random) = (Rig::new(7 + seed % 2), fastrand::Rng::with_seed(seed));
        let lap = (7 + seed % 2) * 4096 / 6;
        rig.feed(random.u64(..lap / 2));
        rig.drain();
        rig.feed(lap + random.u64(..5 * lap / 2));
        rig.drain();
        rig.feed(500);
        rig.finish(Ending::TopBit);
        assert!(rig.read < rig.fed && rig.ring.overruns().count() == 1, "{seed}");
    }
}

#[test]
fn a_second_reader_is_refused() {
    let rig = Rig::new(4);
    let error = Ring::open(&Config::read(&rig.file()).unwrap()).err().unwrap();
    assert!(error.to_string().contains("another receiver"), "{error}");
}

#[test]
fn a_status_word_outside_the_ring_is_an_error() {
    let mut rig = Rig::new(4);
    let config = Config::read(&rig.file()).unwrap();
    Registers::open(&config).unwrap().configure(&Config { status_address: 1 << 40, ..config });
    rig.feed(1000);
    let error = rig.ring.poll(&mut Vec::new()).unwrap_err();
    assert!(error.to_string().contains("status_address"), "{error}");
}

#[test]
fn settings_are_read_as_people_write_them_and_refused_by_name() {
    let folder = TempDir::new().unwrap();
    let read = |text: String| {
        let path = folder.path().join("card.toml");
        std::fs::write(&path, text).unwrap();
        Config::read(&path)
    };
    let map = vec!["0x0000010300000104"; 18].join(",\r\n");
    let text = format!(
        "\u{feff}status_address = \"80 GiB\"\r\ncommand_window = \"0XFF0000000\"\r\n\
         address_map = [{map}]\r\ncycle_ns = 2\r\n"
    );
    let config = read(text.clone()).unwrap();
    assert_eq!((config.status_address, config.command_window), (80 << 30, 0xf_f000_0000));
    assert_eq!((config.address_map[17], config.cycle_ns), (0x103_0000_0104, 2.0));
    for more in ["cycle_ns = '2.5'\nshare_seen = '0.5'", "Cycle-NS = ' 2.5 ns'\nSHARE_SEEN = '50%'"]
    {
        let config = read(text.replace("cycle_ns = 2", more)).unwrap();
        assert_eq!((config.cycle_ns, config.share_seen), (2.5, 0.5));
    }
    let long = "\n".repeat(1 << 20) + "hole_size = 0";
    for (line, named) in [
        ("ring_size = \"100M\"", "ring_size"),
        ("ring = 1", "unknown field `ring`"),
        ("share_seen = '0,5'", "such as 0.5 in `share_seen`"),
        ("CYCLE_NS = 3", "spelled in two ways"),
        (&long, "1 MiB"),
    ] {
        let error = read(text.clone() + line).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
    assert!(read(String::new()).unwrap_err().to_string().contains("status_address"));
}
