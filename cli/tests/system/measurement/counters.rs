use std::path::Path;

use hmtt_annotate::synthetic::Synthetic;
use hmtt_protocol::event::{Body, MeasurementEvent};

use crate::support::{Case, cases, hmtt, json, succeeds};

pub fn cases() -> Vec<Case> {
    cases![multiplexed_counters_are_scaled_and_missing_ones_are_not_zero]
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
