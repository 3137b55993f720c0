//! Follows allocation sites across an edit that moved them.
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
            let (from, to) = (old.place(), new.place());
            let file = from.rfind([':', '+']).map_or("", |end| &from[..=end]);
            let joint = format!("{function} ({from} → {})", to.strip_prefix(file).unwrap_or(to));
            old_names.insert(old.name.clone(), joint.clone());
            new_names.insert(new.name.clone(), joint);
        }
    }
    rename(before, &old_names);
    rename(after, &new_names);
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
        run.rows = rows.map(|(name, value)| (renamed(&name), value)).collect();
    }
}
