//! Finds the allocator's functions in an executable or library, and where to probe each.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use hmtt_hook_abi::activity::{HeapCall, heap_role as role};

use super::instructions::{PROLOGUE, cheapest_stop, exits};
use crate::names::{Contents, Elf, demangle, is_called};

/// Marks of jemalloc, tcmalloc and mimalloc, with the prefix that each of their functions may have.
const FAMILIES: [(&str, &str); 5] = [
    ("mallocx", ""),
    ("je_mallocx", "je_"),
    ("_rjem_mallocx", "_rjem_"),
    ("tc_malloc", "tc_"),
    ("mi_malloc", "mi_"),
];

/// The others of libstdc++ jump to one of these, and its `operator delete` to `free`.
const STANDARD_NEW: [&str; 4] =
    ["_Znwm", "_ZnwmRKSt9nothrow_t", "_ZnamRKSt9nothrow_t", "_ZnwmSt11align_val_t"];

/// Why the probes miss objects, and what to do.
type BlindSpot = (&'static str, &'static str);

const GO: BlindSpot = (
    "Go has an allocator of its own, which is not probed",
    "use `report --by mapping` or `--by thread`, which need no objects",
);
const STRIPPED: BlindSpot = ("it is static and has no symbols", "use a build that is not stripped");
const NARROW: BlindSpot = ("it is a 32-bit program", "use a 64-bit build");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub call: HeapCall,
    pub file_offset: u64,
}

#[derive(Debug, Default)]
pub struct Allocator {
    /// Those that end objects and calls come first: probed in this order, nothing misses its end.
    pub points: Vec<Point>,
    pub blind_spot: Option<BlindSpot>,
}

impl Point {
    pub fn needs_return_probe(self) -> bool {
        !matches!(self.call.role, role::FREE | role::WRAP | role::NEW | role::EXIT)
    }
}

const fn call(role: u8, object: u8, size: u8, count: u8) -> HeapCall {
    HeapCall { role, object, size, count }
}

const WRAPPER: HeapCall = call(role::WRAP, 0, 0, 0);

/// What any C library has. Its `reallocarray` jumps to `realloc`.
fn standard(name: &str) -> Option<HeapCall> {
    Some(match name {
        "free" | "free_sized" | "free_aligned_sized" => call(role::FREE, 1, 0, 0),
        "malloc" | "valloc" => call(role::ALLOCATE, 0, 1, 0),
        "pvalloc" => call(role::ALLOCATE_PAGES, 0, 1, 0),
        "calloc" => call(role::ALLOCATE, 0, 1, 2),
        "realloc" => call(role::ALLOCATE, 1, 2, 0),
        "memalign" | "aligned_alloc" => call(role::ALLOCATE, 0, 2, 0),
        "posix_memalign" => call(role::STORE, 0, 3, 0),
        _ => return None,
    })
}

/// What the three families have besides, by the name without its prefix.
fn extended(name: &str) -> Option<HeapCall> {
    // mimalloc has most functions again for a heap that comes first, and with more arguments after.
    if let Some(name) =
        name.strip_prefix("heap_").filter(|it| it.contains("alloc") || it.contains("dup"))
    {
        let HeapCall { role, object, size, count } = extended(name)?;
        let next = |position: u8| position + u8::from(position != 0);
        return Some(call(role, next(object), next(size), next(count)));
    }
    let stem = ["_small", "_aligned", "_aligned_at", "_nothrow", "_aligned_nothrow"]
        .iter()
        .filter_map(|suffix| name.strip_suffix(suffix))
        .min_by_key(|stem| stem.len());
    Some(match stem.unwrap_or(name) {
        "dallocx" | "sdallocx" | "cfree" | "vfree" | "free_size" => call(role::FREE, 1, 0, 0),
        "delete" | "deletearray" | "delete_sized" | "deletearray_sized" => {
            call(role::FREE, 1, 0, 0)
        }
        "mallocx" | "zalloc" | "malloc_skip_new_handler" => call(role::ALLOCATE, 0, 1, 0),
        "mallocn" => call(role::ALLOCATE, 0, 1, 2),
        "rallocx" | "reallocf" | "rezalloc" | "expand" => call(role::ALLOCATE, 1, 2, 0),
        "reallocarray" | "reallocn" | "recalloc" => call(role::ALLOCATE, 1, 2, 3),
        "xallocx" => call(role::STRETCH, 1, 2, 0),
        "new" | "newarray" | "alloc_new" => call(role::NEW, 0, 1, 0),
        "new_n" | "alloc_new_n" => call(role::NEW, 0, 1, 2),
        "strdup" | "strndup" => call(role::DUPLICATE, 0, 0, 0),
        stem => return standard(stem),
    })
}

