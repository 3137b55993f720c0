//! Who made the access: a process, the kernel for itself, or a device; and which thread.

use hmtt_annotate::{Access, Actor, Catalogue, Class, Party, Source};
use hmtt_vm_abi::Cause;

use crate::accuracy::Verdict;
use crate::facts::{Fact, Thread};

fn among(actors: &[Actor], is_true: impl Fn(&Actor) -> bool) -> Verdict {
    match actors.iter().filter(|actor| is_true(actor)).count() {
        _ if actors.iter().any(|actor| actor.party == Party::Unknown) => Verdict::Unknown,
        0 => Verdict::Wrong,
        count if count == actors.len() => Verdict::Right,
        _ => Verdict::Ambiguous,
    }
}

/// A process counts as the actor whether its own code ran or the kernel's on its behalf: details tell
/// which, and the score takes no credit for that. "The kernel" is never right for a program's code.
pub fn judge_party(actors: &[Actor], fact: &Fact, catalogue: &Catalogue) -> Option<Verdict> {
    if fact.cause == Cause::Device {
        return Some(among(actors, |actor| actor.party == Party::Device));
    }
    let Thread { tid, pid } = fact.thread?;
    let is_that_task = |actor: &Actor| {
        actor.pid == pid || actor.thread.is_some_and(|it| catalogue.thread(it).tid == tid)
    };
    Some(among(actors, |actor| match actor.party {
        Party::Process => is_that_task(actor),
        Party::Kernel => {
            fact.cause != Cause::Program && (actor.pid.is_none() || is_that_task(actor))
        }
        Party::Device | Party::Unknown => false,
    }))
}

/// For a CPU's read. No thread is the right answer for one that has no memory of its own.
pub fn judge_thread(actors: &[Actor], fact: &Fact, catalogue: &Catalogue) -> Option<Verdict> {
    let Thread { tid, pid } = fact.thread?;
    let is_true = |actor: &Actor| match actor.thread {
        Some(thread) => catalogue.thread(thread).tid == tid,
        None => pid.is_none() && actor.pid.is_none(),
    };
    let may_be_true = |actor: &Actor| {
        let is_open = actor.unsure.thread() || actor.process.is_none() && actor.pid.is_some();
        is_open && actor.pid.is_none_or(|own| Some(own) == pid)
    };
    Some(match among(actors, is_true) {
        Verdict::Wrong if actors.iter().any(may_be_true) => Verdict::Ambiguous,
        verdict => verdict,
    })
}

/// `None` where neither the truth nor the answer speaks of a device.
pub fn judge_source(access: &Access, fact: &Fact) -> Option<Verdict> {
    match (fact.cause == Cause::Device, access.source) {
        (true, Source::Dma) => Some(Verdict::Right),
        (true, Source::CpuOrDevice) => Some(Verdict::Ambiguous),
        (true, _) if access.class == Class::Unknown => Some(Verdict::Unknown),
        (true, _) | (false, Source::Dma) => Some(Verdict::Wrong),
        (false, _) => None,
    }
}
