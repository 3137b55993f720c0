//! Files as users have them: each is read rightly, or refused with the cause.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::{assert_says, read, refusal, shell, unprivileged};
use crate::exports::scene;
use crate::support::{Case, cases, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        what_may_not_be_read_is_named_with_its_owner,
        a_flipped_bit_in_the_index_costs_only_a_rebuild,
        an_archive_is_to_be_unpacked_first,
        a_simulators_own_file_is_no_dram_file,
        a_meters_units_are_converted_and_its_gaps_counted,
        a_row_without_a_reading_does_not_shift_a_meters_log,
        numbers_in_a_layout_may_have_quotes,
        a_typographic_space_or_quote_is_named,
        a_card_replays_only_a_plain_trace,
    ]
}

fn answer(folder: &Path, script: &str) -> Value {
    serde_json::from_str(&succeeds(&mut shell(folder, script))).unwrap()
}

fn what_may_not_be_read_is_named_with_its_owner(folder: &Path) {
    scene::small(folder);
    let setting = "hmtt export capture --format classic -o x; printf PERFILE2 >perf.data
        mkdir set private; cp -r capture set/1; cp -r capture set/2; touch private/file; id -un";
    let owner = succeeds(&mut shell(folder, setting));
    let readers = "info,report,events,counters,watch,watch --wait,analyze rows,export --format csv";
    let readers = readers.split(',').map(|reader| ("capture", format!("{reader} capture")));
    let others = [
        ("capture/bus-000000.seg", "report capture"),
        ("set", "watch --wait set/1"),
        ("set/2", "compare set --with capture"),
        ("x.trace", "report x.trace"),
        ("x.kt", "import x.trace -o new"),
        ("perf.data", "info perf.data"),
        ("private", "report x.trace --layout private/file"),
        ("private", "analyze rows capture --dram private/file"),
        ("private", "analyze power capture --meter private/file"),
        ("private", "watch --check --rules private/file"),
        ("private", "card status --card private/file"),
    ];
    for (shut, command) in readers.chain(others.map(|(shut, command)| (shut, command.into()))) {
        let script = format!("chmod 0 {shut}; trap 'chmod 700 {shut}' EXIT; hmtt {command}");
        let message = refusal(&mut unprivileged(folder, &script));
        assert_says(&message, &format!("Permission denied: {shut} belongs to {}", owner.trim()));
    }
}

fn a_flipped_bit_in_the_index_costs_only_a_rebuild(folder: &Path) {
    scene::busy(folder, 20);
    for command in ["hmtt report capture --by object", "hmtt export capture --format csv"] {
        let expected = succeeds(&mut shell(folder, command));
        for (name, may_write) in [("objects", true), ("values", true), ("objects", false)] {
            let path = folder.join("capture/index").join(name);
            let mut bytes = fs::read(&path).unwrap();
            bytes.iter_mut().skip(8).step_by(32).for_each(|byte| *byte ^= 0x40);
            fs::write(path, bytes).unwrap();
            let mode = if may_write { "u+w" } else { "a-w" };
            let script = format!("chmod -R {mode} capture; {command} 2>said; chmod -R u+w capture");
            assert!(succeeds(&mut unprivileged(folder, &script)) == expected, "{command}: {name}");
            assert_says(&read(folder, "said"), "built anew");
            succeeds(&mut shell(folder, &format!("{command} 2>said")));
            assert_eq!(read(folder, "said").is_empty(), may_write);
        }
    }
}

fn an_archive_is_to_be_unpacked_first(folder: &Path) {
    scene::small(folder);
    let setting = "hmtt export capture --format classic -o x; tar -czf x.trace.tar.gz x.trace
        tar -czf x.kt.tar.gz x.kt; tar -cf plain.trace x.trace; cp x.trace.tar.gz renamed.trace.gz
        cp x.trace y.trace; cp x.kt.tar.gz y.kt.gz; rm x.kt";
    succeeds(&mut shell(folder, setting));
    for command in [
        "report x.trace.tar.gz",
        "report renamed.trace.gz",
        "report plain.trace",
        "report y.trace",
        "import x.trace x.kt.tar.gz -o new",
    ] {
        let message = refusal(&mut shell(folder, &format!("hmtt {command}")));
        assert_says(&message, "is a tar archive: unpack it first, with `tar -xf`");
    }
    assert_says(&succeeds(&mut shell(folder, "hmtt info x.trace")), "Unpack x.kt.tar.gz first");
    let report = answer(folder, "tar -xf x.kt.tar.gz; hmtt report x.trace --json");
    assert_eq!(report["trust"]["attributed"], 4);
}

