//! The daemon's thread: drains the ring, keeps time, takes snapshots and recovers from loss.

use std::collections::BTreeSet;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::process::Command;
use std::time::{Duration, Instant};

use aya::maps::{MapData, RingBuf};
use hmtt_hook_abi::{Fault, Header, Request, concern, entry, kind};
use hmtt_protocol::Nanos;
use hmtt_protocol::event::{Event, EventSink, KernelEvent, LossCause};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use zerocopy::IntoBytes;

use crate::activity::Activity;
use crate::delivery::Delivery;
use crate::error::cannot;
use crate::hooks::{Doubts, Hooks, Losses, Skipped, Skips, split};
use crate::kernel_memory::KernelMemory;
use crate::mirror::Mirror;
use crate::options::CGROUP_PERIOD;
use crate::stamp::{Stamp, no_later_than};
use crate::time::{cpu_time, now};
use crate::{Error, Loaded, Options, Target, session, target};

/// No step of a sweep writes more than a table's entries and a path.
const STEP_BYTES: u64 = 8192;
/// A request runs with preemption off, so it is kept short.
const MAX_STEPS: u64 = 256;
/// The same two for a census, whose steps seldom write a path. After so many requests, it rests as a sweep does.
const CENSUS_STEP_BYTES: u64 = 512;
const MAX_CENSUS_STEPS: u64 = 4096;
const CENSUS_REQUESTS: usize = 64;
/// After sweeping, the daemon does not sweep for this many times the CPU time that it took. Waiting
/// for the receiver does not count, or a stall would leave a far longer stretch unknown.
const SWEEP_REST: u32 = 8;
/// How often each page table that processes share is read.
const SHARED_PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub events: u64,
    pub lost_events: u64,
    /// Those of the lost that no ring could have saved.
    pub skipped_hooks: u64,
}

/// What is due after losses, besides the sweeps of the spaces that they concern.
#[derive(Default)]
struct Repairs {
    /// A process may have started unseen.
    processes: bool,
    switches: bool,
    threads: bool,
    /// The frames that a census of the kernel's memory has yet to look at.
    census: Vec<Range<u64>>,
    kernel: bool,
}

impl Repairs {
    fn add(&mut self, doubts: &Doubts) {
        self.processes |= doubts.has(concern::ANYTHING);
        self.switches |= doubts.has(concern::SWITCHES);
        self.threads |= doubts.has(concern::THREADS);
        self.kernel |= doubts.has(concern::KERNEL);
    }
}

pub struct Daemon {
    hooks: Hooks,
    ring: RingBuf<MapData>,
    mirror: Mirror,
    activity: Activity,
    kernel: KernelMemory,
    delivery: Delivery,
    wakers: Epoll,
    target: Target,
    period: Duration,
    /// The last record read that was written before any loss since.
    latest: Nanos,
    /// The last clock record.
    clock: Stamp,
    losses: Losses,
    skips: Skips,
    lost_events: u64,
    skipped_hooks: u64,
    repairs: Repairs,
    next_sweep: Instant,
    next_cgroup_look: Instant,
    next_shared_look: Instant,
}

