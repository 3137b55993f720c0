//! Where lines and fields are shown: `hmtt source`, the exports, analyses and comparisons.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use super::{GUEST, ask, build, name, place, reads, rows, trace};
use crate::support::{Case, Need, cases, fails, json, succeeds};

pub fn cases() -> Vec<Case> {
    cases![each_output_has_the_reports_lines_and_fields: [GUEST, Need::Program("callgrind_annotate"), Need::Seconds(30)]]
}

const CODE: &str = "sum += entries[i].flags";

fn each_output_has_the_reports_lines_and_fields(folder: &Path) {
    build(folder, "fields.c", "cc -O2 -g -o fast");
    trace(folder, &[], "./fast");
    let line = format!("read_typedef ({})", place("fields.c", CODE));
    let all = rows(folder, "line,field");
    let count = reads(all.iter().filter(|row| name(row, "line") == line));
    assert!(count >= 32_000, "{count}");
    for other in ["line,field --threads 1", "Line;FIELD --threads 2"] {
        assert!(rows(folder, other) == all, "{other}");
    }
    assert!(fails(&mut ask(folder, "report cap --by line,line")).contains("twice"));

    exports_agree(folder, &line, count);
    source_and_findings_select_what_a_report_does(
        folder,
        &all.iter().find(|row| name(row, "line") == line).unwrap()["pid"].to_string(),
    );
    let joined = format!("{line} | entry.flags");
    let analysis = json(&mut ask(folder, "analyze cache cap --by line,field"));
    assert!(analysis["by"] == "line,field" && analysis["rows"].to_string().contains(&joined));
    let comparison = json(&mut ask(folder, "compare cap --with cap --by line,field --min-share 0"));
    assert!(comparison["rows"].as_array().unwrap().iter().any(|row| row["name"] == joined));
    source_is_shown_as_far_as_it_can_be(folder, count);
}

fn exports_agree(folder: &Path, line: &str, count: u64) {
    let words = "export cap --format csv --process fast --site main --columns op,line,symbol,field,byte,bytes_used,in_kernel,instruction";
    let table = succeeds(&mut ask(folder, words));
    let start = format!("R,{line},read_typedef,entry.flags,20,4,0,0x");
    let own = Vec::from_iter(table.lines().filter_map(|row| row.strip_prefix(&start)));
    assert!(own.len() >= 31_900 && own.iter().all(|address| *address == own[0]), "{}", own.len());
    let header = |words| succeeds(&mut ask(folder, words)).lines().next().unwrap().to_owned();
    assert!(header("export cap --format csv --to 1us").ends_with(",unsure,line,symbol,field"));
    assert!(
        header("export cap --format csv --to 1us --columns default,cpu")
            .ends_with(",unsure,cpu,line,symbol,field")
    );

    succeeds(&mut ask(folder, "export cap --format callgrind -o profile"));
    let mut reader = Command::new("callgrind_annotate");
    let shown =
        succeeds(reader.args(["--threshold=100", "profile"]).current_dir(folder)).replace(',', "");
    let first_number = |text: &str| {
        let line =
            shown.lines().find(|line| line.contains(text)).unwrap_or_else(|| panic!("{shown}"));
        line.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    assert_eq!(first_number(CODE), count);
    assert_eq!(first_number("PROGRAM TOTALS"), reads(&rows(folder, "process")));
}

fn source_is_shown_as_far_as_it_can_be(folder: &Path, count: u64) {
    let shown =
        |words: &str| succeeds(&mut ask(folder, &format!("source cap {words}"))).replace(',', "");
    let text = shown("fields.c --context 1");
    let lines = Vec::from_iter(text.lines().map(str::trim).skip_while(|line| !line.contains(CODE)));
    assert!(
        lines[0].starts_with(&format!("{count} "))
            && ["6.2%", "6.3%"].iter().any(|it| lines[0].contains(it)),
        "{text}"
    );
    assert!(
        lines[1].contains("entry.flags of main (fields.c:") && lines[2].ends_with("return sum;"),
        "{text}"
    );
    assert!(!text.contains("newer") && !text.contains("missing"), "{text}");
    assert_eq!(shown("fields.c --top 1 --context 0").matches('|').count(), 1);
    assert!(fails(&mut ask(folder, "source cap other.c")).contains("fields.c"));

    let file = folder.join("fields.c");
    File::open(&file).unwrap().set_modified(SystemTime::now() + Duration::from_secs(9)).unwrap();
    assert!(shown("fields.c").contains("fields.c is newer than the program"));
    fs::create_dir(folder.join("moved")).unwrap();
    fs::rename(&file, folder.join("moved/fields.c")).unwrap();
    let text = shown("--top 0");
    assert!(text.contains("fields.c is missing") && !text.contains(CODE), "{text}");
    assert!(shown("moved/fields.c").contains(CODE));
}

fn source_and_findings_select_what_a_report_does(folder: &Path, pid: &str) {
    let total = |command: &str, flags: &str| {
        let text = succeeds(&mut ask(folder, &format!("{command} cap {flags}")));
        text.lines().find(|line| line.contains(" accesses: ")).unwrap().to_owned()
    };
    let by_pid = format!("--pid {pid} --shard 2/2");
    let length = json(&mut ask(folder, "info cap"))["length_ns"].as_u64().unwrap();
    let by_time = format!("--from {}ns --to {}ns", length / 2, length / 10 * 9);
    for command in ["source", "findings"] {
        let whole = total(command, "--threads 1 --layout ddr4 --cycle-ns 1");
        for flags in [&by_time, "--process fast --site bodies", "--object plain", &by_pid] {
            let own = total(command, flags);
            assert!(
                own == total("report", flags) && own != whole && !own.starts_with('0'),
                "{command} {flags}: {own}"
            );
        }
        for flags in ["--region none", "--during none"] {
            let message = fails(&mut ask(folder, &format!("{command} cap {flags}")));
            assert!(message.contains("has no region"));
        }
    }
}
