//! Finds out where the kernel keeps things by reading its memory, since many kernels hide the
//! addresses of their variables.

use std::arch::x86_64::CpuidResult;
use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

use hmtt_hook_abi::entry::GIGABYTE;
use hmtt_hook_abi::{Machine, Request, entry};
use hmtt_protocol::{PAGE_SHIFT, PhysAddr};

use crate::{Error, KernelTypes, Window};

/// The direct map starts at a whole one.
const MAX_GIGABYTES: u64 = 1 << 16;

/// Reads a word of the kernel's memory.
type Peek<'a> = &'a dyn Fn(u64) -> Option<u64>;
/// Runs a request in the kernel.
type Ask<'a> = &'a dyn Fn(Request, &[u64]) -> Result<u64, Error>;

pub struct Kernel<'a> {
    pub ask: Ask<'a>,
    pub types: &'a KernelTypes<'a>,
}

/// What the hooks need not know of the daemon's own process.
#[derive(Clone, Copy, Default)]
pub struct Own {
    pub page_table: PhysAddr,
    /// From a task to its folders, and from there to the two halves of its root.
    root_offsets: [u32; 3],
}

impl Own {
    /// The process may have changed its root since the survey.
    pub fn find_root(&self, ask: Ask, machine: &mut Machine) -> Result<(), Error> {
        let [folders, mount, dentry] = self.root_offsets.map(u64::from);
        let folders = ask(Request::Peek, &[ask(Request::Task, &[])? + folders])?;
        machine.root_mount = ask(Request::Peek, &[folders + mount])?;
        machine.root_dentry = ask(Request::Peek, &[folders + dentry])?;
        Ok(())
    }
}

pub fn survey(
    ask: Ask,
    types: &KernelTypes,
    window: Option<Window>,
) -> Result<(Machine, Own), Error> {
    let kernel = Kernel { ask, types };
    let task = ask(Request::Task, &[])?;
    let root = kernel.field(kernel.field(task, "task_struct.mm")?, "mm_struct.pgd")?;
    let word = RandomState::new().hash_one(root);
    let sample = (black_box(&raw const word) as u64, word);
    let addresses = address_bits(std::arch::x86_64::__cpuid);
    let mut machine =
        find_direct_map(&|address| kernel.peek(address).ok(), root, addresses, sample)
            .ok_or(Error::UnknownKernel("readable direct map"))?;
    machine.page_array = kernel.find_page_array(&machine, root, task).unwrap_or(0);
    machine.window_address = window.map_or(0, |window| {
        window.kernel_address.unwrap_or(machine.direct_map + window.layout.base.0)
    });

    let pid = kernel.field(task, "task_struct.thread_pid")?;
    machine.pid_level = u64::from(kernel.field(pid, "pid.level")? as u32);
    let upid = u64::from(types.answer("pid.numbers")?)
        + machine.pid_level * u64::from(types.answer("sizeof upid")?);
    machine.pid_namespace = kernel.field(pid + upid, "upid.ns")?;
    machine.tracer_pid = u64::from(kernel.field(task, "task_struct.tgid")? as u32);
    let root_offsets = [
        types.answer("task_struct.fs")?,
        types.answer("fs_struct.root.mnt")?,
        types.answer("fs_struct.root.dentry")?,
    ];
    Ok((machine, Own { page_table: PhysAddr(root - machine.direct_map), root_offsets }))
}

impl Kernel<'_> {
    pub fn peek(&self, address: u64) -> Result<u64, Error> {
        (self.ask)(Request::Peek, &[address])
    }

    pub fn field(&self, base: u64, path: &'static str) -> Result<u64, Error> {
        self.peek(base + u64::from(self.types.answer(path)?))
    }

    /// The kernel's object behind a descriptor of ours.
    pub fn behind(&self, descriptor: BorrowedFd) -> Option<u64> {
        let steps = ["task_struct.files", "files_struct.fdt", "fdtable.fd"];
        let task = (self.ask)(Request::Task, &[]).ok()?;
        let files = steps.into_iter().try_fold(task, |base, path| self.field(base, path)).ok()?;
        let file = self.peek(files + 8 * descriptor.as_raw_fd() as u64).ok()?;
        self.field(file, "file.private_data").ok()
    }

    /// From there to the end of its page.
    pub fn physical(&self, machine: &Machine, own: &Own, address: u64) -> Option<Range<u64>> {
        let root = machine.direct_map + own.page_table.0;
        translate(&|address| self.peek(address).ok(), machine, root, address)
    }

    /// A thread's kernel stack is known both by its address and by its `struct page`s.
    fn find_page_array(&self, machine: &Machine, root: u64, task: u64) -> Option<u64> {
        let stack = self.field(task, "task_struct.stack_vm_area").ok()?;
        let start = self.field(stack, "vm_struct.addr").ok()?;
        let paddr = translate(&|address| self.peek(address).ok(), machine, root, start)?.start;
        let page = self.peek(self.field(stack, "vm_struct.pages").ok()?).ok()?;
        page.checked_sub((paddr >> PAGE_SHIFT) * u64::from(self.types.answer("sizeof page").ok()?))
    }
}