impl Daemon {
    /// `bell` interrupts [`Self::turn`].
    pub fn attach(
        Loaded { mut hooks, ring, families, memory, mut kernel }: Loaded,
        mut options: Options,
        sink: Box<dyn EventSink>,
        bell: BorrowedFd,
    ) -> Result<Self, Error> {
        let began = Instant::now();
        let mut activity = Activity::new(&mut hooks, &options)?;
        let losses = hooks.take_losses()?;
        let start = Stamp::at(now());
        hooks.machine.names_kernel = options.kernel_names.into();
        if !options.kernel_names {
            kernel.forget_survey();
        }
        hooks.follow()?;
        activity.attach(&mut hooks, families);
        log::debug!("attached the hooks after {:.1?}", began.elapsed());

        let mut delivery = Delivery::start(sink, std::mem::take(&mut options.sources))?;
        delivery.horizon = start.time;
        delivery.push(start.event(session::describe(&options, &hooks)));
        session::offline_cpus(&hooks).for_each(|idle| delivery.push(start.event(idle)));
        session::kernel_memory()
            .chain(session::own_memory(memory))
            .for_each(|memory| delivery.push(start.event(memory)));
        kernel.describe(&mut |event| delivery.push(start.event(event)));
        // SAFETY: the daemon keeps the ring open for as long as it waits on it.
        let ring_fd = unsafe { BorrowedFd::borrow_raw(ring.as_raw_fd()) };
        let sources = delivery.sources.iter().filter_map(|source| source.wake());
        let wakers = wakers(sources.chain([bell.as_fd(), ring_fd])).map_err(cannot("wait"))?;
        let mut daemon = Self {
            mirror: Mirror::new(&hooks.machine),
            skips: Skips::new(&hooks.ebpf, hooks.outbox()?.made_up),
            activity,
            kernel,
            hooks,
            ring,
            delivery,
            wakers,
            target: options.target,
            period: options.period,
            latest: start.time,
            clock: start,
            losses,
            lost_events: 0,
            skipped_hooks: 0,
            repairs: Repairs { kernel: true, ..Repairs::default() },
            next_sweep: began,
            next_cgroup_look: began,
            next_shared_look: began,
        };
        daemon.adopt_target(options.window.is_some())?;
        daemon.repair()?;
        daemon.count_kernel_frames(usize::MAX)?;
        daemon.name_threads();
        daemon.tick()?;
        log::debug!("took the first snapshots after {:.1?}", began.elapsed());
        Ok(daemon)
    }

    pub fn prepare(&mut self, command: &mut Command) {
        self.delivery.sources.iter_mut().for_each(|source| source.prepare(command));
        self.activity.prepare(command);
    }

    /// Waits for at most one period, and does what is due. Returns whether the sink still works.
    pub fn turn(&mut self) -> Result<bool, Error> {
        let timeout = EpollTimeout::try_from(self.period).unwrap_or(EpollTimeout::MAX);
        // A signal only ends the wait early.
        let _ = self.wakers.wait(&mut [EpollEvent::empty(); 4], timeout);
        self.tick()?;
        if Instant::now() >= self.next_cgroup_look {
            self.adopt_cgroup()?;
        }
        if self.repairs.switches && !self.repairs.processes {
            self.report_running();
        }
        if Instant::now() >= self.next_sweep {
            self.repair()?;
        }
        Ok(!self.delivery.has_failed())
    }

    pub fn is_idle(&self) -> bool {
        let is_alone = self.mirror.spaces.values().all(|space| space.pid == std::process::id());
        is_alone && !self.repairs.processes
    }

    pub fn finish(mut self) -> Result<Summary, Error> {
        self.tick()?;
        self.repair()?;
        self.tick()?;
        self.activity.poll(now(), true, |event| self.delivery.push(event));
        let events = self.delivery.finish(now())?;
        Ok(Summary { events, lost_events: self.lost_events, skipped_hooks: self.skipped_hooks })
    }

    /// Reads every record up to now, and delivers the events.
    fn tick(&mut self) -> Result<(), Error> {
        let now = self.catch_up()?;
        self.hooks.flush_log();
        self.activity.poll(now, false, |event| self.delivery.push(event));
        self.delivery.deliver(now);
        Ok(())
    }

    /// Returns a time before which no record is still to be read.
    fn catch_up(&mut self) -> Result<Nanos, Error> {
        loop {
            self.drain();
            let now = now();
            let skipped = self.skips.take(|| self.hooks.outbox().unwrap_or_default());
            if skipped != Skipped::default() {
                self.report_skipped(skipped);
            }
            if self.hooks.ask(Request::Clock, &[])? != 0 {
                while !self.drain() {
                    // A hook is still writing an earlier record.
                    std::thread::sleep(Duration::from_micros(50));
                }
                self.delivery.has_waited = false;
                return Ok(now);
            }
        }
    }

