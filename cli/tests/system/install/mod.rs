//! What is installed beside the command: man pages, completions, the manual and a guest's kernel.

mod distributions;
mod system;
mod tutorial;

use std::fs;
use std::path::Path;
use std::process::Command;

use self::tutorial::the_tutorial_finds_and_fixes_the_slow_loop;
use crate::support::{Case, Need, cases, hmtt, succeeds};

pub fn cases() -> Vec<Case> {
    let mut cases = cases![
        each_command_has_a_man_page,
        bash_completes_commands_and_flags,
        the_tutorial_finds_and_fixes_the_slow_loop: [Need::Guest("6.1"), Need::Seconds(140)],
    ];
    cases.extend(distributions::cases());
    cases
}

fn each_command_has_a_man_page(folder: &Path) {
    succeeds(hmtt().arg("man").arg(folder.join("man1")));
    let page = |name: &str| fs::read_to_string(folder.join(format!("man1/hmtt-{name}.1")));
    for name in ["run", "record", "report", "card-configure", "doctor"] {
        assert!(page(name).unwrap().contains(&format!("hmtt\\-{} \\- ", name.replace('-', "\\-"))));
    }
    assert!(page("run").unwrap().contains("\\-\\-truth"));
    assert!(page("guest").is_err());
}

fn bash_completes_commands_and_flags(folder: &Path) {
    fs::write(folder.join("script"), succeeds(hmtt().args(["completions", "bash"]))).unwrap();
    let complete = |words: &[&str]| {
        let script = r#". ./script; COMP_WORDS=(hmtt "$@"); COMP_CWORD=$#
            _hmtt hmtt "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        succeeds(Command::new("bash").args(["-c", script, "bash"]).args(words).current_dir(folder))
    };
    assert_eq!(complete(&["doc"]), "doctor\n");
    assert_eq!(complete(&["run", "--tru"]), "--truth\n");
    assert_eq!(complete(&["gue"]), "\n");
}
