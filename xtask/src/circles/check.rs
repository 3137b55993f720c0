//! Finds the circles of each crate, and says which names make them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::modules::{self, Modules};
use super::resolve::Resolver;
use crate::shell::output;

/// For each file, the files that it imports, and the names that it takes from each.
type Imports<'a> = BTreeMap<&'a str, BTreeMap<&'a str, BTreeSet<&'a str>>>;

/// Checks the crates in `folders`, or all.
pub fn check(folders: &[PathBuf]) -> Result<()> {
    let list = ["ls-files", "--cached", "--others", "--exclude-standard", "--"];
    let files = output(Command::new("git").args(list).args(folders))?;
    let mut crates = BTreeMap::<&str, Vec<(&str, String)>>::new();
    for path in files.lines().filter(|path| path.ends_with(".rs") && Path::new(path).exists()) {
        if let Some((folder, file)) = path.split_once("/src/") {
            crates.entry(folder).or_default().push((file, fs::read_to_string(path)?));
        }
    }
    ensure!(!crates.is_empty(), "there is no crate in {folders:?}");
    let mut count = 0;
    for (folder, sources) in &crates {
        for circle in circles(sources)? {
            println!("In {folder}/src:\n  {}", circle.join("\n  "));
            count += 1;
        }
    }
    ensure!(count == 0, "circles of imports: {count}; give what they share a file of its own");
    Ok(())
}

/// The shortest circle through each file that lies on one, as a line for each import.
fn circles(sources: &[(&str, impl AsRef<str>)]) -> Result<Vec<Vec<String>>> {
    let has_library = sources.iter().any(|(file, _)| *file == "lib.rs");
    let mut modules = Modules::new();
    for (file, text) in sources.iter().filter(|(file, _)| *file != "main.rs" || !has_library) {
        modules::read(file, text.as_ref(), &mut modules)?;
    }
    let imports = imports(&modules);
    let (mut found, mut shown) = (Vec::new(), BTreeSet::new());
    for &file in imports.keys() {
        let Some(circle) = shortest_circle(&imports, file).filter(|_| !shown.contains(file)) else {
            continue;
        };
        let line = |pair: &[&str]| {
            let names = Vec::from_iter(imports[pair[0]][pair[1]].iter().copied());
            format!("{} uses {} of {}", pair[0], names.join(", "), pair[1])
        };
        found.push(circle.windows(2).map(line).collect());
        shown.extend(circle);
    }
    Ok(found)
}

fn imports(modules: &Modules) -> Imports<'_> {
    let (mut imports, mut resolver) = (Imports::new(), Resolver::new(modules));
    for (place, module) in modules {
        for path in &module.mentioned {
            if let Some(file) = resolver.file_of(place, path).filter(|file| *file != module.file) {
                let names = imports.entry(&module.file).or_default().entry(file).or_default();
                // The type, rather than its method.
                let name = path.iter().find(|name| name.starts_with(char::is_uppercase));
                names.extend(name.or(path.last()).map(String::as_str));
            }
        }
        for word in &module.listed {
            let child = modules.get(&[place.as_slice(), std::slice::from_ref(word)].concat());
            if let Some(child) = child.filter(|child| child.file != module.file) {
                imports
                    .entry(&module.file)
                    .or_default()
                    .entry(&child.file)
                    .or_default()
                    .insert(word);
            }
        }
    }
    imports
}

/// Begins and ends with `start`.
fn shortest_circle<'a>(imports: &Imports<'a>, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut routes, mut reached) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(route) = routes.pop_front() {
        for &next in imports.get(route.last()?).into_iter().flat_map(BTreeMap::keys) {
            let longer = [&route[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if reached.insert(next) {
                routes.push_back(longer);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::circles;

    #[test]
    fn a_circle_is_found_through_re_exports_aliases_and_macros() {
        let sources = [
            ("lib.rs", "mod a; mod deep; mod c; pub use a::A; pub use deep::{Other as B};"),
            ("a.rs", "use crate::{self, B}; pub struct A(B);"),
            ("deep/mod.rs", "mod b; pub(crate) use b::*;"),
            ("deep/b.rs", "pub struct Other; fn f() { println!(\"{}\", 0..super::super::c::g()) }"),
            ("c.rs", "use crate::a; pub fn g() { a::A::new(); }"),
        ];
        let lines = ["a.rs uses B of deep/b.rs", "deep/b.rs uses g of c.rs", "c.rs uses A of a.rs"];
        assert_eq!(circles(&sources).unwrap(), [lines]);
    }

    #[test]
    fn a_parent_that_uses_a_child_which_uses_its_type_is_a_circle() {
        let sources = [
            ("main.rs", "mod run; pub use run::run; make!(Shared); fn main() { run() }"),
            ("run.rs", "use super::Shared; pub fn run() {}"),
        ];
        let lines = ["main.rs uses run of run.rs", "run.rs uses Shared of main.rs"];
        assert_eq!(circles(&sources).unwrap(), [lines]);
    }

    #[test]
    fn a_module_that_is_listed_for_a_macro_is_imported() {
        let sources = [
            ("lib.rs", "mod one; mod two; register! { One => one, } struct Shared;"),
            ("one.rs", "use crate::Shared;"),
            ("two.rs", "use crate::Shared;"),
        ];
        let lines = ["lib.rs uses one of one.rs", "one.rs uses Shared of lib.rs"];
        assert_eq!(circles(&sources).unwrap(), [lines]);
    }

    #[test]
    fn a_name_from_a_siblings_glob_is_not_the_parents() {
        let sources = [
            ("lib.rs", "mod a; mod b; pub use a::*; pub use b::*; struct Both(A, B);"),
            ("a.rs", "use super::B; pub struct A(B);"),
            ("b.rs", "pub struct B;"),
        ];
        assert_eq!(circles(&sources).unwrap(), [[""; 0]; 0]);
    }

    #[test]
    fn a_glob_imports_only_the_names_that_are_used() {
        let library = ("lib.rs", "mod a; mod prelude { pub use crate::Top; } struct Top(a::A);");
        let unused = ("a.rs", "use crate::prelude::*; pub struct A;");
        let used = ("a.rs", "use crate::prelude::*; pub struct A(Top);");
        assert_eq!([unused, used].map(|a| circles(&[library, a]).unwrap().len()), [0, 1]);
    }

    #[test]
    fn declarations_re_exports_comments_and_tests_make_no_circle() {
        let sources = [
            ("lib.rs", "mod a; mod b; pub use a::A; pub use std::io::Error; pub struct Top;"),
            ("a.rs", "use crate::{Error, Top, b::B}; pub struct A(B, Top); pub fn field() {}"),
            (
                "b.rs",
                "/// See [`crate::A`].
                pub struct B; fn f(a: B) { a.field(\"crate::A\") }
                #[cfg(test)] mod tests { use crate::A; }",
            ),
        ];
        assert_eq!(circles(&sources).unwrap(), [[""; 0]; 0]);
    }
}