    /// Reads up to the next clock record, but at most a ringful. Returns whether it met one.
    fn drain(&mut self) -> bool {
        let mut decode = |header: &Header, in_order: &Header, body: &[u8]| {
            if self.losses.are_before(header.lost) {
                let is_slow = self.delivery.has_waited;
                let cause = if is_slow { LossCause::SlowReceiver } else { LossCause::RingFull };
                let (count, doubts) = self.losses.place(header.lost, || self.hooks.outbox().ok());
                let emit = &mut |event| self.delivery.push(event);
                self.mirror.lose(self.latest, cause, count, doubts, emit);
                lose_kernel_frames(&self.hooks, self.latest, doubts, emit);
                self.activity.lose(self.latest, doubts);
                self.repairs.add(doubts);
                self.lost_events += count;
            }
            self.latest = Nanos(in_order.time);
            let mut is_unexplained = header.sequence != Header::UNMARKED;
            if KernelMemory::decodes(header) {
                let (stamp, files) = (Stamp::of(header), &self.mirror.files);
                let emit = &mut |event| self.delivery.push(stamp.event(event));
                return self.kernel.decode(header, body, files, emit);
            }
            self.activity.decode(&mut self.mirror, in_order, body, &mut |event: Event| {
                is_unexplained &= event.mark.is_none();
                self.delivery.push(event);
            });
            // The record told nothing new, or its events have moved, but its marker is on the bus.
            if is_unexplained {
                self.delivery.push(Stamp { tid: 0, ..Stamp::of(header) }.event(KernelEvent::Clock));
            }
        };
        let (mut bytes, mut last_fault) = (0, None::<(Header, Fault)>);
        while bytes < self.hooks.ring_size
            && let Some(record) = self.ring.next()
        {
            bytes += record.len() as u64;
            let (header, body) = split::<Header>(&record);
            if let Some((earlier, fault)) = last_fault.take() {
                decode(&earlier, &no_later_than(earlier, header.time), fault.as_bytes());
            }
            match header.kind {
                kind::FAULT => last_fault = Some((*header, *split::<Fault>(body).0)),
                _ => decode(header, header, body),
            }
            if header.kind == kind::CLOCK {
                self.clock = Stamp::of(header);
                return true;
            }
        }
        if let Some((header, fault)) = last_fault {
            decode(&header, &header, fault.as_bytes());
        }
        false
    }

    /// The kernel tells neither when it skipped a hook, nor in which task.
    fn report_skipped(&mut self, Skipped { vital, futexes, kernel }: Skipped) {
        let doubts = match (vital, kernel) {
            (0, 0) => Doubts::default(),
            (0, _) => Doubts::about(concern::KERNEL),
            _ => Doubts::about(concern::ANYTHING),
        };
        let (since, count) = (self.clock.time, vital + futexes + kernel);
        let emit = &mut |event| self.delivery.push(event);
        self.mirror.lose(since, LossCause::HookSkipped, count, &doubts, emit);
        lose_kernel_frames(&self.hooks, since, &doubts, emit);
        self.activity.lose(since, &doubts);
        self.repairs.add(&doubts);
        self.lost_events += count;
        self.skipped_hooks += count;
    }

    fn report_running(&mut self) {
        self.repairs.switches = false;
        self.hooks.report_running();
    }

    /// Returns whether the process is followed.
    fn adopt(&mut self, pid: u32) -> Result<bool, Error> {
        let id = self.hooks.ask(Request::Adopt, &[pid.into()])?;
        self.drain();
        Ok(id != 0)
    }

