//! The cgroup of version 2 that a process is in.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use hmtt_hook_abi::failure::DEEP_PATH;
use hmtt_hook_abi::{Layout, PathPart, Start, kind};

use crate::kernel::{self, field};
use crate::path::{self, hmtt_path_part};
use crate::shared::layout;
use crate::{failure, record, task};

/// Runs once a task has been moved, in a hierarchy of either version.
#[raw_tracepoint]
pub fn cgroup_changed(context: RawTracePointContext) -> u32 {
    let task: u64 = context.arg(2);
    // A `vfork` child has its parent's address space.
    let pid = task::pid(task);
    let space = task::space(field!(task, task_mm)).filter(|space| space.pid == pid);
    if let Some(id) = space.map(|space| space.id) {
        let key = hmtt_spell_cgroup(field!(task, task_group_leader));
        record::send(kind::CGROUP, id, 0, true, |body| *body = key);
    }
    0
}

struct Climb {
    key: u64,
    node: u64,
    complete: u64,
    depth: u64,
}

#[inline(always)]
fn node_of(task: u64) -> u64 {
    field!(field!(field!(task, task_cgroups), set_cgroup), cgroup_node)
}

/// A value for [`Start::cgroup`].
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_cgroup_key(task: u64) -> u64 {
    if layout!(task_cgroups) == Layout::MISSING.into() {
        return 0;
    }
    // Such a cgroup cannot be renamed, and no other gets its id.
    let node = node_of(task);
    let is_root = field!(node, node_parent) == 0;
    if is_root { Start::ROOT_CGROUP } else { path::key_of(field!(node, node_id)) }
}

/// The same, but first spelled out if the daemon does not know it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_spell_cgroup(task: u64) -> u64 {
    let (node, key) = (node_of(task), hmtt_cgroup_key(task));
    if key <= Start::ROOT_CGROUP {
        return key;
    }
    let Some(spelled) = path::unless_spelled(key) else { return key };
    let unknown = kernel::unknown(0);
    let mut state = Climb { key, node, complete: unknown, depth: unknown };
    kernel::repeat(PathPart::MAX_DEPTH, &mut state, climb);
    if state.complete != 0 {
        *spelled = key;
    } else if state.depth >= PathPart::MAX_DEPTH.into() {
        failure::note(DEEP_PATH);
    }
    key
}

extern "C" fn climb(_: u32, state: &mut Climb) -> u64 {
    let parent = field!(state.node, node_parent);
    let is_top = field!(parent, node_parent) == 0;
    let role = if is_top { PathPart::ROOT } else { PathPart::INNER };
    let name = field!(state.node, node_name);
    let sent = hmtt_path_part(state.key, state.depth as u32, role, name, 0);
    state.node = parent;
    state.depth += sent;
    if is_top {
        state.complete = sent;
    }
    kernel::done_if(is_top || sent == 0)
}
