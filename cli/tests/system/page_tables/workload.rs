//! The state rebuilt from events against pagemap, under a seeded random workload.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use hmtt_sync_user::{Options, Target, Tier};

use super::loss::spares_the_bystanders;
use super::oracle::Truth;
use super::rig::{Churn, Rig, churn, in_guest, shell, wait_until};

const BLOCK: u64 = 2 << 20;
const MADV_COLLAPSE: i32 = 25;

const GUEST: &str = "
    modprobe zram; echo 128M > /sys/block/zram0/disksize; mkswap /dev/zram0; swapon /dev/zram0
    echo 8 > /proc/sys/vm/nr_hugepages
    cd /sys/kernel/mm/transparent_hugepage
    echo always > enabled; echo advise > shmem_enabled
    if [ -d hugepages-64kB ]; then echo always > hugepages-64kB/enabled; fi";

/// `HMTT_TEST_SEEDS=20` tries more of them.
fn seeds(first: u32) -> std::ops::Range<u32> {
    first..first + std::env::var("HMTT_TEST_SEEDS").map_or(1, |count| count.parse().unwrap())
}

fn change_at_random(rig: &mut Rig, program: &Path, folder: &Path, seed: u32, rounds: u32) {
    let mut workload = rig.spawn(program, seed, folder);
    for round in 0..rounds {
        workload.ask("change");
        rig.compare(2, &format!("round {round} of seed {seed}"));
    }
    drop(workload);
    rig.compare(0, "the exit");
}

/// Checks that `act` changes pages of the `block`th block, and that the events follow.
fn disturb(rig: &mut Rig, workload: &Churn, block: u64, what: &str, mut act: impl FnMut()) {
    let pages = || Truth::of(workload.0.id()).unwrap().pages.into_iter();
    let pages = || pages().filter(|(vaddr, _)| vaddr / BLOCK == block).collect::<Vec<_>>();
    let before = pages();
    wait_until(&format!("{what} had an effect"), || {
        act();
        pages() != before
    });
    rig.compare(1, what);
}

fn advise(workload: &Churn, block: u64, advice: i32) {
    let range = libc::iovec { iov_base: (block * BLOCK) as _, iov_len: BLOCK as usize };
    // SAFETY: the calls change only the child's memory, and the descriptor is our own.
    unsafe {
        let process = libc::syscall(libc::SYS_pidfd_open, workload.0.id(), 0);
        libc::syscall(libc::SYS_process_madvise, process, &raw const range, 1, advice, 0);
        libc::close(process as i32);
    }
}

fn disturb_while_asleep(rig: &mut Rig, program: &Path, folder: &Path, owns_machine: bool) {
    let mut workload = rig.spawn(program, 0, folder);
    let first = workload.ask("lay out") / BLOCK;
    let (mergeable, collapsible, file) = (first, first + 1, first + 2);
    rig.compare(1, "the lay-out");
    let workload = &workload;
    disturb(rig, workload, file, "truncation", || _ = File::create(folder.join("shared")).unwrap());
    disturb(rig, workload, collapsible, "a collapse", || {
        advise(workload, collapsible, MADV_COLLAPSE)
    });
    if !owns_machine {
        return;
    }
    disturb(rig, workload, mergeable, "reclaim", || {
        advise(workload, mergeable, libc::MADV_PAGEOUT)
    });
    disturb(rig, workload, mergeable, "swapoff", || shell("swapoff /dev/zram0; swapon /dev/zram0"));
    let set = |path, value| fs::write(path, value).unwrap();
    // Compaction may find nothing of ours to move, but taking a frame offline always migrates it.
    set("/proc/sys/vm/compact_memory", "1");
    rig.compare(1, "compaction");
    disturb(rig, workload, mergeable, "migration", || {
        let pages = Truth::of(workload.0.id()).unwrap().pages;
        let (_, paddr) = pages.range(mergeable * BLOCK..).next().unwrap();
        let _ = fs::write("/sys/devices/system/memory/soft_offline_page", format!("{paddr:#x}"));
    });
    if rig.model.tier == "fentry" || Path::new("/sys/kernel/mm/ksm/general_profit").exists() {
        disturb(rig, workload, mergeable, "merging", || set("/sys/kernel/mm/ksm/run", "1"));
        // Or a sweep that a late merge has asked for would find the next change as well.
        set("/sys/kernel/mm/ksm/run", "0");
        rig.compare(1, "the last merge");
        rig.follow_for(Duration::from_millis(500));
        disturb(rig, workload, mergeable, "unmerging", || set("/sys/kernel/mm/ksm/run", "2"));
    }
}

fn in_both_tiers(folder: &Path, first_seed: u32) {
    shell(GUEST);
    let (program, folder) = (churn(folder), Path::new("/dev/shm"));
    for (tier, rounds) in [(Tier::Fentry, 4), (Tier::Tracepoints, 2)] {
        let options = Options { tier: Some(tier), ..Rig::options(Target::Spawned) };
        let mut rig = Rig::attach(options, 1 << 16);
        disturb_while_asleep(&mut rig, &program, folder, true);
        seeds(first_seed)
            .for_each(|seed| change_at_random(&mut rig, &program, folder, seed, rounds));
        assert_eq!(rig.model.losses, []);
        assert_ne!(rig.model.huge_pages, 0);
        rig.recorder.finish().unwrap();
    }
    spares_the_bystanders(&program, folder, Some(Tier::Fentry));
}

pub fn events_add_up_to_pagemap_on_linux_6_1(folder: &Path) {
    in_guest(folder, "6.1", "events_add_up_to_pagemap_on_linux_6_1", || in_both_tiers(folder, 100));
}

pub fn events_add_up_to_pagemap_on_linux_6_12(folder: &Path) {
    in_guest(folder, "6.12", "events_add_up_to_pagemap_on_linux_6_12", || {
        in_both_tiers(folder, 200)
    });
}

pub fn events_add_up_to_pagemap_on_this_kernel(folder: &Path) {
    let program = churn(folder);
    let mut rig = Rig::attach(Rig::options(Target::Spawned), 1 << 16);
    disturb_while_asleep(&mut rig, &program, folder, false);
    seeds(300).for_each(|seed| change_at_random(&mut rig, &program, folder, seed, 20));
}

pub fn a_running_process_and_its_child_are_snapshotted(folder: &Path) {
    let mut workload = Churn(Churn::command(&churn(folder), 1, folder).spawn().unwrap());
    workload.ask("change");
    let mut rig = Rig::attach(Rig::options(Target::Process(workload.0.id())), 1 << 16);
    rig.compare(2, "attaching");
    workload.ask("change");
    rig.compare(2, "changes");
}

pub fn the_comparison_notices_a_wrong_frame(folder: &Path) {
    let mut rig = Rig::attach(Rig::options(Target::Spawned), 1 << 16);
    let mut workload = rig.spawn(&churn(folder), 0, folder);
    let vaddr = workload.ask("lay out");
    rig.compare(1, "the lay-out");
    let process = rig.model.processes.values_mut().next().unwrap();
    *process.pages.get_mut(&vaddr).unwrap() += 4096;
    assert_ne!(Truth::of(process.pid).unwrap().differences(process), [""; 0]);
}
