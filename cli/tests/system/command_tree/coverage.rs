//! Which commands and flags of the tree a set of calls leaves out.

use std::collections::BTreeSet;
use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command};

/// Such as `card reset` and `card reset --hard`. Hidden ones count, and a shared flag counts for
/// each of its commands. A call that the parser rejects, or answers with help, gives nothing.
pub fn never_given(calls: &[Vec<OsString>]) -> BTreeSet<String> {
    let mut tree = hmtt::command().disable_help_subcommand(true);
    // Hands global flags down to the subcommands.
    tree.build();
    let mut missing = BTreeSet::new();
    list(&tree, &[], &mut missing);
    for call in calls {
        let Ok(matches) = tree.try_get_matches_from_mut(call) else { continue };
        let (mut command, mut matches, mut path) = (&tree, &matches, Vec::new());
        while let Some((name, inner)) = matches.subcommand() {
            (command, matches) = (command.find_subcommand(name).unwrap(), inner);
            path.push(name);
            missing.remove(&path.join(" "));
            for flag in flags(command) {
                if matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine) {
                    missing.remove(&spell(&path, flag));
                }
            }
        }
    }
    missing
}

fn list(parent: &Command, path: &[&str], all: &mut BTreeSet<String>) {
    for command in parent.get_subcommands() {
        let path = [path, &[command.get_name()]].concat();
        all.insert(path.join(" "));
        all.extend(flags(command).map(|flag| spell(&path, flag)));
        list(command, &path, all);
    }
}

fn flags(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|flag| !matches!(flag.get_action(), ArgAction::Help))
}

fn spell(path: &[&str], flag: &Arg) -> String {
    let path = path.join(" ");
    match (flag.get_long(), flag.get_short()) {
        (Some(long), _) => format!("{path} --{long}"),
        (_, Some(short)) => format!("{path} -{short}"),
        _ => format!("{path} <{}>", flag.get_id()),
    }
}
