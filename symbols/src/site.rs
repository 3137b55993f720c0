//! Picks a stack's site: the first caller outside the allocator, the lock and their wrappers.

use hmtt_protocol::event::StackFrame;

/// Libraries whose callers say more than they do, as with `strdup` or `std::string`.
const RUNTIMES: &[&str] = &[
    "libc.so",
    "libstdc++.so",
    "libc++.so",
    "libc++abi.so",
    "libjemalloc",
    "libtcmalloc",
    "libmimalloc",
    "libhmtt_",
];

/// The standard libraries of C++ and Rust, which are compiled into programs, and our own.
const NAMESPACES: &[&str] = &[
    "std::",
    "__gnu_cxx::",
    "alloc::",
    "core::",
    "hashbrown::",
    "__rustc::",
    "hmtt_api::",
    "hmtt_runtime::",
];

const PREFIXES: &[&str] = &[
    "operator new",
    "__rust_",
    "__rdl_",
    "__rg_",
    "__gthread_",
    "hmtt_pool_",
    "PyMem_",
    "_PyMem_",
    "g_malloc",
    "g_realloc",
    "zmalloc_",
    "zcalloc_",
    "zrealloc_",
    "ztrymalloc_",
    "ztrycalloc_",
    "ztryrealloc_",
];

/// How wrappers are named, as `xmalloc`, `sqlite3Malloc` and `os::malloc` are; in any letter case.
const SUFFIXES: &[&str] = &[
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "memalign",
    "aligned_alloc",
    "strdup",
    "strndup",
];

/// Where the headers and sources of others' code lie, which the compiler inlines into a program.
const LIBRARY_FOLDERS: &[&str] = &[
    "/usr/include/",
    "/usr/local/include/",
    "/usr/lib/gcc/",
    "/usr/lib/llvm",
    "/usr/lib/go",
    "/usr/share/go",
    "/usr/local/go/",
    "/.cargo/registry/",
];

/// Whether the file is one of those that any program has.
pub(crate) fn is_runtime(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    RUNTIMES.iter().chain(&["ld-linux", "libm.so", "libgcc_s.so"]).any(|it| name.starts_with(it))
}

/// Whether the caller of an inlined function says more than the function's own line.
pub(crate) fn is_library(source: &str) -> bool {
    is_standard(source) || LIBRARY_FOLDERS.iter().any(|folder| source.contains(folder))
}

fn is_standard(file: &str) -> bool {
    file.contains("/include/c++/")
        || file.starts_with("/rustc/")
        || file.contains("/rustlib/src/rust/library/")
        || file.starts_with("/rust/deps/")
}

/// `allocators` are further functions to pass over, with all that they call.
pub fn site(frames: &[StackFrame], allocators: &[String]) -> u16 {
    let is_named = |frame: &StackFrame| allocators.iter().any(|name| is_frame_of(frame, name));
    let inside = frames.iter().rposition(is_named).map_or(0, |outermost| outermost + 1);
    // A frame of Python or Java says more than any native one.
    let own = (inside..frames.len()).filter_map(|at| Some((frames[at].authorship()?, at))).min();
    let native = || (inside..frames.len()).find(|index| !is_wrapper(&frames[*index]));
    let caller = own.map(|(_, index)| index).or_else(native);
    caller.unwrap_or(frames.len().saturating_sub(1)) as u16
}

/// As [`is_called`]. A function of Python or Java may be named without its class.
pub fn is_frame_of(frame: &StackFrame, name: &str) -> bool {
    frame.function.as_deref().is_some_and(|function| match frame.authorship() {
        Some(_) => {
            function.strip_suffix(name.trim()).is_some_and(|it| it.is_empty() || it.ends_with('.'))
        }
        None => is_called(function, name),
    })
}

