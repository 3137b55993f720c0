use hmtt_annotate::Options;
use hmtt_machine::dram::Dram;

use crate::rules::Rules;

pub struct Settings {
    pub rules: Rules,
    /// For the rows of the hammer detector.
    pub dram: Dram,
    /// Whether to count traffic by process and object.
    pub tally: bool,
    /// How to read a stored trace. Its filter chooses among the alerts and the traffic, while the
    /// rules and detectors see every access. A shard is ignored.
    pub options: Options,
    /// Seconds of a stored trace to replay in a second; `None` for as many as possible.
    pub speed: Option<f64>,
}
