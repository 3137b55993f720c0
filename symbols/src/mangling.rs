//! Names as programmers write them.

use cpp_demangle::{DemangleOptions, Symbol};

/// Templates make names of many kilobytes, which nobody reads.
const LONGEST: usize = 400;

pub fn demangle(name: &str) -> String {
    demangle_with(name, &DemangleOptions::new())
}

/// Without parameters and the returned type, and cut if it is still very long.
pub fn short(name: &str) -> String {
    cut(demangle_with(name, &DemangleOptions::new().no_params().no_return_type()))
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
    use super::{demangle, short};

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
