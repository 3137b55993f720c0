//! The columns that tell an access's actor, its details and its doubts.

use std::path::Path;

use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_capture::{AccessKind, RecordDetails};
use hmtt_protocol::event::{DmaAction, DmaDirection, KernelEvent};
use hmtt_protocol::{BusRecord, Cycles, Op, PhysAddr, VirtAddr};

use super::{export, scene};
use crate::files::{assert_says, shell};
use crate::support::{Case, cases, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        the_actor_is_told_apart_from_the_owner,
        details_are_columns_where_a_capture_has_them,
        an_access_whose_address_is_in_doubt_keeps_its_process,
    ]
}

fn rows(machine: &Synthetic, folder: &Path, columns: &str) -> String {
    machine.save(&folder.join("capture")).unwrap();
    let all = succeeds(export(&folder.join("capture"), "csv").args(["--columns", columns]));
    all.strip_prefix(&format!("{columns}\n")).unwrap().into()
}

fn the_actor_is_told_apart_from_the_owner(folder: &Path) {
    let mut machine = Synthetic::default();
    let owner = machine.process(10, "owner");
    machine.map(owner, 0x5000, 0x10_0000, 0x1000);
    machine.read(0x10_0000);
    machine.process(20, "gdb");
    machine.read(0x10_0000);
    machine.kernel(Task::NONE, KernelEvent::Device { device: 1, name: "nvme0".into() });
    machine.dma(DmaAction::Map, DmaDirection::FromDevice, 0x10_0000, 0x1000);
    machine.write(0x10_0000);
    let columns = "pid,actor,actor_pid,actor_process,actor_tid,actor_thread,actor_device";
    assert_eq!(
        rows(&machine, folder, columns),
        "10,process,10,owner,10,owner,\n10,kernel,20,gdb,20,gdb,\n10,device,,,,,nvme0\n"
    );
    let header = |columns: &[&str]| {
        let all = succeeds(export(&folder.join("capture"), "csv").args(columns));
        all.lines().next().unwrap().to_owned()
    };
    assert!(header(&[]).ends_with(",function,unsure,line,symbol,field"));
    assert_eq!(
        header(&["--columns", "default,actor"]),
        header(&[]).replace(",unsure,", ",unsure,actor,")
    );
}

fn details_are_columns_where_a_capture_has_them(folder: &Path) {
    let (mut machine, capture) = (Synthetic::default(), folder.join("detailed"));
    let writer = Synthetic::create(&capture).unwrap();
    machine.move_to(&writer).unwrap();
    let known = RecordDetails {
        cpu: Some(3),
        instruction: Some(VirtAddr(0xffff_ffff_8100_0010)),
        in_kernel: Some(true),
        byte: Some(8),
        kind: Some(AccessKind::WriteBack),
        bytes_used: Some(16),
        latency: Some(200),
        weight: Some(1000),
        ..RecordDetails::default()
    };
    for (line, details) in [(0, RecordDetails::default()), (64, known)] {
        let record = BusRecord::new(Cycles(machine.cycle), PhysAddr(0x10_0000 + line), Op::Write);
        writer.bus().write_detailed(record, &details).unwrap();
    }
    machine.finish(&writer).unwrap();
    let columns = "paddr,cpu,instruction,in_kernel,byte,kind,bytes_used,latency,weight";
    let script = format!("hmtt export detailed --format csv --columns {columns} 2>&1");
    assert_eq!(
        succeeds(&mut shell(folder, &script)),
        format!(
            "{columns}\n0x100000,,,,,,,,\n0x100040,3,0xffffffff81000010,1,8,write-back,16,200,1000\n"
        )
    );
    scene::small(folder);
    let script = "hmtt export capture --format parquet --columns op,latency -o out 2>&1";
    assert_says(&succeeds(&mut shell(folder, script)), "the capture has no latency");
}

fn an_access_whose_address_is_in_doubt_keeps_its_process(folder: &Path) {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "mover");
    machine.map(task, 0x5000, 0x10_0000, 0x1000);
    machine.unmap(task, 0x5000, 0x10_0000, 0x1000);
    machine.map(task, 0x9000, 0x10_0000, 0x1000);
    machine.write(0x10_0000);
    assert_eq!(rows(&machine, folder, "class,pid,vaddr,unsure"), "attributed,10,,vaddr\n");
    let said = succeeds(&mut shell(folder, "hmtt export capture --format classic -o x 2>&1"));
    assert_says(&said, "whose address is in doubt: 1");
}
