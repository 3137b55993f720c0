//! Whether an access to a rule's memory breaks the rule, and how sure that is.

use hmtt_annotate::{Access, Actor, Batch, ProcessId};
use hmtt_protocol::{Op, VirtAddr};

use super::cover::Evidence;
use crate::alert::Kind;
use crate::alerter::{Alerter, Offence};
use crate::rules::{Answer, Rule};

pub(super) struct Case<'a> {
    pub rule: &'a Rule,
    pub access: &'a Access,
    pub actors: &'a [Actor],
    pub vaddr: Option<VirtAddr>,
    /// The line also holds other memory.
    pub is_partial: bool,
    /// The load or store is known to have been made while the rule applied.
    pub is_timely: bool,
    pub evidence: Evidence,
}

impl Case<'_> {
    pub fn judge(self, is_owner: impl Fn(ProcessId) -> bool, batch: &Batch, alerter: &mut Alerter) {
        let Self { rule, access, actors, vaddr, is_partial, is_timely, evidence } = self;
        let allowed = actors.iter().map(|actor| {
            let (owns, list) = (actor.process.is_some_and(&is_owner), rule.allowed(access.op()));
            let answers = list.iter().map(|who| who.includes(actor, owns, batch.catalogue));
            answers.max().unwrap_or(Answer::No)
        });
        let (worst, best) = allowed.fold((Answer::Yes, Answer::No), |(worst, best), answer| {
            (worst.min(answer), best.max(answer))
        });
        // A line that was dirty before the rule began may hold stores of the frame's last owner.
        if worst == Answer::Yes || best == Answer::Yes && !is_timely {
            return;
        }
        let doubts = &[
            (best != Answer::No, "someone whom the rule allows could have made the access"),
            (is_partial, "the line also holds memory that the rule does not cover"),
            (!is_timely, "the store may have been made before the rule began or after it ended"),
            (evidence == Evidence::PageIsChanging, "the page was being mapped or unmapped"),
            (evidence == Evidence::EventsWereLost, "events were lost, so the memory may have gone"),
        ];
        let verb = if access.op() == Op::Read { "read" } else { "wrote" };
        let deed = format_args!("{verb} {}", rule.name);
        let rule = Some(rule.name.as_str());
        let offence = Offence { kind: Kind::Rule, rule, access, vaddr, actors, doubts, deed };
        alerter.raise(&offence, batch);
    }
}
