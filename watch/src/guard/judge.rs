//! Whether an access to watched memory breaks a rule, and how sure that is.

use std::ops::Range;

use hmtt_annotate::{Access, Batch, Catalogue, ProcessId, Source};
use hmtt_protocol::{LINE_SIZE, Op, VirtAddr};

use super::frames::{Watch, meet};
use super::{Guard, span};
use crate::Kind;
use crate::actors::{Actor, Answer, Cpus};
use crate::alert::{Alerts, Offence};
use crate::rules::Rule;

struct Case<'a> {
    rule: &'a Rule,
    access: &'a Access,
    actors: &'a [Actor],
    /// The line and the rule's memory, in the same kind of address.
    line: Range<u64>,
    memory: &'a Range<u64>,
    vaddr: Option<VirtAddr>,
    /// Whether the load or store was made while the rule applied.
    timely: bool,
}

impl Guard {
    pub fn judge(&mut self, access: &Access, batch: &Batch, cpus: &Cpus, alerts: &mut Alerts) {
        let address = access.paddr();
        let physical_line = span(address.0, LINE_SIZE);
        let physical = self.physical.iter().filter(|(_, memory)| meet(memory, &physical_line));
        let watches = self.frames.watches(address.frame());
        if watches.is_empty() && physical.clone().next().is_none() {
            return;
        }
        cpus.actors(access, batch, &mut self.actors);
        let actors = &self.actors[..];
        for (rule, memory) in physical {
            let (rule, line) = (&self.rules[*rule], physical_line.clone());
            let case = Case { rule, access, actors, line, memory, vaddr: None, timely: true };
            case.judge(|_| false, batch.catalogue, alerts);
        }

        let bit = 1 << (address.page_offset() / LINE_SIZE);
        for watch in watches.iter().filter(|watch| concerns(watch, access, actors, bit)) {
            let Some(line) = watch.line(address) else { continue };
            let is_owner = |process| {
                watches.iter().any(|other| {
                    (other.target.rule, other.target.owner) == (watch.target.rule, process)
                        && other.line(address).is_some()
                })
            };
            let case = Case {
                rule: &self.rules[watch.target.rule],
                access,
                actors,
                vaddr: Some(VirtAddr(line.start)),
                line,
                memory: &watch.target.range,
                timely: access.op() == Op::Read
                    || access.source == Source::Dma
                    || watch.current && watch.fetched & bit != 0,
            };
            case.judge(is_owner, batch.catalogue, alerts);
        }
        for watch in watches {
            let fetched = watch.current && access.op() == Op::Read;
            watch.fetched = if fetched { watch.fetched | bit } else { watch.fetched & !bit };
        }
    }
}

/// A frame that the page has left still matters for the owner's last stores, which show late.
fn concerns(watch: &Watch, access: &Access, actors: &[Actor], bit: u64) -> bool {
    let is_late_store = || {
        let by_owner = actors.iter().all(|actor| actor.process == Some(watch.target.owner));
        access.op() == Op::Write && watch.fetched & bit != 0 && by_owner
    };
    access.source != Source::Preparation && (watch.current || is_late_store())
}

impl Case<'_> {
    fn judge(self, is_owner: impl Fn(ProcessId) -> bool, names: &Catalogue, alerts: &mut Alerts) {
        let Self { rule, access, actors, vaddr, timely, .. } = self;
        let allowed = actors.iter().map(|actor| {
            let owns = actor.process.is_some_and(&is_owner);
            let answers = rule.allowed(access.op()).iter().map(|who| actor.is(who, owns, names));
            answers.max().unwrap_or(Answer::No)
        });
        let (worst, best) = allowed.fold((Answer::Yes, Answer::No), |(worst, best), answer| {
            (worst.min(answer), best.max(answer))
        });
        // A line that was dirty before the rule began may hold stores of the frame's last owner.
        if worst == Answer::Yes || best == Answer::Yes && !timely {
            return;
        }
        let partial = self.line.start < self.memory.start || self.line.end > self.memory.end;
        let doubts = &[
            (best != Answer::No, "someone whom the rule allows could have made the access"),
            (partial, "the line also holds memory that the rule does not cover"),
            (!timely, "the store may have been made before the rule began or after it ended"),
        ];
        let verb = if access.op() == Op::Read { "read" } else { "wrote" };
        let deed = format_args!("{verb} {}", rule.name);
        let rule = Some(rule.name.as_str());
        alerts
            .raise(&Offence { kind: Kind::Rule, rule, access, vaddr, actors, doubts, deed }, names);
    }
}