fn a_simulators_own_file_is_no_dram_file(folder: &Path) {
    scene::small(folder);
    let (command, mut message) = ("hmtt analyze rows capture --dram memory", String::new());
    for text in [
        "[dram_structure]\nprotocol = DDR4\nbankgroups = 4\n",
        "[timing]\ntCK = 0.63\n[system]\naddress_mapping = \"rochrababgco\"\n",
        "MemorySystem:\n  DRAM:\n    impl: DDR4\n",
        "{\"memspec\": {\"memoryType\": \"DDR4\"}}",
    ] {
        fs::write(folder.join("memory"), text).unwrap();
        message = refusal(&mut shell(folder, command));
        assert_says(&message, "a TOML file in HMTT's own form");
    }
    // What the message offers instead does work.
    fs::write(folder.join("memory"), message.split_once('\n').unwrap().1).unwrap();
    succeeds(&mut shell(folder, command));
}

fn a_meters_units_are_converted_and_its_gaps_counted(folder: &Path) {
    scene::small(folder);
    fs::write(folder.join("log"), "Time (s),Power (dBm)\n0,40\nN/A,50\n#N/A,50\n1,40\n").unwrap();
    let result = answer(folder, "hmtt analyze power capture --meter log --json");
    let milliwatts = result["timeline"][0]["meter_mw"].as_f64().unwrap();
    assert!((milliwatts - 10_000.0).abs() < 1.0, "{milliwatts}");
    assert_says(&result["notes"].to_string(), "2 of the meter's rows lack a time");
}

fn a_row_without_a_reading_does_not_shift_a_meters_log(folder: &Path) {
    scene::small(folder);
    fs::write(folder.join("log"), "Power (W),Time (s)\n,0\n7,#DIV/0!\n10,1\n20,2\n30,3\n").unwrap();
    let result =
        answer(folder, "hmtt analyze power capture --meter log --meter-offset=-1.5s --json");
    let milliwatts = result["timeline"][0]["meter_mw"].as_f64().unwrap();
    assert!((milliwatts - 10_000.0).abs() < 1.0, "{milliwatts}");
    assert_says(&result["notes"].to_string(), "2 of the meter's rows lack a time or a reading");
}

fn a_typographic_space_or_quote_is_named(folder: &Path) {
    scene::small(folder);
    for command in [
        "hmtt watch --check --rules pasted",
        "hmtt analyze rows capture --dram pasted",
        "hmtt info capture --layout pasted",
        "hmtt card status --card pasted",
    ] {
        for (line, hint) in [
            ("size =\u{a0}4096", Some("U+00A0: type an ordinary space in its place")),
            ("size = “4K”", Some("U+201C: type a straight quote in its place")),
            ("size = 4K", None),
        ] {
            fs::write(folder.join("pasted"), format!("[map] # “a”\n{line}\n")).unwrap();
            let message = refusal(&mut shell(folder, command));
            assert_eq!(message.trim_end().split("the line has ").nth(1), hint, "{message}");
        }
    }
}

fn a_card_replays_only_a_plain_trace(folder: &Path) {
    scene::small(folder);
    let setting = "hmtt export capture --format classic -o x; gzip <x.trace >packed.trace
        tar -cf archive.trace x.trace; printf PERFILE2 >perf.data";
    succeeds(&mut shell(folder, setting));
    for (name, cause) in [
        ("packed.trace", "is compressed"),
        ("archive.trace", "is a tar archive"),
        ("perf.data", "is not a classic trace"),
        ("capture", "is not a classic trace"),
    ] {
        let script = format!("timeout 20 hmtt card simulate {name} --card card.toml");
        assert_says(&refusal(&mut shell(folder, &script)), cause);
        assert!(!folder.join("card.toml").exists());
    }
}

fn numbers_in_a_layout_may_have_quotes(folder: &Path) {
    scene::small(folder);
    let script = "hmtt export capture --format classic -o x; echo 'Cycle-NS = \"1.25\"' >layout
        hmtt info x.trace --layout layout --json";
    assert_eq!(answer(folder, script)["cycle_ns"], 1.25);
}
