use hmtt_machine::{Spec, System};
use proptest::prelude::*;

use crate::driver::*;

fn parse(text: &str) -> Spec {
    Spec::parse("test", text).unwrap()
}

#[test]
fn every_preset_loads_and_is_what_its_own_text_says() {
    for (name, last_level) in [("Desktop", 8 << 20), ("server", 32 << 20)] {
        let spec = Spec::load(name).unwrap();
        assert_eq!(spec.llc.size, last_level);
        assert!(!parse(&spec.to_toml()).differs_from(&spec));
        assert!(parse("[core]\nghz = 1").differs_from(&spec));
    }
}

#[test]
fn a_machine_may_be_spelled_in_many_ways() {
    let clean = parse("[core]\nghz = 3\nwindow = 1000\n[l2]\nsize = 524288\nlatency_ns = 4.5");
    for text in [
        "[CORE]\r\nGHz = \"3.0 GHz\"\r\n\r\nWindow = 1e3\r\n[L2]\r\nSize = \"512 KiB\"\r\nlatency-ns = \"4.5ns\"\r\n",
        "base = 'Desktop'\ncore = { ghz = 3.0, window = 1_000 }\nl2.size = '0.5M'\nl2.latencyNs = 45e-1",
    ] {
        assert_eq!(parse(text), clean, "{text}");
    }
}

#[test]
fn an_impossible_machine_is_refused_with_the_reason() {
    for (text, reason) in [
        ("", "describes no machine"),
        ("[l4]\nsize = 1", "its keys are base, core"),
        ("base = 'laptop'", "one of desktop, server"),
        ("[core]\nghz = '3,5'", "no comma"),
        ("[core]\nghz = nan", "from 0.1 to 10"),
        ("[core]\nmisses = 0", "from 1 to 128"),
        ("[core]\nmisses = 1.5", "whole number"),
        ("[l1]\nsize = '48K'", "no power of two"),
        ("[l2]\nways = 7", "no whole number of sets"),
        ("[l2]\nsize = '8M'", "must be larger than [l2]"),
        ("[llc]\nlatency_ns = 2", "cannot be faster than [l2]"),
        ("[llc]\nsize = '2G'", "to 1073741824"),
        ("[llc]\nsize = '1G'\nways = 1", "from 1 to 1048576"),
        ("[tlb]\nl2_entries = 8", "from 64"),
        ("[memory]\nlatency_ns = 20", "the DRAM alone takes 51 ns"),
        ("[memory]\nchannels = 3", "1, 2, 4, 8 or 16"),
        ("[memory]\ndram = 'ddr9'", "nor a DRAM preset"),
        ("[memory]\nhuge_pages = 'often'", "always, madvise or never"),
    ] {
        let refusal = Spec::parse("test", text).unwrap_err().to_string();
        assert!(refusal.contains(reason), "{text}: {refusal}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_machine_that_is_accepted_runs(changes in prop::collection::vec((0..40_usize, 0..8_usize), 1..4)) {
        let mut lines = Vec::from_iter(Spec::load("desktop").unwrap().to_toml().lines().map(String::from));
        for (line, value) in changes {
            if let Some((key, _)) = lines[line % lines.len()].clone().split_once(" = ") {
                let place = line % lines.len();
                lines[place] = format!("{key} = {}", ["0", "1", "2", "3", "16", "97", "4096", "65536"][value]);
            }
        }
        if let Ok(spec) = Spec::parse("test", &lines.join("\n")) {
            let mut driver = Driver { system: System::new(&spec, 1, false), spec, ..Driver::new("", 1) };
            driver.play(FILL, true, random_lines(500, 1 << 24).chain((0..500).map(|step| step * 192)));
            prop_assert!(driver.finish().len() >= 900);
        }
    }
}
