//! Follows sites and lines across an edit that moved them.
//!
//! A function that has as many sites after as before has the same ones, in the same order. The
//! row's name shows both places, so the reader can tell if an edit also swapped them.

use std::collections::{BTreeMap, BTreeSet};

use hmtt_annotate::Label;

use super::run::{Run, Site};

/// Gives the rows of a site that moved one name in both sets: `main (walk.c:31 → 34)`.
pub fn follow(before: &mut [Run], after: &mut [Run]) {
    let (earlier, later) = (by_function(before), by_function(after));
    let (mut old_names, mut new_names) = (BTreeMap::new(), BTreeMap::new());
    for (function, earlier) in &earlier {
        let Some(later) = later.get(function).filter(|later| later.len() == earlier.len()) else {
            continue;
        };
        for (old, new) in earlier.iter().zip(later).filter(|(old, new)| old.name != new.name) {
            let joint = joint_name(old, new);
            old_names.insert(old.name.clone(), joint.clone());
            new_names.insert(new.name.clone(), joint);
        }
    }
    rename(before, &old_names);
    rename(after, &new_names);
}

/// The same from the rows' names. Only busy rows are paired, as others come and go. Where they do not
/// pair up, all of the function's become one.
pub fn follow_by_names(before: &mut [Run], after: &mut [Run]) {
    let (earlier, later) = (by_function_and_file(before), by_function_and_file(after));
    let (mut old_names, mut new_names) = (BTreeMap::new(), BTreeMap::new());
    for (name, earlier) in &earlier {
        let Some(later) = later.get(name) else { continue };
        let [old, new] = [earlier, later]
            .map(|sites| Vec::from_iter(sites.iter().filter(|it| *it.1).map(|it| it.0)));
        let has_only_crossed_the_threshold = old.len() != new.len()
            && old.iter().all(|site| later.contains_key(site))
            && new.iter().all(|site| earlier.contains_key(site));
        if has_only_crossed_the_threshold || earlier.keys().eq(later.keys()) {
            continue;
        }
        if old.len() == new.len() {
            for (old, new) in old.into_iter().zip(new).filter(|(old, new)| old != new) {
                old_names.insert(old.name.clone(), joint_name(old, new));
                new_names.insert(new.name.clone(), joint_name(old, new));
            }
        } else {
            old_names.extend(earlier.keys().map(|site| (site.name.clone(), name.clone())));
            new_names.extend(later.keys().map(|site| (site.name.clone(), name.clone())));
        }
    }
    rename(before, &old_names);
    rename(after, &new_names);
}

fn joint_name(old: &Site, new: &Site) -> String {
    let to = new.place().strip_prefix(old.file()).unwrap_or(new.place());
    format!("{} ({} → {to})", old.function, old.place())
}

/// Each site, and whether it has a hundredth of some run.
fn by_function_and_file(runs: &[Run]) -> BTreeMap<String, BTreeMap<Site, bool>> {
    let mut functions: BTreeMap<_, BTreeMap<_, bool>> = BTreeMap::new();
    for run in runs {
        for (name, value) in &run.rows {
            for site in name.split(Label::JOINT).filter_map(Site::named) {
                let function =
                    format!("{} ({})", site.function, site.file().trim_end_matches([':', '+']));
                *functions.entry(function).or_default().entry(site).or_default() |=
                    100.0 * value >= run.total;
            }
        }
    }
    functions
}

fn by_function(runs: &[Run]) -> BTreeMap<String, BTreeSet<Site>> {
    let mut functions: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for site in runs.iter().flat_map(|run| &run.sites) {
        functions.entry(site.function.clone()).or_default().insert(site.clone());
    }
    functions
}

fn rename(runs: &mut [Run], names: &BTreeMap<String, String>) {
    for run in runs {
        let rows = std::mem::take(&mut run.rows).into_iter();
        // A site may be one of several keys.
        let renamed = |name: &str| {
            let parts =
                name.split(Label::JOINT).map(|part| names.get(part).map_or(part, String::as_str));
            Label::join(parts.map(String::from))
        };
        // Several rows may get one name.
        run.rows = Run::from_iter(rows.map(|(name, value)| (renamed(&name), value))).rows;
    }
}