/// `prefixes` are those of the families that the file holds.
fn classify(name: &str, prefixes: &[&str]) -> Option<HeapCall> {
    if prefixes.is_empty() {
        return standard(name).or(STANDARD_NEW.contains(&name).then_some(WRAPPER));
    }
    // Their operators do not go through `malloc` and `free`. Those with a place allocate nothing.
    let is_operator = |kinds: [&str; 2]| {
        let rest = kinds.iter().find_map(|kind| name.strip_prefix(kind));
        let is_standard = |rest: &str| {
            let rest = rest.strip_prefix("St11align_val_t").unwrap_or(rest);
            rest.is_empty() || rest == "RKSt9nothrow_t"
        };
        rest.is_some_and(is_standard)
    };
    if is_operator(["_Znwm", "_Znam"]) {
        Some(call(role::NEW, 0, 1, 0))
    } else if is_operator(["_ZdlPv", "_ZdaPv"]) || is_operator(["_ZdlPvm", "_ZdaPvm"]) {
        Some(call(role::FREE, 1, 0, 0))
    } else if let Some(name) =
        prefixes.iter().find_map(|it| name.strip_prefix(it).filter(|_| !it.is_empty()))
    {
        extended(name)
    } else {
        // A program that holds the allocator may have a `zalloc` or an `expand` of its own.
        let is_known = name.ends_with("allocx")
            || ["cfree", "reallocarray", "reallocf", "strdup", "strndup"].contains(&name);
        standard(name).or_else(|| extended(name).filter(|_| is_known))
    }
}

/// `wrappers` are further functions that lend their call sites.
pub fn find(file: Contents, wrappers: &[String]) -> Allocator {
    let is_narrow = file.read(0, 5) == b"\x7fELF\x01";
    let Some(elf) = Elf::parse(file) else {
        return Allocator { points: Vec::new(), blind_spot: is_narrow.then_some(NARROW) };
    };
    let functions = elf.functions();
    let has = |mark: &str| functions.iter().any(|function| *function.name == *mark);
    let prefixes: Vec<&str> =
        FAMILIES.iter().filter(|(mark, _)| has(mark)).map(|it| it.1).collect();
    let is_go = elf.has(".go.buildinfo") || elf.has(".note.go.buildid");
    let is_wrapper =
        |name: &str| wrappers.iter().any(|wrapper| is_called(&demangle(name), wrapper));

    let starts: BTreeSet<u64> = functions.iter().map(|function| function.addresses.start).collect();
    let imports = LazyCell::new(|| elf.own_imports());
    let mut points = Vec::new();
    for function in &functions {
        let (name, address) = (&*function.name, function.addresses.start);
        let wrapper = || (!is_go && !name.contains(".cold") && is_wrapper(name)).then_some(WRAPPER);
        let (Some(call), Some(start)) =
            (classify(name, &prefixes).or_else(wrapper), elf.segments.file_offset(address))
        else {
            continue;
        };
        let prologue = elf.contents.read(start, PROLOGUE.min(function.addresses.end - address));
        points.push(Point { call, file_offset: start + cheapest_stop(&prologue) as u64 });
        if call.role == role::NEW {
            let call = HeapCall { role: role::EXIT, ..WRAPPER };
            let exits = exits(&elf, address, &imports, |address| starts.contains(&address));
            points.extend(exits.into_iter().map(|file_offset| Point { call, file_offset }));
        }
    }
    // Of a function's several names, one that is merely a wrapper's counts least.
    points.sort_by_key(|point| (point.file_offset, point.call == WRAPPER, point.call.role));
    points.dedup_by_key(|point| point.file_offset);
    points.sort_by_key(|point| {
        (!matches!(point.call.role, role::FREE | role::EXIT), point.call.object == 0)
    });

    let is_stripped = elf.is_static_program && !elf.has(".symtab") && points.is_empty();
    Allocator { points, blind_spot: is_go.then_some(GO).or(is_stripped.then_some(STRIPPED)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_own_functions_are_not_taken_for_its_allocators() {
        for name in
            ["zalloc", "expand", "new", "delete", "nallocx", "sallocx", "_ZnwmPv", "_ZdlPvS_"]
        {
            assert_eq!(classify(name, &["", "mi_"]), None, "{name}");
        }
        for name in ["mi_heap_new", "mi_heap_delete", "mi_malloc_size", "mi_new_realloc"] {
            assert_eq!(classify(name, &["mi_"]), None, "{name}");
        }
        assert_eq!(classify("mi_delete", &[]), None);
    }

    #[test]
    fn a_damaged_file_gives_no_panic() {
        let mut start = std::fs::read("/proc/self/exe").unwrap();
        start.truncate(4096);
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let mut bytes = start.clone();
            bytes[random.usize(16..64)] = random.u8(..);
            assert_eq!(find(Contents::Copy(bytes.into()), &[]).points, []);
        }
    }
}
