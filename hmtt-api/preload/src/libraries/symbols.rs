//! Finds a function in one library's dynamic symbols, as the loader would.

use core::{iter, mem};

use libc::Elf64_Sym;

use super::Library;

// From `elf.h`.
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const DT_VERDEF: usize = 0x6fff_fffc;
const STT_GNU_IFUNC: u8 = 10;
const VERSION_NONE: u16 = 1;
const VERSION_NOT_DEFAULT: u16 = 0x8000;

/// `Elf64_Verdef`. Its offsets count from itself.
#[repr(C)]
struct Version {
    revision_and_flags: [u16; 2],
    number: u16,
    names: u16,
    hash: u32,
    name_offset: u32,
    next_offset: u32,
}

/// The tables of a loaded library, which the loader relies on too. One that it lacks is null.
pub struct Symbols {
    bias: usize,
    symbols: *const Elf64_Sym,
    strings: *const u8,
    gnu_hash: *const u32,
    old_hash: *const u32,
    version_numbers: *const u16,
    versions: *const Version,
}

impl Library {
    pub fn symbols(&self) -> Symbols {
        Symbols::of(self)
    }
}

impl Symbols {
    pub(super) fn of(library: &Library) -> Self {
        Self {
            bias: library.bias,
            symbols: library.table(DT_SYMTAB),
            strings: library.table(DT_STRTAB),
            gnu_hash: library.table(DT_GNU_HASH),
            old_hash: library.table(DT_HASH),
            version_numbers: library.table(DT_VERSYM),
            versions: library.table(DT_VERDEF),
        }
    }

    pub fn defines(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// `name` may end in `@VERSION`. Without that, the default version is meant.
    pub fn address(&self, name: &str) -> Option<usize> {
        let symbol = self.find(name)?;
        let address = self.bias.wrapping_add(symbol.st_value as usize);
        if symbol.st_info & 0xf != STT_GNU_IFUNC {
            return Some(address);
        }
        // SAFETY: such a symbol is a function that returns the real one.
        Some(unsafe { mem::transmute::<usize, extern "C" fn() -> usize>(address) }())
    }

    #[inline(never)]
    pub fn find(&self, name: &str) -> Option<&'static Elf64_Sym> {
        let mut parts = name.as_bytes().split(|byte| *byte == b'@');
        let (name, version) = (parts.next()?, parts.next());
        let check = |index: u32| {
            // SAFETY: the index comes from the library's hash table.
            let symbol = unsafe { &*self.symbols.add(index as usize) };
            let is_match = symbol.st_shndx != 0 && self.is_string(symbol.st_name, name);
            (is_match && self.has_version(index, version)).then_some(symbol)
        };
        match (self.gnu_hash.is_null(), self.old_hash.is_null()) {
            (false, _) => self.gnu_chain(name).find_map(check),
            (true, false) => self.old_chain(name).find_map(check),
            (true, true) => None,
        }
    }

    /// The table has four words, a Bloom filter, each bucket's first symbol, and each symbol's
    /// hash, whose lowest bit ends the bucket.
    fn gnu_chain(&self, name: &[u8]) -> impl Iterator<Item = u32> {
        let step = |hash: u32, byte: &u8| hash.wrapping_mul(33).wrapping_add(u32::from(*byte));
        // SAFETY: only words of that layout are read.
        let word = |index: u32| unsafe { *self.gnu_hash.add(index as usize) };
        let (count, first_symbol, buckets) = (word(0), word(1), 4 + 2 * word(2));
        let bucket = name.iter().fold(5381, step).checked_rem(count);
        let first = bucket.map(|bucket| word(buckets + bucket)).filter(|index| *index != 0);
        let is_last = move |index: u32| word(buckets + count + index - first_symbol) & 1 == 1;
        iter::successors(first, move |index| (!is_last(*index)).then_some(index + 1))
    }

    /// The table has two words, each bucket's first symbol, and each symbol's successor.
    fn old_chain(&self, name: &[u8]) -> impl Iterator<Item = u32> {
        let step = |hash: u32, byte: &u8| {
            let hash = (hash << 4).wrapping_add(u32::from(*byte));
            (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
        };
        // SAFETY: only words of that layout are read.
        let word = |index: u32| unsafe { *self.old_hash.add(index as usize) };
        let first = name.iter().fold(0, step).checked_rem(word(0)).map(|bucket| word(2 + bucket));
        iter::successors(first, move |index| Some(word(2 + word(0) + index)))
            .take_while(|index| *index != 0)
    }

    fn is_string(&self, offset: u32, wanted: &[u8]) -> bool {
        // SAFETY: the string ends in a NUL, at which the comparison stops at the latest.
        let byte = |index: usize| unsafe { *self.strings.add(offset as usize + index) };
        wanted.iter().chain(&[0]).enumerate().all(|(index, wanted)| byte(index) == *wanted)
    }

    fn has_version(&self, index: u32, wanted: Option<&[u8]>) -> bool {
        if self.version_numbers.is_null() {
            return true;
        }
        // SAFETY: there is a number for each symbol, and the offsets lead to versions and names.
        unsafe {
            let number = *self.version_numbers.add(index as usize);
            let Some(wanted) = wanted.filter(|_| number > VERSION_NONE) else {
                return number & VERSION_NOT_DEFAULT == 0;
            };
            let mut versions =
                iter::successors(self.versions.as_ref().map(|_| self.versions), |at| {
                    Some(at.byte_add((**at).next_offset as usize)).filter(|next| next != at)
                });
            versions.find(|at| (**at).number == number & !VERSION_NOT_DEFAULT).is_some_and(|at| {
                self.is_string(*at.byte_add((*at).name_offset as usize).cast(), wanted)
            })
        }
    }
}
