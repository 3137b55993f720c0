//! Where in the kernel each futex, DMA and driver hook goes.

use aya::programs::{Program, ProgramError};
use aya::{Btf, Ebpf};

use crate::KernelTypes;
use crate::hooks::program;

/// A wait's end is hooked before its start, so that none is left open.
const FUTEX: [(&str, &str); 3] =
    [("futex_exit", "sys_exit"), ("futex_waking", "sched_waking"), ("futex_enter", "sys_enter")];

/// Program and tracepoints, of which a kernel has some. Here too, ends come before starts.
const DMA_TRACEPOINTS: [(&str, &[&str]); 10] = [
    ("dma_traced_unmap", &["dma_unmap_page", "dma_unmap_phys"]),
    ("dma_traced_unmap_list", &["dma_unmap_sg"]),
    ("dma_traced_free", &["dma_free", "dma_free_pages"]),
    ("dma_traced_for_cpu", &["dma_sync_single_for_cpu"]),
    ("dma_traced_list_for_cpu", &["dma_sync_sg_for_cpu"]),
    ("dma_traced_for_device", &["dma_sync_single_for_device"]),
    ("dma_traced_list_for_device", &["dma_sync_sg_for_device"]),
    ("dma_traced_map", &["dma_map_page", "dma_map_phys"]),
    ("dma_traced_map_list", &["dma_map_sg"]),
    ("dma_traced_alloc", &["dma_alloc", "dma_alloc_pages"]),
];

const DMA_FUNCTIONS: [(&str, &str); 10] = [
    ("dma_called_unmap", "dma_unmap_page_attrs"),
    ("dma_called_unmap_list", "dma_unmap_sg_attrs"),
    ("dma_called_free", "dma_free_attrs"),
    ("dma_called_for_cpu", "dma_sync_single_for_cpu"),
    ("dma_called_list_for_cpu", "dma_sync_sg_for_cpu"),
    ("dma_called_for_device", "dma_sync_single_for_device"),
    ("dma_called_list_for_device", "dma_sync_sg_for_device"),
    ("dma_called_map", "dma_map_page_attrs"),
    ("dma_called_map_list", "__dma_map_sg_attrs"),
    ("dma_called_alloc", "dma_alloc_attrs"),
];

/// Hooks that work only together, so a kernel gets all of them or none.
pub struct Family {
    pub covers: &'static str,
    /// Program, and tracepoint or function.
    points: Vec<(&'static str, &'static str)>,
}

impl Family {
    pub fn futexes() -> Self {
        Self { covers: "futexes", points: FUTEX.into() }
    }

    pub fn thread_ends() -> Self {
        let covers = "the ends of threads, which the heap probes may not outlast";
        Self { covers, points: vec![("heap_leaving", "sys_enter")] }
    }

    pub fn driver_marks() -> Self {
        Self { covers: "the marks of drivers", points: vec![("driver_mark", "hmtt_mark")] }
    }

    pub fn dma_tracepoints(types: &KernelTypes) -> Option<Self> {
        let exists = |name: &str| types.has_function(&format!("__traceiter_{name}"), "_ device");
        let points = DMA_TRACEPOINTS.iter().flat_map(|(program, names)| {
            names.iter().filter(|name| exists(name)).map(|name| (*program, *name))
        });
        exists("dma_map_sg").then(|| Self { covers: "DMA", points: points.collect() })
    }

    pub fn dma_functions() -> Self {
        Self { covers: "DMA", points: DMA_FUNCTIONS.into() }
    }

    pub fn points(&self) -> impl Iterator<Item = &'static str> {
        self.points.iter().map(|(_, point)| *point)
    }

    pub fn load(&self, ebpf: &mut Ebpf, btf: &Btf) -> Result<(), ProgramError> {
        self.points.iter().try_for_each(|(name, point)| match program(ebpf, name) {
            loaded if loaded.fd().is_ok() => Ok(()),
            Program::RawTracePoint(hook) => hook.load(),
            Program::FEntry(hook) => hook.load(point, btf),
            Program::FExit(hook) => hook.load(point, btf),
            _ => Err(ProgramError::UnexpectedProgramType),
        })
    }

    pub fn attach(&self, ebpf: &mut Ebpf) -> Result<(), ProgramError> {
        self.points.iter().try_for_each(|(name, point)| match program(ebpf, name) {
            Program::RawTracePoint(hook) => hook.attach(point).map(drop),
            Program::FEntry(hook) => hook.attach().map(drop),
            Program::FExit(hook) => hook.attach().map(drop),
            _ => Err(ProgramError::UnexpectedProgramType),
        })
    }

    pub fn unload(&self, ebpf: &mut Ebpf) {
        for (name, _) in &self.points {
            // It fails only for one that is not loaded.
            let _ = match program(ebpf, name) {
                Program::RawTracePoint(hook) => hook.unload(),
                Program::FEntry(hook) => hook.unload(),
                Program::FExit(hook) => hook.unload(),
                _ => Ok(()),
            };
        }
    }
}