/// The bits of an entry that are its address. AMD's SME and SEV take one of them to mean "encrypted".
fn address_bits(cpuid: impl Fn(u32) -> CpuidResult) -> u64 {
    const LAST_LEAF: u32 = 0x8000_0000;
    const ENCRYPTION: u32 = 0x8000_001f;
    const SME_OR_SEV: u32 = 0b11;
    if cpuid(LAST_LEAF).eax < ENCRYPTION || cpuid(ENCRYPTION).eax & SME_OR_SEV == 0 {
        return entry::ADDRESS;
    }
    entry::ADDRESS & !(1 << (cpuid(ENCRYPTION).ebx % 64))
}

fn translate(peek: Peek, machine: &Machine, root: u64, address: u64) -> Option<Range<u64>> {
    let mut table = root;
    for level in (1..=machine.levels).rev() {
        let value = peek(table.wrapping_add(8 * entry::index(address, level)))?;
        if level == 1 || !entry::is_table(value) {
            let (start, size) =
                (entry::page(value, level, machine.addresses)?, 1 << entry::shift(level));
            return Some(start + address % size..start + size);
        }
        table = machine.direct_map.wrapping_add(value & machine.addresses);
    }
    None
}

/// Our top table lies in the direct map. With a wrong start or number of levels, a walk from it
/// reads other data as tables, and a small number there can pass for a huge page at address 0. So
/// the walk must lead to a random word of our own, which is given with its address.
fn find_direct_map(
    peek: Peek,
    root: u64,
    addresses: u64,
    (address, word): (u64, u64),
) -> Option<Machine> {
    let starts = (0..MAX_GIGABYTES).map(|below| (root / GIGABYTE - below) * GIGABYTE);
    let mut candidates = starts.flat_map(|direct_map| {
        [4, 5].map(|levels| Machine { direct_map, levels, addresses, ..Machine::default() })
    });
    candidates.find(|machine| {
        let paddr = translate(peek, machine, root, address).map(|page| page.start);
        paddr.and_then(|paddr| peek(machine.direct_map.wrapping_add(paddr))) == Some(word)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    const START: u64 = 0xffff_8880_0000_0000;

    /// Looks for the direct map in a memory whose entries have `extra` bits, and else `rubbish`.
    fn search(levels: u64, extra: u64, rubbish: u64, addresses: u64) -> Option<(u64, u64)> {
        let (address, word) = (0x7ffc_1234_5678, 0x5eed_5eed_5eed);
        // The tables, top first, and then the word's page.
        let frame = |depth: u64| 4 * GIGABYTE + (depth << PAGE_SHIFT);
        let mut memory = HashMap::from([(START + frame(levels) + address % 4096, word)]);
        for depth in 0..levels {
            let place = START + frame(depth) + 8 * entry::index(address, levels - depth);
            memory.insert(place, frame(depth + 1) | entry::PRESENT | extra);
        }
        let peek = |address| Some(memory.get(&address).copied().unwrap_or(rubbish));
        let found = find_direct_map(&peek, START + frame(0), addresses, (address, word))?;
        Some((found.direct_map, found.levels))
    }

    #[test]
    fn data_that_looks_like_a_table_does_not_move_the_direct_map() {
        for (levels, rubbish) in [(4, 0xff), (4, !0 << 1), (5, 0x81)] {
            assert_eq!(search(levels, 0, rubbish, entry::ADDRESS), Some((START, levels)));
        }
    }

    #[test]
    fn the_encryption_bit_is_no_part_of_an_address() {
        let processor = |last_leaf, features, bit: u32| {
            address_bits(|leaf| {
                let eax = if leaf == 0x8000_0000 { last_leaf } else { features };
                // Above the bit's position stands how many address bits encryption costs.
                CpuidResult { eax, ebx: 5 << 6 | bit, ecx: 0, edx: 0 }
            })
        };
        assert_eq!(processor(0x8000_0008, 1, 47), entry::ADDRESS);
        assert_eq!(processor(0x8000_0020, 0, 47), entry::ADDRESS);
        for (features, bit) in [(1, 47), (2, 51)] {
            let addresses = processor(0x8000_0020, features, bit);
            assert_eq!(search(4, 1 << bit, 0, entry::ADDRESS), None);
            assert_eq!(search(4, 1 << bit, 0, addresses), Some((START, 4)));
            let without_rights = !0x20_0000 & addresses | entry::PROT_NONE;
            for value in [0x20_0000 | entry::PRESENT | 1 << bit, without_rights] {
                assert_eq!(entry::page(value, 2, addresses), Some(0x20_0000));
            }
        }
    }
}
