//! Which tests make up which cell, and the Markdown that shows them.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::runner::{Tests, Verdict, build_hmtt};
use super::systems::{KERNELS, Kernel, QEMUS, Qemu};
use crate::install;

struct Column {
    name: &'static str,
    title: &'static str,
    has_test: fn(&str) -> bool,
}

/// Of the tests that are made for each kernel.
const KERNEL_COLUMNS: [Column; 4] = [
    Column {
        name: "page-tables",
        title: "Page tables",
        has_test: |test| test.starts_with("page_tables::") && !test.contains("accuracy"),
    },
    Column {
        name: "module",
        title: "Module",
        has_test: |test| test.starts_with("kernel_module::"),
    },
    Column { name: "dma", title: "DMA", has_test: |test| test.starts_with("hooks::dma") },
    Column {
        name: "accuracy",
        title: "Accuracy",
        has_test: |test| test.contains("accuracy") || test.contains("the_kernels_memory"),
    },
];

/// Of the tests that take the default kernel.
const QEMU_COLUMNS: [Column; 6] = [
    Column {
        name: "cpus",
        title: "Accuracy on 2 CPUs",
        has_test: |test| test == "virtual_card::a_pipeline_on_two_cpus_meets_the_bar",
    },
    Column {
        name: "addresses",
        title: "Physical addresses",
        has_test: |test| test.starts_with("virtual_card::physical_addresses_agree_with_pagemap"),
    },
    Column {
        name: "disk",
        title: "`--disk`",
        has_test: |test| test == "virtual_card::the_disks_accesses_are_told_from_the_cpus",
    },
    Column {
        name: "deterministic",
        title: "`--deterministic`",
        has_test: |test| test == "virtual_card::two_deterministic_runs_give_one_trace",
    },
    Column {
        name: "machine",
        title: "Flushes, and CPUs side by side",
        has_test: |test| {
            ["machine::flushes_", "machine::two_cpus_"].iter().any(|it| test.starts_with(it))
        },
    },
    Column {
        name: "parts",
        title: "What is left out",
        has_test: |test| {
            ["parts::only_a_region", "parts::a_stretch", "parts::the_shim"]
                .iter()
                .any(|it| test.starts_with(it))
        },
    },
];

struct Row {
    versions: [String; 2],
    cells: Vec<Verdict>,
}

/// `names` choose rows, columns or both. With none of a kind, all of it are taken.
pub fn run(names: &[String], only_fetch: bool) -> Result<()> {
    let kernel_name = |kernel: &Kernel| format!("linux-{}", kernel.name);
    let qemu_name = |qemu: &Qemu| format!("qemu-{}", qemu.series);
    let rows: Vec<_> = KERNELS.iter().map(kernel_name).chain(QEMUS.iter().map(qemu_name)).collect();
    let columns: Vec<_> =
        KERNEL_COLUMNS.iter().chain(&QEMU_COLUMNS).map(|it| it.name.to_owned()).collect();
    if let Some(name) = names.iter().find(|name| !rows.contains(name) && !columns.contains(name)) {
        bail!("{name} is no row ({}) and no column ({})", rows.join(", "), columns.join(", "));
    }
    let is_chosen = |name: &str, kind: &[String]| {
        names.iter().any(|it| it == name) || !names.iter().any(|it| kind.contains(it))
    };
    let [kernel_columns, qemu_columns] = [&KERNEL_COLUMNS[..], &QEMU_COLUMNS]
        .map(|all| all.iter().filter(|it| is_chosen(it.name, &columns)).collect::<Vec<_>>());

    install::packages(install::BASE)?;
    let matrix = Matrix { hmtt: &build_hmtt()?, only_fetch };
    let kernels = KERNELS.iter().filter(|kernel| is_chosen(&kernel_name(kernel), &rows));
    let kernel_rows = matrix.rows(kernels.map(|it| (it, it.qemu)), &kernel_columns, true)?;
    let qemus = QEMUS.iter().filter(|qemu| is_chosen(&qemu_name(qemu), &rows));
    let qemu_rows = matrix.rows(qemus.map(|it| (&KERNELS[0], it)), &qemu_columns, false)?;
    if only_fetch {
        return Ok(());
    }

    print!("{}{}", markdown(&kernel_columns, &kernel_rows), markdown(&qemu_columns, &qemu_rows));
    let worst = kernel_rows.iter().chain(&qemu_rows).flat_map(|row| &row.cells).max();
    ensure!(worst.is_some(), "those rows have none of those columns");
    ensure!(worst == Some(&Verdict::Passed), "not every cell has passed");
    Ok(())
}

struct Matrix<'a> {
    hmtt: &'a Path,
    only_fetch: bool,
}

impl Matrix<'_> {
    fn rows<'a>(
        &self,
        pairs: impl Iterator<Item = (&'a Kernel, &'a Qemu)>,
        columns: &[&Column],
        tests_name_the_kernel: bool,
    ) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for (kernel, qemu) in pairs.filter(|_| !columns.is_empty()) {
            let (release, (qemu, path)) = (kernel.fetch(self.hmtt)?, qemu.fetch()?);
            eprintln!("Linux {release} on QEMU {qemu}");
            if self.only_fetch {
                continue;
            }
            let tests = Tests { series: kernel.name, path };
            let ending = format!("_on_linux_{}", kernel.name.replace('.', "_"));
            let names = tests.names()?;
            let names = names.iter().map(String::as_str).filter(|name| {
                name.ends_with(&ending) == tests_name_the_kernel
                    && columns.iter().any(|column| (column.has_test)(name))
            });
            let verdicts = tests.run(&names.collect::<Vec<_>>());
            let cells = columns.iter().map(|column| column.verdict(&verdicts)).collect();
            rows.push(Row { versions: [release, qemu], cells });
        }
        Ok(rows)
    }
}

impl Column {
    fn verdict(&self, verdicts: &[(&str, Verdict)]) -> Verdict {
        let own = verdicts.iter().filter(|(test, _)| (self.has_test)(test));
        own.map(|&(_, verdict)| verdict).max().unwrap_or(Verdict::NoTest)
    }
}

fn markdown(columns: &[&Column], rows: &[Row]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let titles: Vec<&str> = columns.iter().map(|column| column.title).collect();
    let rule = "---|".repeat(2 + columns.len());
    let line = |Row { versions: [kernel, qemu], cells }: &Row| {
        let cells: Vec<String> = cells.iter().map(Verdict::to_string).collect();
        format!("| {kernel} | {qemu} | {} |\n", cells.join(" | "))
    };
    let lines: String = rows.iter().map(line).collect();
    format!("\n| Linux | QEMU | {} |\n|{rule}\n{lines}", titles.join(" | "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_shows_the_worst_of_its_own_tests() {
        let verdicts = [
            ("page_tables::one", Verdict::Passed),
            ("page_tables::another", Verdict::Skipped),
            ("page_tables::accuracy_holds", Verdict::Passed),
            ("hooks::dma_is_placed", Verdict::Failed),
        ];
        let columns = KERNEL_COLUMNS.each_ref();
        let cells = columns.map(|column| column.verdict(&verdicts)).into();
        let table = markdown(&columns, &[Row { versions: ["6.1".into(), "7.2".into()], cells }]);
        let row = "| 6.1 | 7.2 | **skipped** | **no test** | **failed** | passed |\n";
        assert!(table.ends_with(&format!("|---|---|---|---|---|---|\n{row}")), "{table}");
    }
}
