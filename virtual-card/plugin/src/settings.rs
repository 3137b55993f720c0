//! The plugin's arguments, each `name=number`.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;

use hmtt_machine::{CacheShape, Spec};
use hmtt_vm_abi::{HeapFunction, Selection};

pub struct Settings {
    pub output: Option<File>,
    pub memory: u64,
    /// With those that only stand between the others, and without.
    pub cpus: usize,
    pub working_cpus: usize,
    /// `None` for the simple one, which has only `cache`.
    pub machine: Option<Spec>,
    pub cache: CacheShape,
    /// In bytes, of either.
    pub last_level: u64,
    pub selection: Selection,
    /// Whether the tracer's work stays out of the machine, and that of fetching files from the host.
    pub hides_tracer: bool,
    pub hides_files: bool,
    /// The preload shim's file.
    pub shim: Vec<u8>,
    pub details: bool,
    /// Whether no read may pass a reading of the clock, and write-backs tell when they were stored.
    pub keeps_order: bool,
    pub truth: bool,
    /// Those whose calls the truth follows.
    pub heap_functions: Vec<HeapFunction>,
    pub tlb: bool,
    pub from_boot: bool,
    /// Before 8.2, QEMU gives an offset into RAM where it says "physical address".
    pub ram_offsets: bool,
    /// Whether QEMU may give a block's callbacks the number of another CPU.
    pub misnamed_cpus: bool,
    /// Before 8.0, dropping translated code can free callbacks of accesses that are still in use.
    pub can_drop_callbacks: bool,
    /// Whether QEMU stores all registers for a callback that asks for them, as it does from 9.0.
    pub stores_registers: bool,
    /// Gets a line for each request to the memory controller.
    pub request_log: Option<File>,
    pub disk_log: Option<File>,
    /// A socket to the host, if the guest is to stand still while the host serves it.
    pub lockstep: Option<File>,
    pub gate: Option<File>,
}

impl Settings {
    pub fn parse(arguments: impl Iterator<Item = impl AsRef<str>>) -> Option<Self> {
        let mut numbers = HashMap::new();
        for argument in arguments {
            let (name, value) = argument.as_ref().split_once('=')?;
            numbers.insert(name.to_owned(), value.parse::<u64>().ok()?);
        }
        let number = |name: &str| numbers.get(name).copied();
        let flag = |name| number(name) == Some(1);
        // SAFETY: the host left these descriptors open for the plugin, and QEMU uses none of them.
        let file = |name| number(name).map(|number| unsafe { File::from_raw_fd(number as i32) });
        let contents = |name| {
            let mut bytes = Vec::new();
            file(name)?.read_to_end(&mut bytes).ok().map(|_| bytes)
        };
        let (machine, selection, heap_functions) =
            postcard::from_bytes(&contents("model")?).ok()?;
        Some(Self {
            machine,
            selection,
            heap_functions,
            last_level: number("cache")?,
            hides_tracer: flag("hides_tracer"),
            hides_files: flag("hides_files"),
            shim: contents("shim")?,
            working_cpus: number("working_cpus")? as usize,
            stores_registers: flag("stores_registers"),
            request_log: file("request_log"),
            output: Some(file("output")?),
            memory: number("memory")?,
            cpus: number("cpus")? as usize,
            cache: CacheShape::within(number("cache")?),
            details: flag("details"),
            keeps_order: flag("keeps_order"),
            truth: flag("truth"),
            tlb: flag("tlb"),
            from_boot: flag("from_boot"),
            ram_offsets: flag("ram_offsets"),
            misnamed_cpus: flag("misnamed_cpus"),
            can_drop_callbacks: flag("can_drop_callbacks"),
            disk_log: file("disk_log"),
            lockstep: file("lockstep"),
            gate: file("gate"),
        })
    }
}
