//! Finds the file that an address belongs to, without the loader's lock, and tells the daemon.

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::{AtomicBool, Ordering};
use core::{mem, ptr, slice};

use hmtt_ring_abi::{Kind, MAX_FRAMES, MAX_MODULES, MAX_TEXT, Tag};
use libc::{Elf64_Ehdr, Elf64_Phdr};

use crate::ring::Ring;
use crate::system;

/// The public start of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: u64,
    name: *const c_char,
}

#[repr(C)]
struct FoundObject {
    flags: u64,
    start: *const Elf64_Ehdr,
    end: u64,
    link_map: *const LinkMap,
    unwind_index: u64,
    reserved: [u64; 7],
}

/// Only the shim can know that the program has never called `dlopen`.
static CODE_MAY_GO: AtomicBool = AtomicBool::new(true);

pub fn note_code_may_go(may_go: bool) {
    CODE_MAY_GO.store(may_go, Ordering::Relaxed);
}

fn find(address: u64) -> Option<(FoundObject, &'static LinkMap)> {
    type Find = unsafe extern "C" fn(u64, *mut FoundObject) -> c_int;
    // glibc has it since 2.35. It is safe in a signal handler.
    let find = crate::weak!("_dl_find_object");
    // SAFETY: that is its type. Zeros are valid, and the loader fills in pointers that live as long
    // as the object.
    unsafe {
        let mut found: FoundObject = mem::zeroed();
        (mem::transmute::<usize, Option<Find>>(find)?(address, &mut found) == 0).then_some(())?;
        found.link_map.as_ref().map(|link_map| (found, link_map))
    }
}

/// The loader's own C string for the file that holds `address`. `dladdr` would read all its symbols.
#[inline(never)]
pub fn file_name(address: usize) -> Option<*const c_char> {
    find(address as u64).map(|(_, link_map)| link_map.name)
}

/// The program or a library. It stays loaded while a frame of it is on the stack.
pub struct Object {
    /// Empty for the program.
    name: &'static [u8],
    pub bias: u64,
    pub segments: &'static [Elf64_Phdr],
    pub unwind_index: u64,
}

impl Object {
    pub fn containing(address: u64) -> Option<Self> {
        let (found, link_map) = find(address)?;
        // SAFETY: the name is a C string. A library's mapping starts with its ELF header, and the
        // program headers follow in it.
        unsafe {
            let name = link_map.name.as_ref().map_or(c"", |name| CStr::from_ptr(name)).to_bytes();
            let (first, count) = if name.is_empty() {
                (libc::getauxval(libc::AT_PHDR), libc::getauxval(libc::AT_PHNUM))
            } else {
                let header =
                    found.start.as_ref().filter(|it| it.e_ident.starts_with(b"\x7fELF"))?;
                (found.start as u64 + header.e_phoff, header.e_phnum.into())
            };
            // `patchelf` moves them to the file's end, where offset and address need not agree.
            let last = first + count * size_of::<Elf64_Phdr>() as u64 - 8;
            (system::is_readable(first as usize) && system::is_readable(last as usize))
                .then_some(())?;
            let segments =
                slice::from_raw_parts(ptr::with_exposed_provenance(first as usize), count as usize);
            Some(Self { name, bias: link_map.bias, segments, unwind_index: found.unwind_index })
        }
    }

    /// The segment that holds `address`, and how far into it that is.
    pub fn segment(&self, address: u64) -> Option<(&Elf64_Phdr, u64)> {
        self.segments.iter().filter(|it| it.p_type == libc::PT_LOAD).find_map(|segment| {
            let distance = address.wrapping_sub(self.bias).wrapping_sub(segment.p_vaddr);
            (distance < segment.p_memsz).then_some((segment, distance))
        })
    }

    /// From `address` to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let (segment, distance) =
            self.segment(address).filter(|(it, _)| it.p_flags & libc::PF_R != 0)?;
        let start = ptr::with_exposed_provenance(address as usize);
        // SAFETY: the segment is loaded and readable.
        Some(unsafe { slice::from_raw_parts(start, (segment.p_memsz - distance) as usize) })
    }

    /// Whether a `call` ends at `address`. A coroutine's first return address is made up instead,
    /// and the rule of the code before it would lead out of the stack.
    pub fn follows_call(&self, address: u64) -> bool {
        const LONGEST: usize = 7;
        let code = self.bytes_from(address.wrapping_sub(LONGEST as u64));
        code.and_then(<[u8]>::first_chunk::<LONGEST>).is_some_and(|code| {
            let is_indirect = |pair: &[u8]| pair[0] == 0xff && pair[1] >> 3 & 7 == 2;
            code[LONGEST - 5] == 0xe8 || code.windows(2).any(is_indirect)
        })
    }

    fn path<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let (start, room) = (buffer.as_mut_ptr() as usize, buffer.len());
        let mut name = self.name;
        // SAFETY: the buffer is as long as the calls are told. Both entries of the auxiliary vector
        // exist, so `errno` stays, and the second is a C string.
        let folder = unsafe {
            if name.is_empty() && libc::getauxval(libc::AT_BASE) != 0 {
                let link = c"/proc/self/exe".as_ptr() as usize;
                return buffer.get(..system::call(libc::SYS_readlink, [link, start, room]).ok()?);
            } else if name.is_empty() {
                // There is no loader, or it was itself the command and is what that link names.
                name = CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const c_char).to_bytes();
            }
            if name.starts_with(b"/") {
                0
            } else {
                system::call(libc::SYS_getcwd, [start, room]).ok()?
            }
        };
        if let Some(terminator) = buffer[..folder].last_mut() {
            *terminator = b'/';
        }
        buffer.get_mut(folder..folder + name.len())?.copy_from_slice(name);
        Some(&buffer[..folder + name.len()])
    }
}

/// The segments that the daemon knows of. Zeros are an empty table.
#[repr(C)]
pub struct Modules {
    count: usize,
    /// One is new that may be unloaded before the daemon has seen which file it is.
    has_fleeting: bool,
    path: [u8; MAX_TEXT],
    starts: [u64; MAX_MODULES],
}

impl Modules {
    /// Whether one more stack might not fit.
    pub fn is_full(&self) -> bool {
        self.count + MAX_FRAMES > MAX_MODULES
    }

    pub fn forget(&mut self) {
        self.count = 0;
    }

    pub fn take_fleeting(&mut self) -> bool {
        mem::take(&mut self.has_fleeting)
    }

    /// From 1 on, or 0 for a place in no file. `None` if the ring had no room.
    pub fn number(&mut self, object: &Object, address: u64, ring: &mut Ring) -> Option<u64> {
        let Some((segment, distance)) = object.segment(address) else { return Some(0) };
        let start = address - distance;
        if let Some(index) = self.starts[..self.count].iter().position(|known| *known == start) {
            return Some(index as u64 + 1);
        }
        self.starts[self.count] = start;
        self.count += 1;
        self.has_fleeting |= !object.name.is_empty() && CODE_MAY_GO.load(Ordering::Relaxed);
        let tag = Tag::new(Kind::Module, 0, self.count as u32);
        let path = object.path(&mut self.path).unwrap_or(b"[unknown]");
        ring.write(tag, None, &[start.wrapping_sub(segment.p_offset)], path)
            .then_some(self.count as u64)
    }
}
