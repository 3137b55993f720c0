//! What to change: the few findings that the terminal and the page open with.
//!
//! Each rule in [`reading`] and [`paging`] knows one pattern, and keeps silent unless the evidence is
//! plain. Only a traced program's own data and code get advice.

mod finding;
mod overview;
mod paging;
mod reading;
mod scale;
mod words;

use std::cmp::Reverse;

use hmtt_annotate::Trust;
use serde::Serialize;

pub use self::finding::{Finding, Pattern};
use self::scale::Scale;
pub use self::words::share;
use crate::Error;
use crate::survey::Survey;

const MOST_FINDINGS: usize = 5;

#[derive(Debug, Serialize)]
pub struct Advice {
    /// The one that costs most comes first.
    pub findings: Vec<Finding>,
    /// Sentences on the run as a whole. Without findings, the first says why.
    pub summary: Vec<String>,
    pub trust: Trust,
}

impl Advice {
    pub fn of(survey: &Survey) -> Result<Self, Error> {
        let trust = survey.trust.clone();
        let scale = Scale::of(survey);
        let mut findings = Vec::new();
        if !trust.sampled {
            findings.extend(reading::findings(survey, &scale));
            findings.extend(paging::clearing(survey, &scale));
            findings.extend(paging::walks(survey, &scale)?);
        }
        findings.sort_by_cached_key(|it| {
            let lost_ns = it.gain_ns.map(|_| it.lost_ns);
            (Reverse((lost_ns, it.gain_accesses)), it.data.clone(), it.pattern)
        });
        findings.truncate(MOST_FINDINGS);
        let summary = overview::sentences(survey, &scale, findings.is_empty());
        Ok(Self { findings, summary, trust })
    }
}
