mod accuracy;
mod complaints;
mod flags;
mod loss;
mod model;
mod oracle;
mod record;
mod rig;
mod workload;

use self::{accuracy::*, complaints::*, flags::*, loss::*, record::*, workload::*};
use crate::support::Need::{Custom, Guest, Program, Root, Seconds};
use crate::support::{Case, cases, on_each_kernel};

pub fn cases() -> Vec<Case> {
    let on_kernels = [
        on_each_kernel(PAGEMAP_TEST, events_add_up_to_pagemap, |_| vec![Seconds(120)]),
        on_each_kernel("accuracy_holds_while_pages_move", accuracy_holds_while_pages_move, |_| {
            vec![Root, Seconds(60)]
        }),
    ];
    let others = cases![
        events_add_up_to_pagemap_on_this_kernel: [Root],
        a_guest_can_count_instructions: [Guest("6.1")],
        readers_through_a_shared_table_get_their_reads: [Guest("6.1"), Root],
        a_hook_says_what_it_cannot_do: [Root],
        a_tier_that_is_refused_is_explained: [Root, Custom(allows_fentry)],
        a_running_process_and_its_child_are_snapshotted: [Root],
        the_comparison_notices_a_wrong_frame: [Root],
        a_full_ring_is_counted_and_mended: [Root],
        a_loss_blinds_only_the_process_that_it_concerns: [Root],
        a_slow_receiver_is_counted_and_mended: [Root],
        a_receiver_that_stalls_a_snapshot_does_not_put_off_the_next: [Root],
        a_skipped_hook_is_counted_and_mended: [Guest("6.1")],
        a_command_is_followed_with_its_children_and_keeps_its_status: [Root],
        sigterm_finishes_the_capture: [Root],
        recording_ends_with_the_followed_process: [Root],
        a_killed_daemon_leaves_nothing_loaded: [Root, Program("bpftool")],
        pids_are_those_of_the_daemons_namespace: [Root],
        what_cannot_be_recorded_is_named_and_leaves_no_capture: [Root],
        a_cgroup_is_followed_as_processes_join_it: [Guest("6.1")],
        a_cgroup_or_the_whole_machine_is_followed_for_a_time_in_either_tier: [Guest("6.1")],
        the_ring_has_the_size_given_rounded_up: [Root],
        repeated_runs_read_the_same_input_and_end_at_a_failure: [Root],
        without_the_module_the_flags_for_markers_make_none_and_record_says_so: [Root],
    ];
    on_kernels.into_iter().flatten().chain(others).collect()
}
