//! Users' text stays text, in JSON and on a terminal.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use hmtt_annotate::synthetic::Synthetic;
use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::ProgramEvent;
use serde_json::Value;

use super::{assert_says, shell};
use crate::support::{Case, cases, succeeds};

const NAME: &str = "é\x1b\x7f\u{9b}\u{61c}\u{200f}\u{2028}\u{202e}\u{2066}界";
const ESCAPED: &str = concat!("é\\u001b\\u007f\\u009b\\u061c", "\\u200f\\u2028\\u202e\\u2066界");

pub fn cases() -> Vec<Case> {
    cases![
        all_json_escapes_controls_and_keeps_the_name,
        csv_on_a_terminal_spells_controls_out,
        a_table_of_top_0_has_every_row
    ]
}

/// Saves `capture`, in which a process with an awkward name reads another's key.
pub fn spied_on(folder: &Path) {
    let mut machine = Synthetic::default();
    let (vault, name) = (machine.process(10, "vault"), machine.name("key"));
    machine.map(vault, 0x1_0000, 0x10_0000, 0x1000);
    machine.program(vault, ProgramEvent::Sensitive { vaddr: VirtAddr(0x1_0000), size: 64, name });
    let spy = machine.process(20, NAME);
    machine.map(spy, 0x9000, 0x10_0000, 0x2000);
    machine.read(0x10_0000);
    machine.read(0x10_1000);
    machine.clock();
    machine.save(&folder.join("capture")).unwrap();
}

fn has_name(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(NAME),
        Value::Array(items) => items.iter().any(has_name),
        Value::Object(fields) => fields.values().any(has_name),
        _ => false,
    }
}

fn all_json_escapes_controls_and_keeps_the_name(folder: &Path) {
    spied_on(folder);
    for command in [
        "events capture",
        "report capture --json",
        "who capture 0x101000 --json",
        "analyze rows capture --json",
        "compare capture --with capture --json",
        "watch capture --json",
        "watch capture --log log >/dev/null; cat log",
        "watch capture --exec 'cat >given' >/dev/null; cat given",
    ] {
        let text = succeeds(&mut shell(folder, &format!("hmtt {command}")));
        assert_says(&text, ESCAPED);
        let is_raw = |c: char| NAME.contains(c) && !c.is_alphabetic();
        assert!(!text.contains(is_raw), "{command}: {text:?}");
        let mut values = serde_json::Deserializer::from_str(&text).into_iter::<Value>();
        assert!(values.any(|value| has_name(&value.unwrap())), "{command}: {text}");
    }
}

fn csv_on_a_terminal_spells_controls_out(folder: &Path) {
    spied_on(folder);
    let script = "hmtt export capture --format csv --columns process";
    assert_says(&succeeds(&mut shell(folder, script)), NAME);
    let terminal = nix::pty::openpty(None, None).unwrap();
    assert!(shell(folder, script).stdout(terminal.slave).status().unwrap().success());
    let (mut screen, mut shown) = (File::from(terminal.master), Vec::new());
    while !shown.ends_with("界".as_bytes()) {
        let mut byte = [0];
        screen.read_exact(&mut byte).unwrap();
        shown.extend(byte);
    }
    assert_says(&String::from_utf8(shown).unwrap(), "é\\u{1b}\\u{7f}\\u{9b}\\u{61c}");
}

fn a_table_of_top_0_has_every_row(folder: &Path) {
    crate::exports::scene::busy(folder, 60);
    let table =
        |top| succeeds(&mut shell(folder, &format!("hmtt report capture --by object {top}")));
    assert_says(&table(""), "more; --top lists them");
    assert!(table("--top 0").lines().count() > table("").lines().count());
    assert_eq!(table("--top 0"), table("--top 9999"));
}
