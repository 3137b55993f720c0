//! `--by field`: right or unnamed, and mostly right.

use std::path::Path;

use serde_json::Value;

use super::{GUEST, ask, build, name, place, reads, rows, trace};
use crate::support::{Case, Need, cases, fails};

pub fn cases() -> Vec<Case> {
    cases![
        fields_of_c_are_those_that_offsetof_gives: [GUEST, Need::Seconds(30)],
        fields_of_containers_and_of_rust_are_named: [GUEST, Need::Program("rustc"), Need::Seconds(40)],
        without_details_a_row_has_the_members_that_share_a_line: [GUEST],
    ]
}

const OF_C: [(&str, &str); 10] = [
    ("read_global", "body.position.y"),
    ("read_typedef", "entry.flags"),
    ("read_list", "node.next"),
    ("read_pooled", "node.next"),
    ("read_wrapped", "cell.wanted"),
    ("read_memaligned", "cell.wanted"),
    ("read_mapped", "cell.wanted"),
    ("read_member", "slot.hits"),
    ("read_flexible", "packet.payload"),
    ("read_union", "tagged.{as.whole, as.real}"),
];

fn of<'a>(all: &'a [Value], program: &str, function: &str) -> Vec<&'a Value> {
    let is_own =
        |row: &&Value| name(row, "process") == program && name(row, "symbol").contains(function);
    let own = Vec::from_iter(all.iter().filter(is_own));
    assert!(reads(own.clone()) > 30_000, "{program} {function}: {own:?}");
    own
}

fn is_member(row: &Value) -> bool {
    !name(row, "field").starts_with(name(row, "site"))
}

/// The function's other reads are of pointers and of its stack, and a few of a container's own members.
fn assert_reads(all: &[Value], program: &str, (function, field): (&str, &str), least: u64) {
    let own = of(all, program, function);
    let (right, wrong): (Vec<&Value>, _) =
        own.into_iter().filter(|row| is_member(row)).partition(|row| name(row, "field") == field);
    assert!(reads(right) >= least * 9 / 10, "{program} {function}");
    let is_of_a_container = |row: &&Value| {
        ["._M_", ".slots", ".count", ".length"].iter().any(|it| name(row, "field").contains(it))
    };
    assert!(
        wrong.iter().all(is_of_a_container) && reads(wrong.clone()) < 100,
        "{program} {function}: {wrong:?}"
    );
}

fn fields_of_c_are_those_that_offsetof_gives(folder: &Path) {
    for flags in ["-O2 -g -o fast", "-O0 -g -o slow", "-O2 -o bare", "-O2 -g -static -o still"] {
        build(folder, "fields.c", &format!("cc {flags}"));
    }
    trace(folder, &[], "./fast && ./slow && ./bare && ./still");
    let all = rows(folder, "process,symbol,site,field");
    for program in ["fast", "slow"] {
        OF_C.into_iter().for_each(|expected| assert_reads(&all, program, expected, 32_000));
        assert!(!of(&all, program, "read_payload").into_iter().any(is_member), "{program}");
        assert_eq!(name(of(&all, program, "read_plain")[0], "field"), "plain +0");
    }
    let is_of_a_file = |row: &&Value| name(row, "site").ends_with("/fast");
    let of_code = Vec::from_iter(all.iter().filter(is_of_a_file));
    assert!(!of_code.is_empty() && !of_code.iter().any(|row| is_member(row)), "{of_code:?}");
    // The shim sees no object of a static program, so only the instructions tell.
    for function in ["read_global", "read_list", "read_wrapped"] {
        assert_reads(
            &all,
            "still",
            *OF_C.iter().find(|(own, _)| *own == function).unwrap(),
            32_000,
        );
    }
    for (function, offset) in
        [("read_global", 16), ("read_typedef", 4), ("read_list", 72), ("read_mapped", 8)]
    {
        let row = of(&all, "bare", function)[0];
        assert_eq!(name(row, "field"), format!("{} +{offset}", name(row, "site")));
    }
    assert_eq!(name(of(&all, "bare", "read_global")[0], "site"), "bodies");
}

fn fields_of_containers_and_of_rust_are_named(folder: &Path) {
    build(folder, "containers.cpp", "c++ -O2 -g -o containers");
    build(folder, "vectors.rs", "rustc -O -g -o vectors");
    trace(folder, &[], "./containers && ./vectors");
    let all = rows(folder, "process,symbol,site,field,line");
    let of_customers = ["read_map", "read_hashed", "read_list", "read_shared", "read_made_unique"];
    let others = [
        ("read_deque", "Order.quantity"),
        ("read_derived", "Derived.own"),
        ("read_counted", "Counted.second"),
    ];
    for expected in others.into_iter().chain(of_customers.map(|it| (it, "Customer.total"))) {
        assert_reads(&all, "containers", expected, 48_000);
    }
    for expected in [
        ("read_pushed", "Sample.value"),
        ("read_twin", "Reading.level"),
        ("read_collected", "Sample.time"),
        ("read_boxed", "Reading.level"),
    ] {
        assert_reads(&all, "vectors", expected, 48_000);
    }

    let scan = of(&all, "containers", "read_vector")[0];
    let at = |text| place("containers.cpp", text);
    assert_eq!(name(scan, "site"), format!("main ({})", at("the site of read_vector")));
    assert_eq!(name(scan, "line"), format!("read_vector ({})", at("the line of read_vector")));
    assert_eq!(name(scan, "field"), "Order.price");
    assert_eq!(scan["used"], 0.125);
    assert!((2.99..=3.0).contains(&scan["fetches_per_line"].as_f64().unwrap()), "{scan}");
}

fn without_details_a_row_has_the_members_that_share_a_line(folder: &Path) {
    build(folder, "fields.c", "cc -O2 -g -o fast");
    trace(folder, &["--blind"], "./fast");
    let all = rows(folder, "site,field");
    let of_site = |site: &str| Vec::from_iter(all.iter().filter(|row| name(row, "site") == site));
    let entries = of_site(&format!("main ({})", place("fields.c", "entries = calloc")));
    assert_eq!(name(entries[0], "field"), "entry.{key, flags, value, pad}");
    assert!(reads([entries[0]]) >= 32_000 && entries[0]["used"].is_null(), "{entries:?}");
    assert!(entries[0]["fetches_per_line"].as_f64().unwrap() > 1.9, "{entries:?}");
    assert!(name(of_site("bodies")[0], "field").starts_with("body.{id, position.x, position.y"));

    assert!(
        !folder.join("cap/details-000000.seg").exists()
            && !folder.join("cap/uses-000000.seg").exists()
    );
    for question in [
        "report cap --by site,line",
        "analyze cache cap --by symbol",
        "source cap",
        "export cap --format callgrind",
    ] {
        assert!(fails(&mut ask(folder, question)).contains("--blind"), "{question}");
    }
}