    fn adopt_target(&mut self, sees_bus: bool) -> Result<(), Error> {
        // So that the daemon's own traffic gets its row.
        if sees_bus {
            self.adopt(std::process::id())?;
        }
        match self.target {
            Target::Spawned => {}
            Target::System => _ = self.adopt(0)?,
            Target::Cgroup(_) => self.adopt_cgroup()?,
            Target::Process(pid) => self.adopt_family(pid)?,
        }
        self.hooks.report_running();
        self.catch_up().map(drop)
    }

    fn adopt_family(&mut self, pid: u32) -> Result<(), Error> {
        if pid == 0 || !self.adopt(pid)? {
            return Err(Error::NoProcess(pid));
        }
        if !target::proc_is_ours() {
            let text = "/proc belongs to another pid namespace, so children that were running \
                        already are not followed";
            self.delivery.push(Stamp::at(now()).event(KernelEvent::Notice { text: text.into() }));
            return Ok(());
        }
        let mut family = BTreeSet::from([pid]);
        loop {
            let children = target::children(&family);
            // What a followed process forks is followed anyway, so this ends.
            let mut has_grown = false;
            self.catch_up()?;
            for child in children {
                family.insert(child);
                has_grown |= !self.follows(child) && self.adopt(child)?;
            }
            if !has_grown {
                return Ok(());
            }
        }
    }

    fn follows(&self, pid: u32) -> bool {
        self.mirror.spaces.values().any(|space| space.pid == pid)
    }

    /// A process that is moved into the cgroup passes no hook until it forks or calls `exec`.
    fn adopt_cgroup(&mut self) -> Result<(), Error> {
        self.next_cgroup_look = Instant::now() + CGROUP_PERIOD;
        let Target::Cgroup(path) = &self.target else { return Ok(()) };
        let mut members = BTreeSet::new();
        // A cgroup that has been removed has no members.
        let _ = target::cgroup_members(path, &mut members);
        self.mirror.spaces.values().for_each(|space| _ = members.remove(&space.pid));
        for pid in members {
            if self.adopt(pid)? {
                self.hooks.report_running();
            }
        }
        Ok(())
    }

    fn name_threads(&mut self) {
        if !target::proc_is_ours() {
            return;
        }
        let spaces = self.mirror.spaces.iter().map(|(id, space)| (*id, space.pid));
        for (id, pid) in spaces.collect::<Vec<_>>() {
            for (tid, name) in target::threads(pid) {
                let stamp = Stamp { pid, tid, ..Stamp::at(self.clock.time) };
                self.mirror.name_thread(id, stamp, name, &mut |event| self.delivery.push(event));
            }
        }
    }

    /// Recovers from losses, and sweeps the spaces whose copies may be wrong.
    fn repair(&mut self) -> Result<(), Error> {
        let began = cpu_time();
        if self.mirror.files.are_many() {
            self.hooks.forget_names()?;
            self.mirror.files.retire();
        }
        if std::mem::take(&mut self.repairs.processes) {
            self.adopt(0)?;
            self.report_running();
            self.catch_up()?;
        }
        if std::mem::take(&mut self.repairs.threads) {
            self.end_gone_threads()?;
        }
        let suspects = self.mirror.spaces.iter().filter(|(_, space)| space.suspect_since.is_some());
        for id in suspects.map(|(id, _)| *id).collect::<BTreeSet<_>>() {
            self.sweep(id)?;
        }
        if Instant::now() >= self.next_shared_look {
            self.look_at_shared_tables()?;
        }
        self.count_kernel_frames(CENSUS_REQUESTS)?;
        self.next_sweep = Instant::now() + (cpu_time() - began) * SWEEP_REST;
        Ok(())
    }

