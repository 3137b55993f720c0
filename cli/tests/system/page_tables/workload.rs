//! The state rebuilt from events against pagemap, under a seeded random workload.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use hmtt_protocol::event::LossCause;
use hmtt_sync_user::{Options, Target, Tier};

use super::loss::spares_the_bystanders;
use super::oracle::Truth;
use super::rig::{Churn, Rig, churn, in_guest, shell, wait_until};
use crate::support::name_on_kernel;

pub const PAGEMAP_TEST: &str = "events_add_up_to_pagemap";
const BLOCK: u64 = 2 << 20;
const MADV_COLLAPSE: i32 = 25;

const GUEST: &str = "
    modprobe zram; echo 128M > /sys/block/zram0/disksize; mkswap /dev/zram0; swapon /dev/zram0
    echo 8 > /proc/sys/vm/nr_hugepages
    mkdir /sys/fs/cgroup/pod /sys/fs/cgroup/pod/box
    mount -t debugfs none /sys/kernel/debug; cd /sys/kernel/debug/sched/numa_balancing
    echo 10 > scan_delay_ms; echo 10 > scan_period_min_ms; echo 0 > /proc/sys/kernel/numa_balancing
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

/// Not through [`disturb`], as khugepaged may have been there first.
fn collapse(rig: &mut Rig, workload: &Churn, block: u64, what: &str) {
    wait_until(&format!("{what} made a huge page"), || {
        advise(workload, block, MADV_COLLAPSE);
        let pages = Truth::of(workload.0.id()).unwrap().pages;
        let pages = pages.range(block * BLOCK..(block + 1) * BLOCK);
        pages.filter(|(vaddr, paddr)| *vaddr % BLOCK == *paddr % BLOCK).count() == 512
    });
    rig.compare(1, what);
}

fn disturb_while_asleep(rig: &mut Rig, program: &Path, folder: &Path, owns_machine: bool) {
    let mut workload = rig.spawn(program, 0, folder);
    let first = workload.ask("lay out") / BLOCK;
    let (mergeable, collapsible, file) = (first, first + 1, first + 2);
    rig.compare(1, "the lay-out");
    for deed in ["advise through io_uring", "fill with zero pages", "move pages"] {
        // Or a sweep that is still due would find the change.
        rig.follow_for(Duration::from_millis(100));
        // Some kernels cannot move pages, and some hosts forbid the rest.
        assert!(workload.ask(deed) != 0 || !owns_machine || deed == "move pages", "{deed}");
        rig.compare(1, deed);
    }
    let workload = &workload;
    if owns_machine {
        collapse(rig, workload, file, "the collapse of a file");
    }
    disturb(rig, workload, file, "truncation", || _ = File::create(folder.join("shared")).unwrap());
    collapse(rig, workload, collapsible, "a collapse");
    if !owns_machine {
        return;
    }
    disturb(rig, workload, mergeable, "reclaim", || {
        advise(workload, mergeable, libc::MADV_PAGEOUT)
    });
    disturb(rig, workload, mergeable, "swapoff", || shell("swapoff /dev/zram0; swapon /dev/zram0"));
    fs::write("/sys/fs/cgroup/pod/box/cgroup.procs", workload.0.id().to_string()).unwrap();
    rig.compare(1, "a move to another cgroup");
    assert_eq!(rig.model.with_pid(workload.0.id()).cgroup, "/pod/box");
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

fn counter(file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
}

/// The kernel takes the rights to pages away to see who uses them, and moves them to that node.
fn balance_between_nodes(rig: &mut Rig, program: &Path, folder: &Path) {
    fs::write("/proc/sys/kernel/numa_balancing", "1").unwrap();
    let mut workload = rig.spawn(program, 0, folder);
    workload.ask("lay out");
    workload.ask("stray");
    rig.compare(1, "a move to the other node");
    let moved = || counter("/proc/vmstat", "numa_pages_migrated");
    let before = moved();
    wait_until("pages were balanced", || workload.ask("spin") == 0 && moved() > before);
    fs::write("/proc/sys/kernel/numa_balancing", "0").unwrap();
    rig.compare(1, "NUMA balancing");
    drop(workload);
    rig.compare(0, "the exit");
}

fn share_a_table(rig: &mut Rig, program: &Path, folder: &Path) {
    const GIGABYTE: u64 = 1 << 30;
    let mut workload = rig.spawn(program, 0, folder);
    let start = workload.ask("share");
    rig.compare(2, "faults in a shared table");
    let has_page = |rig: &Rig, page: u64| {
        rig.model
            .processes
            .values()
            .all(|process| process.pages.contains_key(&(start + page * BLOCK)))
    };
    assert!((0..3).all(|page| has_page(rig, page)), "the table is not shared");

    // This process is not followed.
    let file = format!("/proc/{}/map_files/{start:x}-{:x}", workload.0.id(), start + GIGABYTE);
    let file = File::options().read(true).write(true).open(file).unwrap();
    let (rights, size) = (libc::PROT_READ | libc::PROT_WRITE, GIGABYTE as usize);
    let flags = libc::MAP_SHARED | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
    // SAFETY: the mapping replaces nothing, and is written only once it is known to be there.
    unsafe {
        let own = libc::mmap(start as _, size, rights, flags, file.as_raw_fd(), 0);
        assert_eq!(own as u64, start);
        own.byte_add(3 * BLOCK as usize).cast::<u8>().write_volatile(1);
        libc::munmap(own, size);
    }
    rig.compare(2, "a stranger's fault");
    assert!(has_page(rig, 3));
    drop(workload);
    rig.compare(0, "the exit");
}

fn in_both_tiers(folder: &Path, first_seed: u32) {
    shell(GUEST);
    let (program, folder) = (churn(folder), Path::new("/dev/shm"));
    let preemption = fs::read_to_string("/sys/kernel/debug/sched/preempt").unwrap();
    let preempts = preemption.contains("(lazy)");
    for (tier, rounds) in [(Tier::Fentry, 4), (Tier::Tracepoints, 2)] {
        let options = Options { tier: Some(tier), ..Rig::options(Target::Spawned) };
        let mut rig = Rig::attach(options, 1 << 16);
        disturb_while_asleep(&mut rig, &program, folder, true);
        rig.compare(0, "the exit");
        balance_between_nodes(&mut rig, &program, folder);
        share_a_table(&mut rig, &program, folder);
        seeds(first_seed)
            .for_each(|seed| change_at_random(&mut rig, &program, folder, seed, rounds));
        // A slow guest on a kernel that preempts may hold up a hook and its spare at once.
        let is_excused = |cause: &LossCause| preempts && *cause == LossCause::HookSkipped;
        assert!(rig.model.losses.iter().all(is_excused), "{:?}", rig.model.losses);
        assert_ne!(rig.model.huge_pages, 0);
        if tier == Tier::Fentry {
            assert_eq!(rig.model.blind_spots, [""; 0]);
        }
        rig.recorder.finish().unwrap();
    }
    let large_folios = "/sys/kernel/mm/transparent_hugepage/hugepages-64kB/stats/anon_fault_alloc";
    assert!(!Path::new(large_folios).exists() || counter(large_folios, "") != 0);
    spares_the_bystanders(&program, folder, Some(Tier::Fentry));
}

pub fn events_add_up_to_pagemap(folder: &Path, series: &str) {
    let seed = 100 * series.bytes().map(u32::from).sum::<u32>();
    in_guest(folder, series, &name_on_kernel(PAGEMAP_TEST, series), || in_both_tiers(folder, seed));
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
