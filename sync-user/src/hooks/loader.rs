//! Loads the hooks, attaches them, and runs the daemon's requests. Dropping [`Hooks`] unloads them,
//! and so does the death of the process: nothing is pinned.

use std::io;
use std::ops::Range;

use aya::maps::{Array, MapData, RingBuf};
use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use hmtt_hook_abi::{Config, FAMILY_ROWS, Layout, LostObject, Machine, Outbox, Request};
use hmtt_protocol::PhysAddr;

use super::group::{BUILT_IN, Group, has_spares, program};
use super::losses::Losses;
use super::machine::{Kernel, Own};
use super::plain::Plain;
use super::{machine, own_memory, points};
use crate::error::cannot;
use crate::refusal::Refusal;
use crate::{Error, KernelTypes, Options, Target, Tier, target};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../sync-ebpf/hooks.o");
const REQUEST: &str = "request";
const CENSUS: &str = "census";
const RING_SIZES: std::ops::RangeInclusive<u64> = 1 << 14..=1 << 30;

pub struct Hooks {
    pub ebpf: Ebpf,
    pub tier: Tier,
    /// Why the tier is not the fentry one, unless the user has chosen it.
    pub refusal: Option<Refusal>,
    pub blind_spots: Vec<String>,
    pub cpus: Vec<u32>,
    pub ring_size: u64,
    pub machine: Machine,
    pub own: Own,
    /// Whether they report the page cache, and whether also the frames that the kernel takes for itself.
    pub sees_kernel: bool,
    pub sees_kernel_frames: bool,
    /// Those that start to follow address spaces, until they are attached.
    followers: Group,
    machine_map: Array<MapData, Plain<Machine>>,
    outbox: Array<MapData, Plain<Outbox>>,
    logger: EbpfLogger<&'static dyn log::Log>,
}

/// The best tier that a kernel allows.
pub struct BestTier {
    pub tier: Tier,
    /// Why that is not the fentry tier.
    pub refusal: Option<Refusal>,
    pub blind_spots: Vec<String>,
}

/// Loads and attaches the hooks for a moment.
pub fn best_tier() -> Result<BestTier, Error> {
    let options = Options { ring_size: 0, ..Options::new(Target::Spawned) };
    let mut hooks = KernelTypes::with(|types| Hooks::load(&options, types))??;
    hooks.follow()?;
    let Hooks { tier, refusal, blind_spots, .. } = hooks;
    Ok(BestTier { tier, refusal, blind_spots })
}

