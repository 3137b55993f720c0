//! Measures the runs of both sets alike.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hmtt_analysis::compare::{Metric, Run};
use hmtt_annotate::{Key, Keys};
use hmtt_vm::Hardware;

use super::gate;
use super::saved::Saved;
use crate::hardware;
use crate::input::{self, Selection};
use crate::setting::Setting;

/// The first run settles a metric or key that the user has left open.
pub struct Measurer<'a> {
    selection: &'a Selection,
    pub metric: Option<Metric>,
    pub keys: Option<Keys>,
    is_gate: bool,
    first: Option<Setting>,
    /// Each modelled one once.
    pub machines: Vec<Hardware>,
    pub has_saved_report: bool,
}

impl<'a> Measurer<'a> {
    pub fn new(
        selection: &'a Selection,
        metric: Option<Metric>,
        keys: Option<Keys>,
        is_gate: bool,
    ) -> Self {
        Self {
            selection,
            metric,
            keys,
            is_gate,
            first: None,
            machines: Vec::new(),
            has_saved_report: false,
        }
    }

    pub fn measure(&mut self, set: &[PathBuf]) -> Result<Vec<Run>> {
        let mut seen = HashSet::new();
        let measure = |path: PathBuf| {
            let (mut run, setting) = self.read(&path)?;
            let shown = path.display();
            if !seen.insert(path.canonicalize()?) {
                log::warn!(
                    "{shown} is in its set twice, which makes the result look surer than it is"
                );
            }
            self.check(&path, &run, &setting).with_context(|| format!("cannot compare {shown}"))?;
            // Every run would say the same.
            if let Some(left_out) = input::left_out(&run.trust).filter(|_| seen.len() == 1) {
                log::warn!("{shown}: {left_out}");
            }
            run.is_exact = setting.deterministic;
            Ok(run)
        };
        set.iter().flat_map(|path| hmtt_capture::set::runs(path)).map(measure).collect()
    }

    fn read(&mut self, path: &Path) -> Result<(Run, Setting)> {
        let failure = || format!("cannot compare {}", path.display());
        if let Some(saved) = Saved::read(path)? {
            self.has_saved_report = true;
            let own = saved.keys().with_context(failure)?;
            let keys = *self.keys.get_or_insert(if self.first.is_some() {
                Key::Process.into()
            } else {
                own
            });
            return saved
                .measure(self.metric.get_or_insert(Metric::Accesses), keys)
                .with_context(failure);
        }
        let trace = self.selection.open(path)?;
        let metric = self.metric.get_or_insert(if trace.has_bus() {
            Metric::Accesses
        } else {
            Metric::Time
        });
        if self.is_gate && metric.is_traffic() {
            self.keys.get_or_insert(Key::Site.into());
        }
        Ok((metric.measure(&trace, self.keys).with_context(failure)?, Setting::of(&trace)))
    }

    fn check(&mut self, path: &Path, run: &Run, setting: &Setting) -> Result<()> {
        let (shown, first) = (path.display(), &*self.first.get_or_insert_with(|| setting.clone()));
        if self.is_gate {
            gate::admit(run, setting, first)?;
            if !setting.deterministic {
                log::warn!(
                    "{shown} was not run with --deterministic, so its figures vary from run to run"
                );
            }
            if setting.kernel != first.kernel {
                log::warn!(
                    "{shown} ran on another kernel than the baseline, which changes the kernel's traffic"
                );
            }
        } else if let Some([own, first]) =
            setting.difference(first).filter(|_| self.has_saved_report)
        {
            log::warn!(
                "{shown} has {own}, and the first run has {first}, which may pass for a difference in the program"
            );
        }
        let is_new =
            |own: &Hardware| self.machines.iter().all(|known| hardware::differ(known, own));
        if let Some(own) = setting.hardware().filter(is_new) {
            if let Some(first) = self.machines.first() {
                let [first, own] = [first, &own].map(hardware::name);
                log::warn!(
                    "the machines differ, which may pass for a difference in the program: {shown} ran on {own}, \
                     and the first run on {first}; `hmtt info` shows their figures"
                );
            }
            self.machines.push(own);
        }
        if let Some(flaw) = input::incompleteness(&run.trust) {
            log::warn!("{shown} is incomplete, which may pass for a difference: {flaw}");
        }
        Ok(())
    }
}
