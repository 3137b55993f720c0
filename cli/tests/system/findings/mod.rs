//! Each rule on its example, and silence where there is nothing to fix.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{Capture, Case, HMTT, Need, cases, compile, hmtt, line_of, succeeds};

const NEEDS: [Need; 2] = [Need::Guest("6.1"), Need::Seconds(40)];
const SMALL_CACHE: &str = "--machine desktop --llc 1M";

/// The example, its flags, the pattern, and texts on the line that allocates and on the line at fault.
type Example = (&'static str, &'static str, &'static str, [&'static str; 2]);

const EXAMPLES: [Example; 9] = [
    ("stride", "--machine desktop", "large_stride", ["malloc(", "row++) sum +="]),
    ("stride", "--llc 8M", "large_stride", ["malloc(", "row++) sum +="]),
    ("product", SMALL_CACHE, "large_stride", ["*right = malloc", "k++) product"]),
    ("fields", "--machine desktop", "little_use", ["orders = malloc", "orders[order].price"]),
    ("chase", "--machine desktop", "dependent_misses", ["nodes = malloc", "node != first"]),
    ("clearing", "--machine desktop", "page_clearing", ["= malloc(", "= malloc("]),
    ("walks", "--machine desktop", "tlb_walks", ["aligned_alloc", "sum += table"]),
    ("conflicts", "--machine desktop", "conflicts", ["aligned_alloc", "sum += channels"]),
    ("conflicts", "--llc 8M", "conflicts", ["aligned_alloc", "sum += channels"]),
];

pub fn cases() -> Vec<Case> {
    let case = |example: Example| Case {
        name: format!(
            "{}_is_named_until_it_is_fixed_{}",
            example.0,
            if example.1.contains("desktop") { "with_stalls" } else { "without_stalls" }
        ),
        body: Box::new(move |folder| check(folder, example)),
        needs: NEEDS.into(),
    };
    let others = cases![
        a_program_that_does_nothing_has_nothing_to_fix: [Need::Guest("6.1")],
        arrays_in_one_bank_are_named_until_they_are_padded: [Need::Guest("6.1"), Need::Seconds(30)],
        a_blind_capture_shows_a_stride: [Need::Guest("6.1"), Need::Seconds(30)],
        a_run_ends_with_findings_only_on_a_terminal: [Need::Guest("6.1"), Need::Program("script"), Need::Seconds(30)],
    ];
    EXAMPLES.into_iter().map(case).chain(others).collect()
}

fn build(folder: &Path, name: &str) -> String {
    let file = format!("examples/findings/{name}.c");
    compile::<&str>(folder, &file, &[]);
    file
}

fn assert_nothing_to_fix(found: &Value) {
    assert_eq!(found["findings"], Value::Array(Vec::new()), "{found:#}");
    assert!(found["summary"][0].as_str().unwrap().starts_with("Nothing to fix"), "{found:#}");
}

fn check(folder: &Path, (name, flags, pattern, texts): Example) {
    let (file, program) = (build(folder, name), folder.join(name));
    assert_eq!(
        succeeds(&mut Command::new(&program)),
        succeeds(Command::new(&program).arg("fixed"))
    );
    let [slow, fixed] =
        ["slow", "fixed"].map(|it| Capture::of(folder, it, &format!("{flags} -- ./{name} {it}")));
    let found = slow.ask("findings");
    let [finding] = &found["findings"].as_array().unwrap()[..] else { panic!("{found:#}") };
    assert_eq!(finding["pattern"], pattern, "{finding:#}");
    for (key, text) in ["data", "line"].into_iter().zip(texts) {
        let place = format!("({name}.c:{})", line_of(&file, text));
        assert!(finding[key].as_str().unwrap().ends_with(&place), "{place}: {finding:#}");
    }
    assert!(
        name != "fields" || finding["fields"] == serde_json::json!(["Order.price"]),
        "{finding:#}"
    );
    assert_eq!(slow.ask("findings --threads 1")["findings"][0]["data"], finding["data"]);
    assert_nothing_to_fix(&fixed.ask("findings"));

    // The fix helps, and by no more than was promised. The chase's also saves the linking of its list.
    let (measure, bound) = match finding["gain_ns"].as_f64() {
        Some(time) => (["length_ns", ""], time),
        None => (["trust", "accesses"], finding["gain_accesses"].as_f64().unwrap()),
    };
    let of = |capture: &Capture| {
        let figure = &capture.ask("info")[measure[0]];
        figure.as_f64().or(figure[measure[1]].as_f64()).unwrap()
    };
    let gain = of(&slow) - of(&fixed);
    assert!(gain > 0.0 && (name == "chase" || gain < 1.1 * bound), "{gain}: {finding:#}");
}

fn a_program_that_does_nothing_has_nothing_to_fix(folder: &Path) {
    for (name, flags) in [("timed", "--"), ("blind", "--blind --"), ("simple", "--llc 256K --")] {
        let found = Capture::of(folder, name, &format!("{flags} true")).ask("findings");
        assert_nothing_to_fix(&found);
        assert!(found["summary"].to_string().contains("the kernel's own memory"), "{found:#}");
    }
}

fn arrays_in_one_bank_are_named_until_they_are_padded(folder: &Path) {
    compile::<&str>(folder, "cli/tests/system/findings/rows.c", &[]);
    let found = Capture::of(folder, "slow", "-- ./rows").ask("findings");
    assert!(found["findings"][0]["title"].to_string().contains("DRAM rows"), "{found:#}");
    let padded = Capture::of(folder, "fixed", "-- ./rows padded");
    assert_nothing_to_fix(&padded.ask("findings"));
    assert!(!padded.text("analyze rows").contains("8 KiB"));
}

fn a_blind_capture_shows_a_stride(folder: &Path) {
    build(folder, "stride");
    let found = Capture::of(folder, "cap", "--blind --llc 8M -- ./stride").ask("findings");
    let finding = &found["findings"][0];
    assert!(finding["line"].is_null() && finding["gain_ns"].is_null(), "{found:#}");
    assert!(finding["evidence"].as_str().unwrap().contains("240 bytes apart"), "{found:#}");
}

fn a_run_ends_with_findings_only_on_a_terminal(folder: &Path) {
    const TITLE: &str = "1. total_of_orders (fields.c:";
    build(folder, "fields");
    let line = format!("{HMTT} run -o shown --llc 8M -- sh -c './fields; exit 7' >output");
    let shown = Command::new("script")
        .args(["-qec", &line, "/dev/null"])
        .current_dir(folder)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&shown.stdout);
    assert!(text.contains(TITLE) && shown.status.code() == Some(7), "{text}");
    assert_eq!(std::fs::read_to_string(folder.join("output")).unwrap(), "89100000\n");

    let messages = |words: &str| {
        let output = hmtt().args(words.split(' ')).current_dir(folder).output().unwrap();
        assert!(
            output.status.success() && !String::from_utf8_lossy(&output.stdout).contains(TITLE)
        );
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(!messages("run -o quiet --llc 8M --html page.html -- ./fields").contains(TITLE));
    assert!(folder.join("page.html").exists());
    assert!(messages("report shown").starts_with(TITLE));
    assert!(!messages("report shown --by site").contains(TITLE));
    assert!(Capture(folder.join("shown")).text("findings").starts_with(TITLE));
    let refused = hmtt()
        .args(["run", "--html=absent/page.html", "true"])
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(refused.status.code() == Some(125) && !folder.join("hmtt-1").exists());
}
