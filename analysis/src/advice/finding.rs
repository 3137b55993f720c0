//! One thing to change.

use hmtt_annotate::{Catalogue, Group};
use serde::Serialize;

use super::scale::Scale;
use super::words::{count, share, time};
use crate::survey::Data;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pattern {
    LargeStride,
    LittleUse,
    DependentMisses,
    PageClearing,
    TlbWalks,
    Conflicts,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub pattern: Pattern,
    /// Its row by site.
    pub data: String,
    /// The row by line of the code that does it most, if the capture tells.
    pub line: Option<String>,
    /// The rows by field that its misses reach for, the busiest first.
    pub fields: Vec<String>,
    pub title: String,
    pub evidence: String,
    pub advice: String,
    pub gain: String,
    /// At most so much time and traffic can be saved. `None` if the capture has no stalls.
    pub gain_ns: Option<u64>,
    pub gain_accesses: u64,
    /// What it is ranked by.
    #[serde(skip)]
    pub(super) lost_ns: u64,
    #[serde(skip)]
    pub(super) subject: Data,
}

impl Finding {
    /// Whether this row by site has its data.
    pub fn is_about(&self, site: Group, catalogue: &Catalogue) -> bool {
        Data::of(site, catalogue) == Some(self.subject)
    }

    /// With no words yet but those of its gain.
    pub(super) fn new(
        pattern: Pattern,
        (subject, catalogue): (Data, &Catalogue),
        [time_ns, accesses]: [u64; 2],
        scale: &Scale,
    ) -> Self {
        let gain_ns = scale.machine.is_some().then_some(time_ns);
        let of_time = gain_ns.map(|gain| match gain <= scale.run_ns {
            true => format!(
                "{} ({}) of the program's {}",
                time(gain),
                share(gain, scale.run_ns),
                time(scale.run_ns)
            ),
            // Several CPUs wait at once.
            false => format!(
                "{} of waiting, some of it side by side, in the program's {}",
                time(gain),
                time(scale.run_ns)
            ),
        });
        let of_traffic = (100 * accesses >= scale.accesses || gain_ns.is_none()).then(|| {
            format!(
                "{} accesses ({} of the traffic)",
                count(accesses),
                share(accesses, scale.accesses)
            )
        });
        let gains = Vec::from_iter(of_time.into_iter().chain(of_traffic)).join(", and ");
        let (fields, title, evidence, advice) = Default::default();
        let (data, gain) = (subject.name(catalogue), format!("It can save at most {gains}."));
        Self {
            pattern,
            data,
            line: None,
            fields,
            title,
            evidence,
            advice,
            gain,
            gain_ns,
            gain_accesses: accesses,
            lost_ns: time_ns,
            subject,
        }
    }
}
