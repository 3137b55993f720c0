//! The kind and the fields of each event. Scripts depend on these names.

use std::fmt::Debug;

use hmtt_annotate::{Catalogue, Placed};
use hmtt_protocol::VirtAddr;
use hmtt_protocol::event::{Body, KernelEvent, Lost, MeasurementEvent, ProgramEvent, Purpose};
use serde_json::{Value, json};

type Fields = (&'static str, Value);

pub fn of(placed: &Placed, catalogue: &Catalogue) -> Fields {
    match &placed.event.body {
        Body::Kernel(event) => kernel(event, catalogue),
        Body::Program(event) => program(event, catalogue),
        Body::Measurement(event) => measurement(event, placed.event.span.0, catalogue),
        Body::Unknown { family, kind } => ("unknown", json!({"family": family, "number": kind})),
    }
}

/// A variant's name, as `from_device` for `FromDevice`.
fn word(variant: &impl Debug) -> String {
    let mut word = String::new();
    for letter in format!("{variant:?}").chars() {
        if letter.is_ascii_uppercase() && !word.is_empty() {
            word.push('_');
        }
        word.push(letter.to_ascii_lowercase());
    }
    word
}

fn hex(address: &impl ToString) -> String {
    address.to_string()
}

fn kernel(event: &KernelEvent, catalogue: &Catalogue) -> Fields {
    use KernelEvent::*;
    match event {
        Session(session) => (
            "session",
            json!({"host": session.host, "kernel": session.kernel, "cpus": session.cpus,
                   "tier": session.tier, "refusal": session.refusal,
                   "unix_offset_ns": session.unix_offset_ns}),
        ),
        Clock => ("clock", json!({})),
        Switch { cpu, .. } => ("switch", json!({"cpu": cpu})),
        ProcessStart { parent, name, cause, tracer, .. } => (
            "process_start",
            json!({"name": name, "parent": parent, "cause": word(cause), "tracer": tracer}),
        ),
        ProcessEnd { .. } => ("process_end", json!({})),
        ThreadEnd { .. } => ("thread_end", json!({})),
        ThreadMemory { stack_end, stack_size, pointer, .. } => (
            "thread_memory",
            json!({"stack_end": stack_end.as_ref().map(hex), "stack_size": stack_size,
                   "thread_pointer": hex(pointer)}),
        ),
        Cgroup { path, .. } => ("cgroup", json!({"path": path})),
        Name { name, .. } => ("thread_name", json!({"name": name})),
        Mapping { vaddr, size, mapping, .. } => (
            "mapping",
            json!({"vaddr": hex(vaddr), "size": size, "name": mapping.name,
                   "file_offset": mapping.file_offset, "writable": mapping.writable,
                   "executable": mapping.executable, "shared": mapping.shared,
                   "build_id": mapping.build_id.as_deref().map(hex::encode)}),
        ),
        Map { vaddr, paddr, size, huge, origin, .. } => (
            "map",
            json!({"vaddr": hex(vaddr), "paddr": hex(paddr), "size": size, "huge": huge,
                   "origin": word(origin)}),
        ),
        Unmap { vaddr, paddr, size, .. } => {
            ("unmap", json!({"vaddr": hex(vaddr), "paddr": hex(paddr), "size": size}))
        }
        PageTable { paddr, vaddr, level, .. } => {
            ("page_table", json!({"vaddr": hex(vaddr), "paddr": hex(paddr), "level": level}))
        }
        PageTableFree { paddr, .. } => ("page_table_free", json!({"paddr": hex(paddr)})),
        KernelMemory { paddr, size, purpose, name } => {
            let purpose = if let Purpose::Named(name) = purpose { name } else { &word(purpose) };
            (
                "kernel_memory",
                json!({"paddr": hex(paddr), "size": size, "purpose": purpose, "name": name}),
            )
        }
        KernelName { name, text } => ("kernel_name", json!({"name": name, "text": text})),
        KernelVariables(all) => (
            "kernel_variables",
            json!({"of": all.kind, "paddrs": Vec::from_iter(all.bases.iter().map(hex)),
                   "count": all.sizes.len()}),
        ),
        HugePageTaken { paddr } => ("huge_page_taken", json!({"paddr": hex(paddr)})),
        KernelFramesLost => ("kernel_frames_lost", json!({})),
        Loss { cause, count, scope, .. } => {
            ("loss", json!({"cause": word(cause), "count": count, "scope": word(scope)}))
        }
        Snapshot { .. } => ("snapshot", json!({})),
        FutexWait { vaddr, wait_ns, waker } => {
            ("futex_wait", json!({"vaddr": hex(vaddr), "wait_ns": wait_ns, "waker": waker}))
        }
        FutexWake { vaddr, woken } => ("futex_wake", json!({"vaddr": hex(vaddr), "woken": woken})),
        Device { name, .. } => ("device", json!({"device": name})),
        Dma { action, device, direction, paddr, size } => (
            "dma",
            json!({"action": word(action), "device": catalogue.device(*device),
                   "direction": word(direction), "paddr": hex(paddr), "size": size}),
        ),
        Notice { text } => ("notice", json!({"text": text})),
        Unfollowed(why) => ("unfollowed", json!(why)),
    }
}

fn program(event: &ProgramEvent, catalogue: &Catalogue) -> Fields {
    use ProgramEvent::*;
    match event {
        Stack { stack, frames, .. } => {
            let frames: Vec<String> = frames.iter().map(Catalogue::frame_name).collect();
            ("stack", json!({"stack": stack.0, "frames": frames}))
        }
        Name { text, .. } => ("name", json!({"name": text})),
        Alloc { vaddr, size, stack, allocator } => (
            "alloc",
            json!({"vaddr": hex(vaddr), "size": size, "site": catalogue.stack_name(*stack),
                   "stack": stack.0, "allocator": word(allocator)}),
        ),
        Free { vaddr, allocator, .. } => {
            ("free", json!({"vaddr": hex(vaddr), "allocator": word(allocator)}))
        }
        NameRange { vaddr, size, name, .. } | Sensitive { vaddr, size, name } => (
            if matches!(event, Sensitive { .. }) { "sensitive" } else { "name_range" },
            json!({"vaddr": hex(vaddr), "size": size, "name": catalogue.name(*name)}),
        ),
        RegionBegin { name } => ("region_begin", json!({"name": catalogue.name(*name)})),
        RegionEnd => ("region_end", json!({})),
        RegionCoversChildren => ("region_covers_children", json!({})),
        FunctionEnter { function } => {
            ("function_enter", json!({"function": catalogue.stack_name(*function)}))
        }
        FunctionExit => ("function_exit", json!({})),
        Tag { value } => ("tag", json!({"value": value})),
        Send { channel, message, bytes } | Receive { channel, message, bytes } => (
            if matches!(event, Send { .. }) { "send" } else { "receive" },
            json!({"channel": catalogue.name(*channel), "message": message, "bytes": bytes}),
        ),
        Lock { vaddr, kind, wait_ns, holder, stack } => (
            "lock",
            json!({"vaddr": hex(vaddr), "wait_ns": wait_ns, "type": word(kind), "holder": holder,
                   "site": catalogue.stack_name(*stack)}),
        ),
        Unlock { vaddr } => ("unlock", json!({"vaddr": hex(vaddr)})),
        Card(request) => ("card", json!({"request": word(request)})),
        Loss { count, lost } => (
            "loss",
            json!({"cause": "program", "count": count, "lost": lost.as_deref().map(reach)}),
        ),
        Image(image) => {
            ("image", json!({"file": image.file.path, "variables": image.variables.len()}))
        }
        Types(types) => (
            "types",
            json!({"types": types.types.len(), "variables": types.variables.len(),
                   "allocations": types.allocations.len()}),
        ),
        Compiled(code) => {
            let first = code.pieces.first().and_then(|it| code.texts.get(it.symbol as usize));
            ("compiled", json!({"function": first, "pieces": code.pieces.len()}))
        }
        Code(code) => {
            ("code", json!({"file": code.file.path, "instructions": code.instructions.len()}))
        }
    }
}

fn reach(lost: &Lost) -> Value {
    let range = |(vaddr, size): &(VirtAddr, u64)| json!({"vaddr": hex(vaddr), "size": size});
    let ranges: Vec<Value> = lost.ranges.iter().map(range).collect();
    json!({"ranges": ranges, "regions": lost.regions, "functions": lost.functions})
}

fn measurement(event: &MeasurementEvent, span_ns: u64, catalogue: &Catalogue) -> Fields {
    match event {
        MeasurementEvent::Counter { region, counter, value, enabled_ns, running_ns } => (
            "counter",
            json!({"region": catalogue.name(*region), "counter": catalogue.name(*counter),
                   "value": value, "enabled_ns": enabled_ns, "running_ns": running_ns}),
        ),
        MeasurementEvent::CounterMissing { counter } => {
            ("counter_missing", json!({"counter": catalogue.name(*counter)}))
        }
        MeasurementEvent::Sample { ip, vaddr, paddr, op, weight, level } => (
            "sample",
            json!({"ip": hex(ip), "vaddr": hex(vaddr), "paddr": paddr.as_ref().map(hex),
                   "op": word(op), "weight": weight, "level": word(level)}),
        ),
        MeasurementEvent::CachedWalks { lines } => {
            let lines = Vec::from_iter(
                lines.iter().map(|(paddr, walks)| json!({"paddr": hex(paddr), "walks": walks})),
            );
            ("cached_walks", json!({"lines": lines, "span_ns": span_ns}))
        }
        MeasurementEvent::Energy { domain, microjoules } => {
            ("energy", json!({"domain": domain, "microjoules": microjoules, "span_ns": span_ns}))
        }
    }
}
