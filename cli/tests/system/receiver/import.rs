use std::path::Path;
use std::process::Command;

use hmtt_capture::classic::{Layout, Writer};
use hmtt_protocol::event::{Body, Event, MeasurementEvent};
use hmtt_protocol::{PhysAddr, VirtAddr};

use super::rig::{Stored, records};
use crate::samples;
use crate::support::{Case, Need, cases, fails, hmtt, json, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        a_classic_trace_is_imported_once_its_layout_is_named,
        samples_are_those_that_perf_script_lists: [Need::Custom(perf_samples_faults)],
        details_are_those_that_perf_script_lists: [Need::Custom(perf_samples_faults)],
        perfs_header_gives_the_cpus: [Need::Custom(perf_samples_faults)],
        samples_have_no_use_for_a_cycles_length: [Need::Custom(perf_samples_faults)],
        a_recording_that_cannot_be_read_names_what_would_do: [Need::Custom(perf_samples_faults)],
    ]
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

/// Page faults are sampled as loads are, and need no hardware.
const RECORD: &str = "perf record --no-buildid --no-bpf-event -c 1 -d --phys-data";

fn shell(folder: &Path, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.current_dir(folder).args(["-c", script]);
    command
}

fn perf_samples_faults() -> Option<String> {
    let script = format!("{RECORD} -e minor-faults -o - -- true");
    let works = shell("/".as_ref(), &script).output().is_ok_and(|out| out.status.success());
    (!works).then(|| "needs perf, and the right to see physical addresses".into())
}

fn samples_are_those_that_perf_script_lists(folder: &Path) {
    let forms = [
        "-e minor-faults -o data",
        "-e minor-faults -g -z -o data",
        "-e minor-faults --sample-cpu -W --user-regs=ip,sp --intr-regs=ax -o - >data",
        "-e minor-faults,page-faults --call-graph dwarf,64 -z -o - >data",
        "-e '{minor-faults,major-faults}:S' --no-inherit -o data",
    ];
    for (number, form) in forms.into_iter().enumerate() {
        let folder = &folder.join(number.to_string());
        std::fs::create_dir(folder).unwrap();
        succeeds(&mut shell(folder, &format!("{RECORD} {form} -- sh -c 'seq 30000 | sort >out'")));
        let listed = succeeds(&mut shell(folder, "perf script -G -i data -F tid,addr,phys_addr"));
        let mut expected: Vec<Vec<&str>> =
            listed.lines().map(|line| line.split_whitespace().collect()).collect();

        succeeds(hmtt().current_dir(folder).args(["import", "data", "-o", "capture"]));
        let sample = |event: &Event| match event.body {
            Body::Measurement(MeasurementEvent::Sample { vaddr, paddr, .. }) => {
                let paddr = paddr.unwrap_or_default();
                Some([event.tid.to_string(), format!("{:x}", vaddr.0), format!("{:x}", paddr.0)])
            }
            _ => None,
        };
        let events = Stored::read(&folder.join("capture")).events;
        let mut found: Vec<_> = events.iter().filter_map(sample).collect();
        found.sort();
        expected.sort();
        assert!(found.len() > 50, "{form}");
        assert_eq!(found.iter().map(|sample| &sample[..]).collect::<Vec<_>>(), expected, "{form}");
    }
}

fn details_are_those_that_perf_script_lists(folder: &Path) {
    // Reading into fresh memory makes the kernel fault too.
    let program = "dd if=/dev/zero of=/dev/null bs=1M count=1";
    let record = RECORD.replace("-c 1", "-c 3 --sample-cpu");
    succeeds(&mut shell(folder, &format!("{record} -e minor-faults -o data -- {program}")));
    let listed = succeeds(&mut shell(folder, "perf script -i data -F cpu,misc,period,addr,ip"));
    let expected = samples::listed_details(&listed);
    assert!(expected.iter().any(|details| details.in_kernel == Some(true)));

    succeeds(hmtt().current_dir(folder).args(["import", "data", "-o", "capture"]));
    assert_eq!(samples::stored_details(&folder.join("capture")), expected);
}

fn perfs_header_gives_the_cpus(folder: &Path) {
    for output in ["data", "- >data"] {
        let script = format!(
            "{RECORD} -e minor-faults -o {output} -- true
             perf report --header -i data | sed -n 's/^# nrcpus online : //p'"
        );
        let online: u64 = succeeds(&mut shell(folder, &script)).trim().parse().unwrap();
        let info = json(hmtt().arg("info").arg(folder.join("data")));
        assert_eq!(info["cpus"], online);
        assert_eq!(info["trust"]["ambiguous"], 0);
        let events = succeeds(hmtt().arg("events").arg(folder.join("data")));
        assert!(events.contains(&format!("\"cpus\":{online},")));
    }
}

fn samples_have_no_use_for_a_cycles_length(folder: &Path) {
    succeeds(&mut shell(folder, &format!("{RECORD} -e minor-faults -o data -- true")));
    let arguments = ["import", "data", "--cycle-ns", "7", "-o", "new"];
    let said = hmtt().args(arguments).current_dir(folder).output().unwrap().stderr;
    let said = String::from_utf8_lossy(&said);
    assert!(said.contains("--cycle-ns is for a classic X.trace; this capture has its own: 1 ns"));
}

fn a_recording_that_cannot_be_read_names_what_would_do(folder: &Path) {
    let info = |form: &str| {
        let script = format!("rm -rf data; {RECORD} -e minor-faults {form} -o data -- true");
        succeeds(&mut shell(folder, &script));
        let mut command = hmtt();
        command.arg("info").arg(folder.join("data"));
        command
    };
    assert!(fails(&mut info("--threads")).contains("record again without that option"));
    assert!(fails(&mut info("--per-thread")).contains("record again with --timestamp"));
    assert!(json(&mut info("--per-thread --timestamp"))["records"].as_u64() > Some(10));
}