impl Hooks {
    /// Also attaches those of the tier, which are silent until [`Self::follow`].
    pub fn load(options: &Options, types: &KernelTypes) -> Result<Self, Error> {
        let cpus = aya::util::online_cpus().map_err(|(_, cause)| cannot("list the CPUs")(cause))?;
        let needed = cpus.last().map_or(0, |last| *last as usize + 1);
        let streams = options.window.map_or(u16::MAX, |window| window.layout.cpu_streams());
        if needed > streams.into() {
            return Err(Error::SmallWindow { streams, cpus: needed });
        }
        let ring_size = options.ring_size.clamp(*RING_SIZES.start(), *RING_SIZES.end());
        let ring_size = ring_size.next_power_of_two();
        let layout = Plain(Layout::resolve(|query| types.answer(query))?);
        let config = Plain(config(options, ring_size, has_spares(types))?);
        // `new` always reads the kernel's types for itself. The hooks have no relocations to use them.
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .override_global("LAYOUT", &layout, true)
            .override_global("CONFIG", &config, true)
            .map_max_entries("RING", ring_size as u32)
            .map_max_entries(
                "FAMILY",
                if options.target == Target::System { 1 } else { FAMILY_ROWS },
            )
            .map_max_entries(
                "LOST_OBJECTS",
                if options.heap_uprobes { LostObject::MOST } else { 1 },
            )
            .load(OBJECT)
            .map_err(unless_forbidden)?;
        load_request(&mut ebpf, REQUEST)?;
        let mut hooks = Self {
            tier: options.tier.unwrap_or(Tier::Fentry),
            refusal: None,
            blind_spots: Vec::new(),
            cpus,
            ring_size,
            machine: Machine::default(),
            own: Own::default(),
            sees_kernel: false,
            sees_kernel_frames: false,
            followers: Group::default(),
            machine_map: take_map(&mut ebpf, ".data.machine")?,
            outbox: take_map(&mut ebpf, ".data.outbox")?,
            logger: EbpfLogger::init(&mut ebpf).map_err(cannot("read the hooks' log"))?,
            ebpf,
        };
        (hooks.machine, hooks.own) = machine::survey(
            &|request, arguments| hooks.ask(request, arguments),
            types,
            options.window,
        )?;
        hooks.publish_machine()?;
        while let Err(refusal) = hooks.attach_tier(types) {
            if options.tier.is_some() || hooks.tier == Tier::Tracepoints {
                return Err(Error::Tier(hooks.tier.name(), refusal));
            }
            (hooks.tier, hooks.refusal) = (Tier::Tracepoints, Some(refusal));
        }
        // Only a trace of the whole bus has traffic that no process owns.
        hooks.sees_kernel = options.window.is_some() && hooks.machine.page_array != 0;
        if hooks.sees_kernel && options.kernel_names {
            load_request(&mut hooks.ebpf, CENSUS)?;
        }
        let page_cache = if hooks.sees_kernel { points::PAGE_CACHE } else { &[] };
        let followers = page_cache.iter().chain(points::PROCESSES);
        hooks.followers = Group::load(&mut hooks.ebpf, followers, hooks.tier, types)
            .map_err(|refusal| Error::Tier(hooks.tier.name(), refusal))?;
        Ok(hooks)
    }

    fn attach_tier(&mut self, types: &KernelTypes) -> Result<(), Refusal> {
        let group = Group::load(&mut self.ebpf, self.tier.hooks(), self.tier, types)?;
        let gaps = group.attach(&mut self.ebpf, &self.cpus)?;
        self.blind_spots.extend(self.tier.blind_spots().iter().map(|it| it.to_string()));
        self.blind_spots.extend(gaps);
        Ok(())
    }

    pub fn follow(&mut self) -> Result<(), Error> {
        let mut machine = self.machine;
        self.own.find_root(&|request, arguments| self.ask(request, arguments), &mut machine)?;
        self.machine = machine;
        self.publish_machine()?;
        let gaps = std::mem::take(&mut self.followers).attach(&mut self.ebpf, &self.cpus);
        self.blind_spots.extend(gaps.map_err(|refusal| Error::Tier(self.tier.name(), refusal))?);
        Ok(())
    }

    /// Once all are loaded.
    pub fn own_memory(&self, types: &KernelTypes) -> Vec<Range<PhysAddr>> {
        let kernel = Kernel { ask: &|request, arguments| self.ask(request, arguments), types };
        own_memory::find(&self.ebpf, &kernel, |address| {
            Some(kernel.physical(&self.machine, &self.own, address)?.start)
        })
    }

    pub fn take_ring(&mut self) -> Result<RingBuf<MapData>, Error> {
        take_map(&mut self.ebpf, "RING")
    }

    pub fn take_losses(&mut self) -> Result<Losses, Error> {
        let counts = take_map(&mut self.ebpf, "LOSSES")?;
        Ok(Losses::new(counts, take_map(&mut self.ebpf, "LOST_OBJECTS")?))
    }

    pub fn outbox(&self) -> Result<Outbox, Error> {
        Ok(self.outbox.get(&0, 0).map_err(cannot("read the hooks' answer"))?.0)
    }

    /// Makes the hooks spell out each file's path again.
    pub fn forget_names(&mut self) -> Result<(), Error> {
        self.machine.name_epoch += 1;
        self.publish_machine()
    }

