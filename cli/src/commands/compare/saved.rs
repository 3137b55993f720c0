//! A report that `hmtt report --json` has printed, in place of a capture.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hmtt_analysis::compare::{Metric, Run};
use hmtt_annotate::{Key, Keys, Label, Trust};
use serde::Deserialize;

use crate::setting::Setting;

const LARGEST: u64 = 64 << 20;

#[derive(Deserialize)]
pub struct Saved {
    rows: Vec<Row>,
    trust: Trust,
    by: Option<String>,
    run: Option<Setting>,
}

#[derive(Deserialize)]
struct Row {
    name: String,
    reads: u64,
    writes: u64,
    stall_ns: Option<u64>,
}

impl Saved {
    /// `None` if `path` is some kind of capture.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        if !path.is_file() || !Self::may_be(path) {
            return Ok(None);
        }
        let text = hmtt_files::read_text(path, LARGEST)
            .with_context(|| format!("cannot read {}", path.display()))?;
        serde_json::from_str(&text)
            .with_context(|| format!("{} is no report of `hmtt report --json`", path.display()))
    }

    /// By its name, or else by its start.
    fn may_be(path: &Path) -> bool {
        let start = || {
            std::fs::File::open(path)
                .and_then(|file| std::io::read_to_string(std::io::Read::take(file, 64)))
        };
        path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"))
            || start()
                .is_ok_and(|text| text.trim_start_matches('\u{feff}').trim_start().starts_with('{'))
    }

    pub fn keys(&self) -> Result<Keys> {
        let text =
            self.by.as_ref().context("it does not name its key: save it again with this hmtt")?;
        let keys: Keys = text.parse().map_err(|why| anyhow!("its key is {text:?}, but {why}"))?;
        if let Some(key) =
            keys.iter().find(|it| matches!(it, Key::Object | Key::Thread | Key::Page))
        {
            bail!("its rows by {key} have other names in every run: save it by site");
        }
        Ok(keys)
    }

    pub fn measure(self, metric: &Metric, wanted: Keys) -> Result<(Run, Setting)> {
        let keys = self.keys()?;
        ensure!(keys == wanted, "it is a report by {keys}, and the comparison is by {wanted}");
        let setting =
            self.run.context("it does not name its machine: save it again with this hmtt")?;
        let all = self
            .rows
            .iter()
            .fold(0, |all: u64, row| all.saturating_add(row.reads).saturating_add(row.writes));
        ensure!(
            all == self.trust.accesses,
            "its rows do not add up to its accesses: save it again"
        );
        let value = |row: Row| {
            let value = match metric {
                Metric::Accesses => row.reads as f64 + row.writes as f64,
                Metric::Reads => row.reads as f64,
                Metric::Writes => row.writes as f64,
                Metric::Stall => row.stall_ns.context("it has no stalls")? as f64,
                _ => bail!("a saved report has no {metric}: compare the captures"),
            };
            Ok((row.name, value))
        };
        let own = self
            .rows
            .into_iter()
            .filter(|row| row.name.split(Label::JOINT).all(|part| part != Label::TRACER));
        let mut run: Run = own.map(value).collect::<Result<_>>()?;
        run.trust = self.trust;
        Ok((run, setting))
    }
}
