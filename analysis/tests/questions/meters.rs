use super::power::bursts;
use super::*;

fn with_log(machine: &Synthetic, log: impl AsRef<[u8]>, offset: &str) -> Result<Value, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, log).unwrap();
    let (meter, meter_offset) = (Some(file.path().into()), offset.parse().ok());
    let options = asked::power::Options { meter, meter_offset, ..Default::default() };
    try_ask(machine, Filter::default(), Question::from(options))
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let machine = bursts("...");
    let utf16 = "\u{feff}time\tpower\n0\t1.5\n0.001\t2.5\n0.002\t4\n".encode_utf16();
    let texts = [
        "time (s),power (W)\n0,1.5\n0.001,2.5\n0.002,4\n",
        "\u{feff}Bench 3\r\n\r\nTIME [ms];POWER [W]\r\n0;1,5\r\n;\r\n1;2,5\r\n2;4\r\nTotal;8\r\n",
        "power_mW,time_us\n4000,2000\n\"1,500.0\",0\n2.5e3,1000\n",
        "Time,Voltage,Current\nms,V,mA\n0,2,750\n1,2,1250\n2,2,2000\n",
        "Time (h),Power (dBm)\n0,31.7609\n2.777778e-7,33.9794\n5.555556e-7,36.0206\n",
        "time,power\ns,dBW\n0,1.7609\n0.001,3.9794\n0.002,36.0206 dBm\n",
        "time,Power (mW) ch1,Power factor\n0,1500,1\n0.001,2500,1\n0.002,4000,1\n",
        "time,Power used (mJ)\n0,10\n0.001,11.5\n0.002,14\n0.003,18\n",
        "time,energy (mJ)\n0,10\n0.001,11.5\n0.002,14\n0.003,18\n",
        "time,power\n14:03:20.000,1.5 W\n14:03:20.001,2500mW\n14:03:20.002,4 W\n",
        "time,power\n23:59:59.999,1.5\n00:00:00.000,2.5\n00:00:00.001,4\n",
        "time,power\n1/3/26 2:03:20.000 PM,1.5\n1/3/26 2:03:20.001 PM,2.5\n1/3/26 2:03:20.002 PM,4\n",
        "time,power\n12/03/2026 23:59:59.999,1.5\n13/03/2026 00:00:00,2.5\n13/03/2026 00:00:00.001,4\n",
        "time,power\n1 Oct 2026 14:03:20,1.5\n01-Oct-2026 14:03:20.001,2.5\n\"Oct 1, 2026 14:03:20.002\",4\n",
        "Timestamp (days),power\n46082.5,1.5\n46082.500000011574,2.5\n46082.500000023148,4\n",
        "timestamp,watts\n2026-03-01T14:03:20.000Z,1.5\n2026-03-01T14:03:20.001Z,2.5\n2026-03-01T14:03:20.002Z,4\n",
    ];
    for log in texts
        .map(|text| text.as_bytes().to_vec())
        .into_iter()
        .chain([utf16.flat_map(u16::to_le_bytes).collect()])
    {
        println!("{}", String::from_utf8_lossy(&log));
        let timeline = &with_log(&machine, &log, "").unwrap()["timeline"];
        for (millisecond, milliwatts) in [1500.0, 2500.0, 4000.0].into_iter().enumerate() {
            assert_near(&timeline[millisecond]["meter_mw"], milliwatts, 0.002);
        }
    }
}

#[test]
fn an_unclear_log_is_refused_with_the_cause() {
    let machine = bursts(".");
    for (log, cause) in [
        ("0,1\n1,2\n", "no header row"),
        ("time,power\n0,1\n", "fewer than two readings"),
        ("time,power\n0,1\n1,high\n", "line 3"),
        ("time;power\n0;1,234\n1;2,345\n", "ambiguous"),
        ("time,power\n0,1,5\n1,2,5\n", "is a comma unquoted"),
        ("time,Power (hp)\n0,1\n1,2\n", "cannot be turned into watts"),
        ("time,power\ns,%\n0,1\n1,2\n", "cannot be turned into watts"),
        ("time (ticks),power\n0,1\n1,2\n", "cannot be turned into seconds"),
        ("timestamp,power\n46082.5,1\n46082.6,2\n", "a spreadsheet's days"),
        ("time,power\n1/3/2026 23:59:59,1\n2/3/2026 00:00:00,2\n", "the day or the month"),
        ("time,cpu power,dram power\n0,1,2\n1,1,2\n", "--meter-column"),
    ] {
        let error = with_log(&machine, log, "").unwrap_err();
        assert!(error.contains(cause), "{log}: {error}");
    }
    let late = with_log(&machine, "time,power\n0,1\n1,2\n", "5s").unwrap_err();
    assert!(late.contains("do not overlap"), "{late}");
}

#[test]
fn rows_without_a_time_or_a_reading_are_counted() {
    let log = "time,power\n,1\n0,1\n,2\n0.001,\n,\nNaN,2\n#N/A,2\n-,2 W\n# 7,2\ntime,power\n\
               0.002,3\nTotal,6\n";
    let result = with_log(&bursts("..."), log, "").unwrap().to_string();
    assert!(result.contains("6 of the meter's rows lack a time or a reading"), "{result}");
}

#[test]
fn a_title_that_may_hold_an_unknown_unit_gets_a_note() {
    for (title, is_noted) in [("Power (erg/s)", true), ("Power (W)", false), ("Power", false)] {
        let result = with_log(&bursts("."), format!("time,{title}\n0,1\n1,2\n"), "").unwrap();
        assert_eq!(result.to_string().contains("bare numbers are watts"), is_noted, "{title}");
    }
}

#[test]
fn fitting_finds_when_the_meter_started() {
    let pattern = "..#...##.#....###.#.";
    let watts = ".....".chars().chain(pattern.chars()).map(|mark| if mark == '#' { 9 } else { 7 });
    let rows = watts.enumerate().map(|(millisecond, watts)| format!("{millisecond},{watts}\n"));
    let log = format!("time (ms),power\n{}", rows.collect::<String>());
    let result = with_log(&bursts(pattern), log, "fit").unwrap();
    assert_near(&result["meter_offset_ns"], -5e6, 0.02);
    assert_near(&result["measured"][0]["correlation"], 1.0, 0.02);
}

#[test]
fn no_damage_to_a_log_causes_a_panic() {
    let (machine, mut random) = (bursts(".."), fastrand::Rng::with_seed(1));
    for _ in 0..200 {
        let mut log = b"time (ms);power (W)\n0;1,5\n1;2.500,5\n2;1e3\n12:00:01;4\n".to_vec();
        for _ in 0..3 {
            let at = random.usize(..log.len());
            log[at] = random.choice(*b"0123456789.,;:-e\"\n\xff ").unwrap();
        }
        if let Err(error) = with_log(&machine, log, "") {
            assert!(
                error.contains("header") || error.contains("line") || error.contains("--meter"),
                "{error}"
            );
        }
    }
}
