//! Names as programmers write them.

use cpp_demangle::{DemangleOptions, Symbol};

/// Templates make names of many kilobytes, which nobody reads.
const COMFORTABLE: usize = 60;
const LONGEST: usize = 400;

pub fn demangle(name: &str) -> String {
    demangle_with(name, &DemangleOptions::new())
}

/// Without parameters and the returned type.
pub fn short(name: &str) -> String {
    brief(demangle_with(name, &DemangleOptions::new().no_params().no_return_type()))
}

/// A long name loses the arguments of its templates, the innermost first.
pub fn brief(mut name: String) -> String {
    for depth in [2, 1] {
        if name.len() > COMFORTABLE {
            name = without_arguments(&name, depth).unwrap_or(name);
        }
    }
    cut(name)
}

/// `None` if the brackets do not pair up, as in `operator<`.
fn without_arguments(name: &str, from_depth: usize) -> Option<String> {
    // Rust begins a method's name with `<Type as Trait>`, which are no arguments.
    let (mut kept, mut depth, mut previous) = (String::new(), 0, ' ');
    let mut hidden_from = from_depth + usize::from(name.starts_with('<'));
    for letter in name.chars() {
        if letter == '>' && previous != '-' {
            depth = usize::checked_sub(depth, 1)?;
            hidden_from = if depth == 0 { from_depth } else { hidden_from };
        }
        kept.extend((depth < hidden_from).then_some(letter));
        if letter == '<' {
            depth += 1;
            kept.extend((depth == hidden_from).then_some('…'));
        }
        previous = letter;
    }
    (depth == 0).then_some(kept)
}

pub fn cut(mut name: String) -> String {
    if name.len() > LONGEST {
        name.replace_range(name.floor_char_boundary(LONGEST).., "…");
    }
    name
}

fn demangle_with(name: &str, options: &DemangleOptions) -> String {
    // Without the prefix, `f` would pass for the mangled name of `float`.
    if !name.starts_with("_Z") && !name.starts_with("_R") {
        return name.into();
    }
    let rust = rustc_demangle::try_demangle(name).ok().map(|name| format!("{name:#}"));
    rust.or_else(|| Symbol::new(name).ok()?.demangle_with_options(options).ok())
        .unwrap_or(name.into())
}

#[cfg(test)]
mod tests {
    use super::{brief, demangle, short};

    #[test]
    fn only_a_long_name_loses_its_arguments() {
        let long = "x".repeat(60);
        for (name, expected) in [
            ("pair<const long, Customer>".into(), "pair<const long, Customer>"),
            (format!("map<int, pair<{long}, int> >::find"), "map<int, pair<…> >::find"),
            (format!("map<{long}>::find<fn() -> u8>"), "map<…>::find<…>"),
            (format!("<Vec<{long}> as Clone>::clone<{long}>"), "<Vec<…> as Clone>::clone<…>"),
        ] {
            assert_eq!(brief(name), expected);
        }
        assert!(brief(format!("set<{long}>::operator<")).ends_with(">::operator<"));
    }

    #[test]
    fn only_mangled_names_are_demangled() {
        for plain in ["f", "g", "Ss", "i", "ZN1aE", "_Z", "_Run"] {
            assert_eq!(demangle(plain), plain);
        }
        assert_eq!(demangle("_ZN4pool4takeEm"), "pool::take(unsigned long)");
        assert_eq!(short("_ZN4pool4takeEm"), "pool::take");
        assert_eq!(demangle("_ZN3app4grid17h0123456789abcdefE"), "app::grid");
    }
}
