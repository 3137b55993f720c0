//! Finds out where the kernel keeps things by reading its memory, since many kernels hide the
//! addresses of their variables.

use hmtt_protocol::PAGE_SHIFT;
use hmtt_protocol::hook::{Machine, Request, entry};

use super::Hooks;
use crate::{Error, KernelTypes, Window};

/// The direct map starts at a multiple of this.
const GIGABYTE: u64 = 1 << 30;
const MAX_GIGABYTES: u64 = 1 << 16;

struct Kernel<'a> {
    hooks: &'a Hooks,
    types: &'a KernelTypes<'a>,
}

pub fn survey(
    hooks: &Hooks,
    types: &KernelTypes,
    window: Option<Window>,
) -> Result<Machine, Error> {
    let kernel = Kernel { hooks, types };
    let task = hooks.ask(Request::Task, &[])?;
    let root = kernel.field(kernel.field(task, "task_struct.mm")?, "mm_struct.pgd")?;
    let mut machine = kernel.find_direct_map(root)?;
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
        self.hooks.ask(Request::Peek, &[address])
    }

    fn field(&self, base: u64, path: &'static str) -> Result<u64, Error> {
        self.peek(base + u64::from(self.types.answer(path)?))
    }

    fn translate(&self, machine: &Machine, root: u64, address: u64) -> Option<u64> {
        let mut table = root;
        for level in (1..=machine.levels).rev() {
            let value = self.peek(table + 8 * entry::index(address, level)).ok()?;
            if level == 1 || !entry::is_table(value) {
                return Some(entry::page(value, level)? + address % (1 << entry::shift(level)));
            }
            table = machine.direct_map.wrapping_add(value & entry::ADDRESS);
        }
        None
    }

    /// Our top table lies in the direct map. Only with the right start and number of levels do the
    /// tables translate that table's own address to its distance from the start.
    fn find_direct_map(&self, root: u64) -> Result<Machine, Error> {
        let starts = (0..MAX_GIGABYTES).map(|below| (root / GIGABYTE - below) * GIGABYTE);
        let mut candidates = starts.flat_map(|direct_map| {
            [4, 5].map(|levels| Machine { direct_map, levels, ..Machine::default() })
        });
        candidates
            .find(|machine| self.translate(machine, root, root) == Some(root - machine.direct_map))
            .ok_or(Error::UnknownKernel("readable direct map"))
    }

    /// A thread's kernel stack is known both by its address and by its `struct page`s.
    fn find_page_array(&self, machine: &Machine, root: u64, task: u64) -> Option<u64> {
        let stack = self.field(task, "task_struct.stack_vm_area").ok()?;
        let paddr = self.translate(machine, root, self.field(stack, "vm_struct.addr").ok()?)?;
        let page = self.peek(self.field(stack, "vm_struct.pages").ok()?).ok()?;
        page.checked_sub((paddr >> PAGE_SHIFT) * u64::from(self.types.answer("sizeof page").ok()?))
    }
}
