use std::path::Path;
use std::process::Command;

use hmtt_annotate::synthetic::Synthetic;
use hmtt_protocol::event::{Body, MeasurementEvent};
use hmtt_sync_user::program::Settings;

use crate::program::api;
use crate::program::daemon::{Daemon, build};
use crate::support::{Case, Need, cases, compile, hmtt, json, succeeds};

pub fn cases() -> Vec<Case> {
    cases![
        record_counts_a_page_fault_for_each_new_page: [Need::Root],
        run_counts_a_page_fault_for_each_new_page: [Need::Guest("6.1")],
        both_kinds_of_core_of_a_hybrid_cpu_count,
        a_library_that_reads_no_counters_is_named: [Need::Root],
        multiplexed_counters_are_scaled_and_missing_ones_are_not_zero,
    ]
}

fn count_faults(folder: &Path, subcommand: &str) -> serde_json::Value {
    let program =
        compile(folder, "cli/tests/system/measurement/faults.c", &api::flags(folder, &[]));
    let counters = "task-clock,Page_Faults,context-switches,cycles";
    let mut command = hmtt();
    command.current_dir(folder).args([subcommand, "-o", "cap", "--counters", counters, "--"]);
    succeeds(command.arg(program));
    let result = json(hmtt().arg("counters").arg(folder.join("cap")));
    let count =
        |region: &str, name: &str| result["regions"][region]["counters"][name]["value"].as_f64();
    let pages =
        [("inner", 500), ("threads", 300), ("child", 200), ("replaced", 400), ("closed", 50)];
    for (region, pages) in pages {
        assert_eq!(count(region, "page-faults"), Some(pages.into()), "{region}: {result}");
        assert!(count(region, "task-clock") > Some(0.0), "{region}: {result}");
    }
    assert!(count("outer", "page-faults") > Some(500.0), "{result}");
    assert!(count("sleep", "context-switches") >= Some(1.0), "{result}");
    let closed = &result["regions"]["closed"];
    assert!(
        closed["entries"] == 2 && closed["counters"]["page-faults"]["entries"] == 1,
        "{closed}"
    );
    result
}

fn record_counts_a_page_fault_for_each_new_page(folder: &Path) {
    count_faults(folder, "record");
}

fn run_counts_a_page_fault_for_each_new_page(folder: &Path) {
    assert_eq!(count_faults(folder, "run")["missing"], serde_json::json!(["cycles"]));
}

fn both_kinds_of_core_of_a_hybrid_cpu_count(folder: &Path) {
    let flags = api::flags(folder, &[]);
    let flags: Vec<&str> = flags.iter().map(String::as_str).chain(["-rdynamic"]).collect();
    let counters = "cycles,instructions".parse().unwrap();
    let settings = Settings { counters, core_kinds: vec![4, 10], ..Settings::default() };
    let mut program = Command::new(build(folder, "hybrid.c", &flags));
    let recording = Daemon::spawn(folder, settings, &mut program).finish();
    let [
        MeasurementEvent::CounterMissing { counter: on_big_cores_only },
        MeasurementEvent::Counter { value: 1600, enabled_ns: 1000, running_ns: 1000, .. },
    ] = &recording.measurements[..]
    else {
        panic!("{:?}", recording.measurements);
    };
    assert_eq!(recording.names[on_big_cores_only], "cycles");
}

fn a_library_that_reads_no_counters_is_named(folder: &Path) {
    let mut command = hmtt();
    command.current_dir(folder).args(["record", "-o", "cap", "--counters", "page-faults", "--"]);
    succeeds(command.arg(build(folder, "released.c", &[])));
    assert!(succeeds(hmtt().arg("info").arg(folder.join("cap"))).contains("reads no counters"));
}

fn multiplexed_counters_are_scaled_and_missing_ones_are_not_zero(folder: &Path) {
    let mut machine = Synthetic::new(1);
    let task = machine.process(100, "solver");
    let (counter, absent) = (machine.name("cycles"), machine.name("cache-misses"));
    machine.event(
        task,
        Body::Measurement(MeasurementEvent::CounterMissing { counter: absent }),
        false,
    );
    let end = |machine: &mut Synthetic, region, value, running_ns| {
        let region = machine.name(region);
        let reading =
            MeasurementEvent::Counter { region, counter, value, enabled_ns: 1000, running_ns };
        machine.event(task, Body::Measurement(reading), false);
        machine.end_region(task);
    };
    for (value, running_ns) in [(300, 500), (0, 0)] {
        machine.begin_region(task, "step");
        machine.begin_region(task, "brief");
        end(&mut machine, "brief", 0, 0);
        end(&mut machine, "step", value, running_ns);
    }
    machine.begin_region(task, "never ends");
    machine.clock();
    let capture = folder.join("capture");
    machine.save(&capture).unwrap();

    let result = json(hmtt().arg("counters").arg(&capture));
    let step = &result["regions"]["step"];
    assert_eq!(step["entries"], 2);
    assert_eq!(step["counters"]["cycles"]["value"], 1200.0);
    assert_eq!(step["counters"]["cycles"]["share_counted"], 0.25);
    assert_eq!(&result["total"], step);
    assert!(result["regions"]["brief"]["counters"]["cycles"]["value"].is_null());
    assert_eq!(result["incomplete"], 1);
    let table = succeeds(hmtt().arg("counters").arg(&capture));
    for expected in ["1,200 (25% counted)", "not counted", "cache-misses is missing"] {
        assert!(table.contains(expected), "{table}");
    }
}