/// Whether a user who types `name` means this function. They may leave out its namespaces,
/// template arguments and parameters.
pub fn is_called(function: &str, name: &str) -> bool {
    let (path, name) = (bare_path(function), name.trim());
    let outer = path.strip_suffix(name.strip_suffix("()").unwrap_or(name));
    function == name || outer.is_some_and(|it| it.is_empty() || it.ends_with([':', ' ']))
}

/// `void* pool::Of<int>::take<4>(long) [clone .cold]` becomes `void* pool::Of::take`.
fn bare_path(function: &str) -> String {
    let mut depth = 0_usize;
    let function = function.replace("(anonymous namespace)", "");
    let outside = function.chars().filter(|letter| {
        depth += usize::from(*letter == '<');
        let is_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(*letter == '>'));
        is_outside
    });
    outside.take_while(|letter| !"(.[".contains(*letter)).collect()
}

fn is_wrapper(frame: &StackFrame) -> bool {
    let library = frame.module.rsplit('/').next().unwrap_or_default();
    RUNTIMES.iter().any(|runtime| library.starts_with(runtime))
        // Inlined functions may have only their short names, but their source gives them away.
        || frame.source.as_ref().is_some_and(|(file, _)| is_standard(file))
        || frame.function.as_deref().is_some_and(is_wrapper_name)
}

fn is_wrapper_name(function: &str) -> bool {
    // Rust writes a trait's method as `<Type as Trait>::method`, and C++ may put a type first.
    let path = function.trim_start_matches('<').split(['(', '<']).next().unwrap_or_default();
    let name =
        if function.starts_with('<') { path.split(' ').next() } else { path.rsplit(' ').next() };
    let name = name.unwrap_or_default();
    // The compiler's clones are named like `xmalloc.part.0`.
    let plain = name.split('.').next().unwrap_or_default().to_ascii_lowercase();
    NAMESPACES.iter().any(|namespace| name.starts_with(namespace))
        || PREFIXES.iter().any(|prefix| function.starts_with(prefix))
        || SUFFIXES.iter().any(|suffix| plain.ends_with(suffix))
        || [" as core::alloc::", " as alloc::vec::"].iter().any(|it| function.contains(it))
}

#[cfg(test)]
mod tests {
    use super::{is_called, is_wrapper_name};

    #[test]
    fn a_function_is_known_by_any_end_of_its_path() {
        let method = "void* pool::Of<std::pair<int, int> >::take<4>(long) [clone .cold]";
        for name in ["take", "Of::take", "pool::Of::take", " take() ", method] {
            assert!(is_called(method, name), "{name}");
        }
        for name in ["ake", "pool", "Of", "long", "Take", ""] {
            assert!(!is_called(method, name), "{name}");
        }
        assert!(is_called("grab.part.0", "grab") && !is_called("grab_all", "grab"));
        assert!(is_called("(anonymous namespace)::grab(int)", "grab"));
        assert!(is_called("<app::Arena as app::Pool>::grab", "grab"));
    }

    #[test]
    fn wrappers_are_told_from_their_callers_by_name() {
        for wrapper in [
            "operator new[](unsigned long)",
            "xmalloc.part.0",
            "sqlite3Malloc",
            "zmalloc_usable",
            "ztryrealloc_usable_internal",
            "os::malloc(unsigned long, MEMFLAGS)",
            "void std::vector<int, std::allocator<int> >::_M_realloc_insert<int>(int&&)",
            "<alloc::vec::Vec<T> as core::clone::Clone>::clone",
            "<app::Counting as core::alloc::global::GlobalAlloc>::alloc",
            "<T as alloc::vec::spec_from_elem::SpecFromElem>::from_elem",
        ] {
            assert!(is_wrapper_name(wrapper), "{wrapper}");
        }
        for caller in [
            "main",
            "test_malloc_speed",
            "load(std::vector<int, std::allocator<int> > const&)",
            "<app::Grid as core::clone::Clone>::clone",
            "app::alloc::grid",
        ] {
            assert!(!is_wrapper_name(caller), "{caller}");
        }
    }
}