    fn publish_machine(&mut self) -> Result<(), Error> {
        self.machine_map.set(0, Plain(self.machine), 0).map_err(cannot("configure the hooks"))
    }

    pub fn ask(&self, request: Request, arguments: &[u64]) -> Result<u64, Error> {
        self.ask_on(None, request, arguments)
    }

    fn ask_on(&self, cpu: Option<u32>, request: Request, arguments: &[u64]) -> Result<u64, Error> {
        let mut run = RawTracePointRunOptions { cpu, ..Default::default() };
        run.args[0] = request as u64;
        run.args[1..=arguments.len()].copy_from_slice(arguments);
        self.run(REQUEST, run)
    }

    /// Has the kernel's uses of some frames reported, and returns the first that was not looked at.
    pub fn count_frames(&self, frames: &Range<u64>, steps: u64) -> Result<u64, Error> {
        let mut run = RawTracePointRunOptions::default();
        run.args[..3].copy_from_slice(&[frames.start, frames.end, steps]);
        self.run(CENSUS, run)
    }

    pub fn count_stacks(&self) -> Result<(), Error> {
        self.run(CENSUS, RawTracePointRunOptions::default()).map(drop)
    }

    fn run(&self, name: &str, run: RawTracePointRunOptions) -> Result<u64, Error> {
        let program = self.ebpf.program(name).expect(BUILT_IN);
        let program: &RawTracePoint = program.try_into().expect(BUILT_IN);
        program.test_run(run).map_err(cannot("run a request in the kernel"))?;
        Ok(self.outbox()?.answer)
    }

    /// Has each CPU report what it runs. One that has gone offline runs nothing.
    pub fn report_running(&self) {
        for &cpu in &self.cpus {
            let _ = self.ask_on(Some(cpu), Request::Running, &[]);
        }
    }

    pub fn flush_log(&mut self) {
        self.logger.flush();
    }
}

fn load_request(ebpf: &mut Ebpf, name: &str) -> Result<(), Error> {
    let request: &mut RawTracePoint = program(ebpf, name).try_into().expect(BUILT_IN);
    request.load().map_err(unless_forbidden)
}

fn config(options: &Options, ring_size: u64, has_spares: bool) -> Result<Config, Error> {
    let (follows, cgroup) = match &options.target {
        Target::Spawned => (Config::SPAWNED, 0),
        Target::Process(_) => (0, 0),
        Target::Cgroup(path) => (Config::CGROUP, target::cgroup_id(path)?),
        Target::System => (Config::WHOLE_SYSTEM, 0),
    };
    let flag = |flag, is_set: bool| if is_set { flag } else { 0 };
    Ok(Config {
        window: options.window.map(|window| window.layout).unwrap_or_default(),
        wake_bytes: ring_size / 8,
        flags: follows
            | flag(Config::EXACT_FUTEXES, options.exact_futexes)
            | flag(Config::EXACT_HEAP, options.exact_heap)
            | flag(Config::SPARES, has_spares),
        cgroup,
    })
}

fn take_map<M: TryFrom<aya::maps::Map, Error = aya::maps::MapError>>(
    ebpf: &mut Ebpf,
    name: &str,
) -> Result<M, Error> {
    let map = ebpf.take_map(name).expect("the object that is built in has this map");
    map.try_into().map_err(cannot("open a map of the hooks"))
}

fn unless_forbidden(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    let first: &(dyn std::error::Error + 'static) = &error;
    let mut causes = std::iter::successors(Some(first), |cause| cause.source());
    let code = |cause: &(dyn std::error::Error + 'static)| {
        cause.downcast_ref::<io::Error>()?.raw_os_error()
    };
    if causes.any(|cause| code(cause) == Some(libc::EPERM)) {
        return Error::NoPrivileges;
    }
    cannot("load the kernel hooks")(error)
}
