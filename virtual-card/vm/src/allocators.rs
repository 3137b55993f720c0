//! Finds the allocators' functions that a program may call, for the plugin to watch.

use std::fs;

use hmtt_protocol::PAGE_SIZE;
use hmtt_sync_user::program::SHIM;
use hmtt_vm_abi::{HeapCall, HeapFunction};
use object::{Object, ObjectSection, ObjectSymbol};

use crate::own_program;

/// Enough to tell a function from any other at the same place in a page.
const CODE_BYTES: u64 = 48;

fn call_of(name: &str) -> Option<HeapCall> {
    Some(match name {
        "malloc" | "valloc" | "pvalloc" | "mallocx" => HeapCall::Allocate,
        "calloc" => HeapCall::AllocateArray,
        "memalign" | "aligned_alloc" => HeapCall::AllocateAligned,
        "posix_memalign" => HeapCall::AllocateInto,
        "realloc" | "rallocx" => HeapCall::Resize,
        "free" | "dallocx" | "sdallocx" => HeapCall::Free,
        _ if name.starts_with("_Znwm") || name.starts_with("_Znam") => HeapCall::Allocate,
        _ if name.starts_with("_ZdlPv") || name.starts_with("_ZdaPv") => HeapCall::Free,
        _ => return None,
    })
}

/// Those of this machine's C library, which the guest's programs share, and the shim's, through which a
/// program calls any other allocator. The plugin takes only their arguments and results.
pub(crate) fn functions() -> Vec<HeapFunction> {
    let libc = own_program::files().into_iter().find(|(name, _)| name.starts_with("libc.so"));
    let libc = libc.and_then(|(_, path)| fs::read(path).ok()).unwrap_or_default();
    let files = [SHIM, &libc].into_iter().flat_map(object::File::parse);
    files.flat_map(|file| functions_of(&file)).collect()
}

fn functions_of(file: &object::File) -> Vec<HeapFunction> {
    let function = |symbol: object::Symbol| {
        let (call, offset) = (call_of(symbol.name().ok()?)?, symbol.address() % PAGE_SIZE);
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        let length = CODE_BYTES.min(PAGE_SIZE - offset);
        let code = section.data_range(symbol.address(), length).ok()??.into();
        Some(HeapFunction { offset: offset as u16, code, call })
    };
    file.dynamic_symbols().filter_map(function).collect()
}
