//! Follows the other entry points of an allocator that is loaded with the program.
//!
//! The shim cannot simply export `mallocx`, since programs look for such names to learn which
//! allocator they have. So it points the allocator's own symbols at its hooks, and with them the
//! references that the loader has resolved already.

mod calls;
mod table;

use core::slice;
use core::sync::atomic::Ordering;

use hmtt_protocol::PAGE_SIZE;
use hmtt_ring_abi::{ALLOCATOR_TELLTALES, Sign};
use hmtt_runtime::{Object, system};
use libc::Elf64_Rela;

use crate::libraries::{self, Library};
use crate::signs;
use calls::{REAL, stub};
use table::FUNCTIONS;

/// From `elf.h`: the tags of each table of relocations and of its size.
const RELOCATIONS: [[usize; 2]; 2] = [[7, 8], [23, 2]];
/// `R_X86_64_64`, `GLOB_DAT` and `JUMP_SLOT`.
const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, 7];

/// To be called while the process has one thread.
pub fn follow() {
    let is_allocator = |library: &&Library| {
        let symbols = library.symbols();
        ALLOCATOR_TELLTALES.iter().any(|name| symbols.defines(name))
    };
    let mut allocators = libraries::after_shim().filter(is_allocator).peekable();
    if allocators.peek().is_none() {
        return;
    }
    let mut is_whole = allocators.all(|library| redirect_symbols(library).is_some());
    for library in libraries::all().filter(|library| !library.is_shim()) {
        is_whole &= redirect_references(library).is_some();
    }
    if is_whole {
        signs::raise(Sign::FollowsAllocator);
    }
}

fn redirect_symbols(allocator: &Library) -> Option<()> {
    let (symbols, object) = (allocator.symbols(), Object::containing(allocator.dynamic as u64)?);
    for (index, ((name, _), real)) in FUNCTIONS.iter().zip(&REAL).enumerate() {
        let is_plain_function = |symbol: &&libc::Elf64_Sym| symbol.st_info & 0xf == 2;
        if let Some(symbol) = symbols.find(name).filter(is_plain_function)
            && real.load(Ordering::Relaxed) == 0
        {
            real.store(allocator.bias + symbol.st_value as usize, Ordering::Relaxed);
            let value = stub(index).wrapping_sub(allocator.bias);
            // SAFETY: the stub does what the function does.
            unsafe { overwrite(&object, &raw const symbol.st_value as usize, value) }?;
        }
    }
    Some(())
}

fn redirect_references(library: &Library) -> Option<()> {
    for [table, size] in RELOCATIONS {
        let count = library.value(size).unwrap_or(0) / size_of::<Elf64_Rela>();
        if count == 0 {
            continue;
        }
        // SAFETY: the loader has just gone through the same table, and written to each place.
        unsafe {
            for relocation in slice::from_raw_parts::<Elf64_Rela>(library.table(table), count) {
                if !ADDRESS_RELOCATIONS.contains(&(relocation.r_info as u32)) {
                    continue;
                }
                let place = library.bias + relocation.r_offset as usize;
                let target = (place as *const usize).read_unaligned();
                let index = REAL.iter().position(|real| real.load(Ordering::Relaxed) == target);
                if let Some(index) = index.filter(|_| target != 0) {
                    overwrite(&Object::containing(place as u64)?, place, stub(index))?;
                }
            }
        }
    }
    Some(())
}

/// Writes a word of `object`, even on a read-only page. Code is left alone, since a security
/// policy may not let it be made executable again.
///
/// # Safety
/// The program must work as well with the new value.
unsafe fn overwrite(object: &Object, place: usize, value: usize) -> Option<()> {
    let flags = object.segment(place as u64)?.0.p_flags;
    (flags & libc::PF_X == 0 && place.is_multiple_of(size_of::<usize>())).then_some(())?;
    let page_of = |address: u64| address / PAGE_SIZE * PAGE_SIZE;
    let page = page_of(place as u64);
    let is_sealed = object.segments.iter().any(|segment| {
        let start = object.bias + segment.p_vaddr;
        segment.p_type == libc::PT_GNU_RELRO
            && (page_of(start)..page_of(start + segment.p_memsz)).contains(&page)
    });
    let is_read_only = flags & libc::PF_W == 0 || is_sealed;
    // SAFETY: the page is the object's, and ends with the protection that it had.
    unsafe {
        let protect = |access: i32| {
            let arguments = [page as usize, PAGE_SIZE as usize, access as usize];
            (!is_read_only || system::call(libc::SYS_mprotect, arguments).is_ok()).then_some(())
        };
        protect(libc::PROT_READ | libc::PROT_WRITE)?;
        (place as *mut usize).write(value);
        protect(libc::PROT_READ)
    }
}
