//! Well-formed inputs for the fuzzer to start from. Those for `perf` come from perf itself.

use std::fs;
use std::path::Path;

use anyhow::Result;
use hmtt_annotate::synthetic::Synthetic;
use hmtt_capture::RecordDetails;
use hmtt_capture::classic::{Layout, Writer};
use hmtt_protocol::event::{Elements, Member, Origin, ProgramEvent, Shape, StackId, Type, Types};
use hmtt_protocol::wire::Request;
use hmtt_protocol::{Nanos, PhysAddr, VirtAddr};
use hmtt_ring_abi::{Kind, Tag};

use crate::binary::{DIVIDER, SEGMENTS};

pub fn write(corpus: &Path) -> Result<()> {
    let (scratch, machine) = (tempfile::tempdir()?, machine());
    let read = |names: &[&str]| -> Result<Vec<u8>> {
        let files = names.iter().map(|name| fs::read(scratch.path().join(name)));
        Ok(files.collect::<Result<Vec<_>, _>>()?.join(DIVIDER))
    };
    save_with_details(&machine, scratch.path())?;
    let mut classic = Writer::create(scratch.path().join("x.trace"), Layout::DDR3)?;
    classic.map(7, VirtAddr(0x1000), PhysAddr(0x10_0000), 4096)?;
    machine.records.iter().try_for_each(|record| classic.access(*record))?;
    classic.unmap(7, VirtAddr(0x1000), PhysAddr(0x10_0000), 4096)?;
    classic.finish()?;
    let mut encoded = Vec::new();
    machine.events.iter().try_for_each(|event| event.encode(Nanos(0), &mut encoded))?;

    let seeds: [(&str, Vec<u8>); 8] = [
        ("capture", read(&SEGMENTS)?),
        ("classic", read(&["x.trace", "x.kt"])?),
        ("wire", postcard::to_stdvec(&Request::Events { first: 0, encoded: &encoded })?),
        ("shim_ring", ring()),
        ("rules", include_bytes!("../../examples/watch/secrets.toml").into()),
        ("dram", include_bytes!("../../machine/presets/haswell.toml").into()),
        ("dram", b"kernel_tags = \"28 GiB\"\nhole_start = 0xC0000000\ncycle_ns = 1.25\n".into()),
        (
            "meter",
            b"Time (ms);Power (W)\n0;41,5\n100;43,2\n2026-01-02 10:00:00.5+01:00;4 kW\n".into(),
        ),
    ];
    for (number, (target, bytes)) in seeds.iter().enumerate() {
        fs::create_dir_all(corpus.join(target))?;
        fs::write(corpus.join(target).join(format!("seed-{number}")), bytes)?;
    }
    Ok(())
}

fn save_with_details(machine: &Synthetic, folder: &Path) -> Result<()> {
    let writer = Synthetic::create(folder)?;
    writer.events().write(&machine.events)?;
    for (number, &record) in (0..).zip(&machine.records) {
        let instruction = (number % 3 > 0).then_some(VirtAddr(0x40_0000 + number));
        let details = RecordDetails { cpu: Some(1), instruction, ..RecordDetails::default() };
        writer.bus().write_detailed(record, &details)?;
    }
    writer.bus().write_uses(&vec![8; machine.records.len()])?;
    Ok(writer.finish()?)
}

fn machine() -> Synthetic {
    let mut machine = Synthetic::new(2);
    let task = machine.process(7, "seed");
    machine.mapping(task, 0x1000, 0x2000, "[heap]");
    machine.map_from(task, 0x1000, 0x10_0000, 0x2000, Origin::Fresh);
    let stack = machine.stack(&["grow", "main"]);
    machine.alloc(task, 0x1000, 0x800, stack);
    machine.program(task, ProgramEvent::Types(Box::new(pairs(stack))));
    machine.name_range(task, 0x1800, 0x100, "table");
    machine.begin_region(task, "work");
    (0..40).for_each(|line| machine.read(0x10_0000 + 192 * line));
    machine.end_region(task);
    machine.free(task, 0x1000);
    machine.unmap(task, 0x1000, 0x10_0000, 0x2000);
    machine.write(0x10_0000);
    machine
}

/// Says that `stack` allocates structures of two numbers.
fn pairs(stack: StackId) -> Types {
    let member = |name: &str, offset| Member { name: name.into(), offset, size: Some(8), of: 0 };
    let members = vec![member("key", 0), member("value", 8)];
    let shape = Shape::Members { name: "pair".into(), is_library: false, members };
    let types = vec![Type { size: 8, shape: Shape::Plain }, Type { size: 16, shape }];
    let elements = Elements { element: 1, start: 0, may_repeat: true, is_inferred: true };
    Types { types, allocations: vec![(stack, elements)], ..Types::default() }
}

/// A record of each kind.
fn ring() -> Vec<u8> {
    let records = Kind::ALL.iter().flat_map(|&kind| {
        let words = match kind {
            Kind::Thread | Kind::RegionEnd | Kind::FunctionEnter | Kind::FunctionExit => 0,
            Kind::Free | Kind::Unlock | Kind::Tag | Kind::RegionBegin => 1,
            Kind::Module | Kind::Stack | Kind::Alloc | Kind::Restore => 2,
            _ => 3,
        };
        let tag = Tag { words, ..Tag::new(kind, 0, 1) };
        [tag.to_word(), 1].into_iter().chain((0..words).map(|_| 0x6261))
    });
    records.flat_map(u64::to_ne_bytes).collect()
}
