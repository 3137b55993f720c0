use std::collections::HashSet;

use hmtt_machine::dram::{Dram, Location};
use hmtt_protocol::PhysAddr;
use proptest::prelude::*;

fn locations(text: &str) -> Vec<Location> {
    let map = Dram::parse("test", text).unwrap().map;
    (6..40).map(|bit| map.locate(PhysAddr(1 << bit))).collect()
}

fn refusal(text: &str) -> String {
    Dram::parse("test", text).unwrap_err().to_string()
}

#[test]
fn every_preset_loads() {
    for (name, banks) in
        [("DDR4_8Gb_x8_3200", 32), ("coffee-lake", 16), ("haswell", 32), ("ivy-bridge", 32)]
    {
        assert_eq!(Dram::load(name).unwrap().map.banks(), banks, "{name}");
    }
    assert!(Dram::load("ddr9").unwrap_err().to_string().contains("coffee-lake"));
}

#[test]
fn a_map_may_be_spelled_in_many_ways() {
    let clean = locations("[map]\ncolumn = \"6-12\"\nbank = [\"13^15\", 14]\nrow = \"15-30\"");
    for text in [
        "[MAP]\r\nColumn = \"12:6\"\r\n\r\nBANK = \"13 XOR 15; 14\"\r\nrow = \"15 - 30\"\r\n",
        "map = { column = [6, \"7..=12\"], bank = [\"0XA000\", 14.0], row = \"15–30\" }",
    ] {
        assert_eq!(locations(text), clean, "{text}");
    }
}

#[test]
fn a_map_that_sends_two_addresses_to_one_cell_is_refused() {
    let gap = refusal("[map]\ncolumn = \"6-12\"\nrow = \"14-30\"");
    assert!(gap.contains("0x0 and 0x2000 to one cell: nothing depends on address bit 13"), "{gap}");
    let blind = refusal("[map]\ncolumn = \"6-12\"\nbank = \"13^14\"\nrow = \"15-30\"");
    assert!(blind.contains("flipping bits 13 and 14 together"), "{blind}");
}

#[test]
fn mistakes_in_a_file_are_named() {
    let map = "[map]\ncolumn = \"6-12\"\nrow = \"13-30\"\n";
    for (more, cause) in [
        ("bank = 13", "given twice"),
        ("banks = 31", "its keys are"),
        ("bank = 3", "bits from 6 to 51"),
        ("[timing]\ntCK = 0.63", "lacks tRCD"),
        ("[timing]\ntCK = \"0,63\"", "no unit or comma"),
    ] {
        let refusal = refusal(&format!("{map}{more}"));
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn memory_above_the_hole_continues_the_memory_below() {
    let text = "[map]\ncolumn = \"6-12\"\nrow = \"13-33\"\nhole = [\"2G\", \"4G\"]";
    let map = Dram::parse("test", text).unwrap().map;
    assert_eq!(map.locate(PhysAddr(4 << 30)).row, map.locate(PhysAddr((2 << 30) - 64)).row + 1);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(200) })]

    #[test]
    fn a_map_is_accepted_exactly_if_it_is_one_to_one(masks in prop::array::uniform5(1u64..32)) {
        let masks = masks.map(|mask| mask << 6);
        let [column, bank, rank, channel, row] = masks;
        let text = format!(
            "[map]\ncolumn = '{column:#x}'\nbank = '{bank:#x}'\nrank = '{rank:#x}'\n\
             channel = '{channel:#x}'\nrow = '{row:#x}'"
        );
        let cell = |address: u64| masks.map(|mask| (address & mask).count_ones() % 2);
        let cells: HashSet<_> = (0..32).map(|line| cell(line << 6)).collect();
        let dram = Dram::parse("test", &text);
        prop_assert_eq!(dram.is_ok(), cells.len() == 32);
        for (dram, address) in dram.iter().flat_map(|dram| (0..32).map(move |line| (dram, line << 6))) {
            let place = dram.map.locate(PhysAddr(address));
            let name = dram.map.name(place.bank);
            prop_assert_eq!(&cell(address)[1..], [name.bank, name.rank, name.channel, place.row as u32]);
        }
    }
}
