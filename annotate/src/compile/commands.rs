//! The regions of `hmtt region`, which cover the threads of every process that their own starts.

use super::change::Scope;
use super::output::Output;
use super::scopes::{self, Covering};
use super::tasks::Tasks;
use crate::names::ProcessId;

/// From now on, the thread's innermost region covers its process's new children.
pub(super) fn begin(tasks: &mut Tasks, (process, tid): (ProcessId, u32), out: &mut Output) {
    let region = tasks.thread((process, tid), false, out).scopes.regions.own_innermost();
    tasks.process(process).for_children = region.map(|region| Covering { owner: process, region });
}

/// A process that has no such parent any more keeps what it had before its `exec`.
pub(super) fn inherit(
    tasks: &mut Tasks,
    process: ProcessId,
    parent: Option<ProcessId>,
    out: &mut Output,
) {
    if let Some(covering) = parent.and_then(|parent| tasks.process(parent).for_children) {
        cover(tasks, process, Some(covering), out);
    }
}

/// The process has left a region. A server that was started in it goes on outside.
pub(super) fn end(tasks: &mut Tasks, owner: ProcessId, out: &mut Output) {
    let is_own = |covering: Option<Covering>| covering.is_some_and(|it| it.owner == owner);
    let live = tasks.process(owner);
    if is_own(live.for_children) {
        let outer = live.covered_by;
        live.for_children = outer;
        for process in tasks.those(|live| is_own(live.covered_by)) {
            cover(tasks, process, outer, out);
        }
    }
}

fn cover(tasks: &mut Tasks, process: ProcessId, covering: Option<Covering>, out: &mut Output) {
    let live = tasks.process(process);
    if live.for_children == live.covered_by {
        live.for_children = covering;
    }
    live.covered_by = covering;
    for thread in live.threads.values_mut().filter(|thread| !thread.has_ended) {
        let innermost = thread.scopes.regions.set_outside(covering.map(|it| it.region));
        scopes::enter(out, process, thread.id, Scope::Region(innermost));
    }
}
