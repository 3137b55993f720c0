//! Finds out where the kernel keeps things by reading its memory, since many kernels hide the
//! addresses of their variables.

use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;

use hmtt_hook_abi::{Machine, Request, entry};
use hmtt_protocol::PAGE_SHIFT;

use crate::{Error, KernelTypes, Window};

/// The direct map starts at a multiple of this.
const GIGABYTE: u64 = 1 << 30;
const MAX_GIGABYTES: u64 = 1 << 16;

/// Reads a word of the kernel's memory.
type Peek<'a> = &'a dyn Fn(u64) -> Option<u64>;
/// Runs a request in the kernel.
type Ask<'a> = &'a dyn Fn(Request, &[u64]) -> Result<u64, Error>;

struct Kernel<'a> {
    ask: Ask<'a>,
    types: &'a KernelTypes<'a>,
}

pub fn survey(ask: Ask, types: &KernelTypes, window: Option<Window>) -> Result<Machine, Error> {
    let kernel = Kernel { ask, types };
    let task = ask(Request::Task, &[])?;
    let root = kernel.field(kernel.field(task, "task_struct.mm")?, "mm_struct.pgd")?;
    let word = RandomState::new().hash_one(root);
    let sample = (black_box(&raw const word) as u64, word);
    let mut machine = find_direct_map(&|address| kernel.peek(address).ok(), root, sample)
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
    let folders = kernel.field(task, "task_struct.fs")?;
    machine.root_mount = kernel.field(folders, "fs_struct.root.mnt")?;
    machine.root_dentry = kernel.field(folders, "fs_struct.root.dentry")?;
    Ok(machine)
}

impl Kernel<'_> {
    fn peek(&self, address: u64) -> Result<u64, Error> {
        (self.ask)(Request::Peek, &[address])
    }

    fn field(&self, base: u64, path: &'static str) -> Result<u64, Error> {
        self.peek(base + u64::from(self.types.answer(path)?))
    }

    /// A thread's kernel stack is known both by its address and by its `struct page`s.
    fn find_page_array(&self, machine: &Machine, root: u64, task: u64) -> Option<u64> {
        let stack = self.field(task, "task_struct.stack_vm_area").ok()?;
        let start = self.field(stack, "vm_struct.addr").ok()?;
        let paddr = translate(&|address| self.peek(address).ok(), machine, root, start)?;
        let page = self.peek(self.field(stack, "vm_struct.pages").ok()?).ok()?;
        page.checked_sub((paddr >> PAGE_SHIFT) * u64::from(self.types.answer("sizeof page").ok()?))
    }
}

fn translate(peek: Peek, machine: &Machine, root: u64, address: u64) -> Option<u64> {
    let mut table = root;
    for level in (1..=machine.levels).rev() {
        let value = peek(table.wrapping_add(8 * entry::index(address, level)))?;
        if level == 1 || !entry::is_table(value) {
            return Some(entry::page(value, level)? + address % (1 << entry::shift(level)));
        }
        table = machine.direct_map.wrapping_add(value & entry::ADDRESS);
    }
    None
}

/// Our top table lies in the direct map. With a wrong start or number of levels, a walk from it
/// reads other data as tables, and a small number there can pass for a huge page at address 0. So
/// the walk must lead to a random word of our own, which is given with its address.
fn find_direct_map(peek: Peek, root: u64, (address, word): (u64, u64)) -> Option<Machine> {
    let starts = (0..MAX_GIGABYTES).map(|below| (root / GIGABYTE - below) * GIGABYTE);
    let mut candidates = starts.flat_map(|direct_map| {
        [4, 5].map(|levels| Machine { direct_map, levels, ..Machine::default() })
    });
    candidates.find(|machine| {
        let paddr = translate(peek, machine, root, address);
        paddr.and_then(|paddr| peek(machine.direct_map.wrapping_add(paddr))) == Some(word)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn data_that_looks_like_a_table_does_not_move_the_direct_map() {
        let (start, address, word) = (0xffff_8880_0000_0000, 0x7ffc_1234_5678, 0x5eed_5eed_5eed);
        for (levels, rubbish) in [(4, 0xff), (4, !0 << 1), (5, 0x81)] {
            // The tables, top first, and then the word's page.
            let frame = |depth: u64| 4 * GIGABYTE + (depth << PAGE_SHIFT);
            let mut memory = HashMap::from([(start + frame(levels) + address % 4096, word)]);
            for depth in 0..levels {
                let place = start + frame(depth) + 8 * entry::index(address, levels - depth);
                memory.insert(place, frame(depth + 1) | entry::PRESENT);
            }
            let peek = |address| Some(memory.get(&address).copied().unwrap_or(rubbish));
            let found = find_direct_map(&peek, start + frame(0), (address, word)).unwrap();
            assert_eq!((found.direct_map, found.levels), (start, levels));
        }
    }
}