    /// Goes on with the census, which a loss starts anew.
    fn count_kernel_frames(&mut self, requests: usize) -> Result<(), Error> {
        if std::mem::take(&mut self.repairs.kernel) {
            self.repairs.census = self.kernel.allocated_frames();
            if !self.repairs.census.is_empty() {
                self.hooks.count_stacks()?;
            }
        }
        let steps = (self.hooks.ring_size / 2 / CENSUS_STEP_BYTES).clamp(1, MAX_CENSUS_STEPS);
        for _ in 0..requests {
            let Some(frames) = self.repairs.census.last_mut() else { break };
            frames.start = self.hooks.count_frames(frames, steps)?;
            self.repairs.census.pop_if(|frames| frames.is_empty());
            self.tick()?;
        }
        Ok(())
    }

    fn look_at_shared_tables(&mut self) -> Result<(), Error> {
        self.next_shared_look = Instant::now() + SHARED_PERIOD;
        for ((id, start), since) in self.mirror.shared.next_looks(&self.mirror.spaces) {
            let Some(space) = self.mirror.spaces.get_mut(&id) else { continue };
            space.sweeping_since = Some(since);
            self.hooks
                .ask(Request::Sweep, &[space.mm, id.into(), start, start + entry::GIGABYTE, 1])?;
            self.catch_up()?;
        }
        Ok(())
    }

    /// Ends the threads whose own records of that were lost.
    fn end_gone_threads(&mut self) -> Result<(), Error> {
        // The loss may have been read since the last clock record.
        self.catch_up()?;
        let (before, proc_is_ours) = (self.clock.time, target::proc_is_ours());
        let known = self.mirror.threads.known_by(before);
        let gone =
            BTreeSet::from_iter(known.filter(|it| target::has_begun_to_end(*it, proc_is_ours)));
        // The records of some are only under way, and their ids may have been reused by then.
        self.catch_up()?;
        for &tid in gone.intersection(&self.mirror.threads.known_by(before).collect()) {
            let stamp = Stamp { tid, ..Stamp::at(self.clock.time) };
            self.mirror.threads.end(stamp, &mut |event| self.delivery.push(event));
        }
        Ok(())
    }

    fn sweep(&mut self, id: u32) -> Result<(), Error> {
        const END: u64 = 1 << 63;
        let Some(space) = self.mirror.spaces.get_mut(&id) else { return Ok(()) };
        space.sweeping_since = space.suspect_since.take();
        if space.is_blind {
            space.forget_areas();
        }
        let (mm, losses) = (space.mm, space.losses);
        let has_lost =
            |mirror: &Mirror| mirror.spaces.get(&id).is_none_or(|it| it.losses != losses);
        let steps = (self.hooks.ring_size / 2 / STEP_BYTES).clamp(1, MAX_STEPS);
        let mut next = 0;
        while next < END && !has_lost(&self.mirror) {
            next = self.hooks.ask(Request::Sweep, &[mm, id.into(), next, END, steps])?;
            self.tick()?;
        }
        let is_whole = !has_lost(&self.mirror) && !self.repairs.processes;
        if next == Request::GONE {
            // Unless the record of its end has been lost, the mirror knows already.
            self.mirror.end(id, self.clock, &mut |event| self.delivery.push(event));
        } else if let Some(space) = self.mirror.spaces.get_mut(&id).filter(|it| it.is_unknown) {
            if is_whole {
                self.delivery.push(space.snapshot(self.clock));
            } else {
                space.suspect_since.get_or_insert(self.clock.time);
            }
        }
        Ok(())
    }
}

fn lose_kernel_frames(hooks: &Hooks, since: Nanos, doubts: &Doubts, emit: &mut impl FnMut(Event)) {
    if hooks.sees_kernel && doubts.has(concern::KERNEL) {
        emit(Stamp::at(since).event(KernelEvent::KernelFramesLost));
    }
}

/// Edge-triggered, or the ring would count as ready whenever it holds a record.
fn wakers<'a>(descriptors: impl Iterator<Item = BorrowedFd<'a>>) -> nix::Result<Epoll> {
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    for descriptor in descriptors {
        epoll.add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
    }
    Ok(epoll)
}
