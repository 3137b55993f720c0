use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Stdio;

use super::{GUEST, PIPELINE, assert_meets_the_bar, info};
use crate::support::{Case, cases, hmtt, succeeds, wait_until};

pub fn cases() -> Vec<Case> {
    cases![the_bar_holds_through_the_real_cards_ring_and_the_network: [GUEST]]
}

fn the_bar_holds_through_the_real_cards_ring_and_the_network(folder: &Path) {
    let in_folder = |arguments: &[&str]| {
        let mut command = hmtt();
        command.current_dir(folder).args(arguments).stdin(Stdio::null());
        command
    };
    succeeds(&mut in_folder(&["keys", "-o", "keys"]));
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut machine =
        in_folder(&["run", "--ring", "card.toml", "--to", &address, "--keys", "keys"]);
    machine.args(["--truth", "--llc", "256K", "--", "sh", "-c", PIPELINE, "3"]);
    let mut machine = machine.stdout(Stdio::null()).spawn().unwrap();
    wait_until("the simulated card", || folder.join("card.toml").exists());

    let mut receiver =
        in_folder(&["receive", "--card", "card.toml", "--keys", "keys", "-o", "cap"]);
    succeeds(receiver.args(["--listen", &address]));
    assert!(machine.wait().unwrap().success());
    fs::rename(folder.join("truth.zst"), folder.join("cap/truth.zst")).unwrap();
    let info = info(&folder.join("cap"));
    assert_meets_the_bar(&info["accuracy"]);
    assert_eq!(
        (&info["trust"]["lost_records"], &info["trust"]["finished"]),
        (&0.into(), &true.into())
    );
}
