//! The page of a real run, held against the command.

use std::path::Path;

use super::browse;
use crate::support::{compile, compile_with_api, hmtt, succeeds};

const SQL: &str = "create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < 20000) \
                   select i, hex(randomblob(30)) as text from n; create index own on t(text);";

pub fn every_table_of_a_real_run_equals_the_report(folder: &Path) {
    compile_with_api(folder, "examples/analyses/sharing.c");
    compile::<&str>(folder, "examples/findings/fields.c", &[]);
    let script = format!(
        "./sharing; sleep 1; {} region query -- sqlite3 :memory: '{SQL}'; sleep 1; ./fields",
        crate::support::HMTT
    );
    let flags = [
        "run",
        "-o",
        "capture",
        "--machine=desktop",
        "--llc=512K",
        "--html=page.html",
        "--",
        "sh",
        "-c",
    ];
    succeeds(hmtt().args(flags).arg(script).current_dir(folder));
    for scenario in ["tables", "charts", "address", "narrow", "keyboard"] {
        browse(scenario, &folder.join("page.html"));
    }
}
