use std::path::Path;

use hmtt_capture::classic::{Layout, Writer};
use hmtt_protocol::{PhysAddr, VirtAddr};

use super::rig::{Stored, records};
use crate::support::{Case, cases, fails, hmtt, succeeds};

pub fn cases() -> Vec<Case> {
    cases![a_classic_trace_is_imported_once_its_layout_is_named]
}

fn a_classic_trace_is_imported_once_its_layout_is_named(folder: &Path) {
    let mut writer = Writer::create(folder.join("x.trace"), Layout::DDR4).unwrap();
    writer.map(7, VirtAddr(0x1000), PhysAddr(4 << 30), 4096).unwrap();
    records(0..500).into_iter().try_for_each(|record| writer.access(record)).unwrap();
    writer.finish().unwrap();
    let import = |arguments: &[&str]| {
        let mut command = hmtt();
        command.current_dir(folder).args(["import", "-o", "capture"]).args(arguments);
        command
    };
    assert!(fails(&mut import(&["x.trace"])).contains("--layout"));
    assert!(fails(&mut import(&["x.kt"])).contains("name the .trace"));
    let arguments = ["x.kt", "x.trace", "--layout", "ddr4", "--cycle-ns", "1.25ns"];
    succeeds(&mut import(&arguments));
    assert!(fails(&mut import(&arguments)).contains("exists"));
    let stored = Stored::read(&folder.join("capture"));
    assert!(stored.records == records(0..500) && stored.capture.manifest().cycle_ns == 1.25);
}
