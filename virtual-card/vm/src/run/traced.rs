//! Ties job, guest, card and destination together.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hmtt_capture::{CacheModel, CardKind, Manifest, Traced};
use hmtt_protocol::event::{Event, EventSink};
use hmtt_sync_user::names::Symbolizer;
use hmtt_sync_user::{Detail, ExactKind, Heap};

use super::destination::{Lab, Local, Rehearsal, Store};
use super::truth;
use crate::job::description::{HookChoice, Tracing, VisibleMachine};
use crate::job::messages::ClockPair;
use crate::job::{Observer, cannot, supervise};
use crate::probe::Abilities;
use crate::retime::Retimer;
use crate::{
    CHANNEL_MASK, Clock, Course, Ending, Flaw, Guest, Interrupts, Job, JobError, Machine, Model,
    VirtualCard,
};

pub struct TracedRun {
    pub model: Model,
    pub flaws: Vec<Flaw>,
    pub detail: Detail,
    /// An image, whose accesses to memory are traced too.
    pub disk: Option<PathBuf>,
    /// Whether every process is followed, or only the command with its children.
    pub follows_all: bool,
    /// `hmtt_shim.ko`, if markers are to go through it.
    pub marker_module: Option<PathBuf>,
    /// Keeps the host's timing out, so that two runs give the same trace.
    pub is_repeatable: bool,
    /// How long the guest may be silent.
    pub patience: Duration,
}

pub enum Destination<'a> {
    Capture(&'a Path),
    Lab(Rehearsal),
}

#[derive(Clone, Copy)]
pub enum Progress {
    StartingGuest,
    /// With `shares_terminal`, the program writes to the terminal from now on.
    ProgramStarted {
        shares_terminal: bool,
    },
    /// Comes often while the program runs, with how many records have arrived.
    Running(u64, Course),
    GuestEnded,
}

pub struct Outcome {
    pub ending: Ending,
    /// `None` if no capture was made on this side.
    pub stored_records: Option<u64>,
}

impl TracedRun {
    /// `machine` is asked for only once the rest is in order, as it may download a kernel.
    pub fn trace(
        &self,
        mut job: Job,
        machine: impl FnOnce(Clock) -> crate::Result<Machine>,
        destination: &Destination,
        interrupts: &Interrupts,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Outcome, JobError> {
        job.tracing = Some(self.tracing());
        if self.is_repeatable {
            job.make_repeatable()?;
        }
        if let Err(cause) = job.find_program() {
            return Ok(Outcome { ending: Ending::CannotStart(cause), stored_records: None });
        }
        if let Destination::Capture(folder) = destination
            && folder.symlink_metadata().is_ok()
        {
            return Err(JobError::CaptureExists(folder.into()));
        }
        let qemu = Abilities::probe()?;
        if self.disk.is_some() {
            qemu.check_disk()?;
        }
        if self.is_repeatable {
            qemu.check_lockstep()?;
        }
        let clock = if self.is_repeatable { Clock::InstructionsOnly } else { Clock::Instructions };
        let machine = self.equip(machine(clock)?)?;
        if !self.model.from_boot {
            Guest::prepare(&machine, Some(self.hook_choice()), &|| interrupts.pending())?;
        }

        let manifest = self.manifest(&job);
        let (mut store, sink) = match destination {
            Destination::Capture(folder) => Local::create(folder, manifest)?,
            Destination::Lab(rehearsal) => Lab::connect(rehearsal, manifest, interrupts)?,
        };
        let mut sink = self.detail.completing(sink).for_guest(self.model.details);
        let ending = self.capture(&machine, job, &mut *store, &mut sink, interrupts, progress);
        progress(Progress::GuestEnded);
        let delivered = sink.finish().map_err(JobError::Sink);
        let (ending, stored_records) = store.close(ending.and_then(|it| delivered.map(|()| it)))?;
        Ok(Outcome { ending, stored_records })
    }

    fn capture(
        &self,
        machine: &Machine,
        job: Job,
        store: &mut dyn Store,
        sink: &mut Symbolizer,
        interrupts: &Interrupts,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Ending, JobError> {
        let truth_file = self.model.truth.then(|| truth::create(store.folder())).transpose()?;
        let (mut card, plugin, retimer) = VirtualCard::new(&self.model, &self.flaws, truth_file)?;
        let codes = card.codes();
        store.attach(card);

        progress(Progress::StartingGuest);
        let mut guest =
            Guest::start(machine, Some((plugin, self.hook_choice())), &|| interrupts.pending())?;
        let shares_terminal = job.streams.output_is_terminal;
        let mut recording =
            Recording { store, sink, retimer, progress, shares_terminal, started: false };
        let kernel_symbols = std::mem::take(&mut guest.symbols);
        let ending = supervise(guest, job, self.patience, interrupts, &mut recording);
        // QEMU has ended, so the card ends too.
        let rest = recording.retimer.finish();
        let sent = recording.send(rest);
        let traced = self.traced(recording.retimer.course);
        if ending.is_ok() && traced.stretches == 0 {
            log::warn!("no access was traced: {}", self.why_nothing(recording.retimer.course));
        }
        let sent = sent.and_then(|()| store.describe(traced));
        let ending = ending.and_then(|ending| sent.map(|()| ending));
        let codes = codes.and_then(|codes| codes.recv().ok()).unwrap_or_default();
        let named = sink.name_code(codes, &kernel_symbols).map_err(JobError::Sink);
        ending.and_then(|ending| named.map(|()| ending))
    }

    fn sees_one_channel(&self) -> bool {
        self.flaws.contains(&Flaw::Channel)
    }

    fn hook_choice(&self) -> HookChoice {
        let heap_uprobes = self.detail.heap == Heap::Uprobes;
        HookChoice {
            channel_mask: if self.sees_one_channel() { CHANNEL_MASK } else { 0 },
            follows_all: self.follows_all,
            dma: self.disk.is_some(),
            heap_uprobes,
            exact_heap: heap_uprobes && self.detail.exact.contains(&ExactKind::Heap),
            exact_futexes: self.detail.exact.contains(&ExactKind::Futex),
        }
    }

    fn traced(&self, course: Course) -> Traced {
        let Model { part, hides_tracer, hides_files, .. } = &self.model;
        let ns = |time: Duration| time.as_nanos() as u64;
        Traced {
            only: part.region.clone(),
            skip_ns: ns(part.skip),
            for_ns: part.length.map(ns),
            has_tracer: !hides_tracer,
            has_cold_files: !hides_files,
            keeps_order: self.model.keeps_order,
            deterministic: self.is_repeatable,
            guest_ns: ns(course.guest_time()),
            stretches: course.stretches,
            traced_ns: course.recorded_ns,
            cold_reads: course.cold_reads,
        }
    }

    fn why_nothing(&self, course: Course) -> String {
        match &self.model.part.region {
            Some(name) if self.model.part.skip.is_zero() => format!(
                "no region {name:?} began. Letter case counts, and a program must be linked with today's hmtt-api"
            ),
            Some(name) => format!("no region {name:?} was open once --skip had passed"),
            None => {
                format!("the program ended within {:.1?} of the guest's time", course.guest_time())
            }
        }
    }

    fn tracing(&self) -> Tracing {
        let spec = self.model.hardware.spec();
        Tracing {
            detail: self.detail.clone(),
            needs_kernel_layout: self.model.truth,
            machine: spec.map(|spec| VisibleMachine {
                caches: [spec.l1, spec.l2, spec.llc],
                huge_pages: spec.memory.huge_pages.clone(),
            }),
            is_repeatable: self.is_repeatable,
            is_hidden: self.model.hides_tracer,
        }
    }

    fn equip(&self, mut machine: Machine) -> Result<Machine, JobError> {
        if self.is_repeatable && machine.cpus > 1 {
            return Err(JobError::TooManyCpusToRepeat);
        }
        if let Some(disk) = &self.disk {
            let failure = cannot(format!("use {} as a disk", disk.display()));
            machine.disk = Some(disk.canonicalize().map_err(failure)?);
        }
        if let Some(module) = &self.marker_module {
            let failure = cannot(format!("use {} as the kernel module", module.display()));
            machine.marker_module = Some(module.canonicalize().map_err(failure)?);
        }
        Ok(machine)
    }

    fn manifest(&self, job: &Job) -> Manifest {
        let (size, ways) = self.model.hardware.last_level();
        let cache = CacheModel { size, ways: ways as u32 };
        let flaws = Flaw::NAMES.iter().filter(|(_, flaw)| self.flaws.contains(flaw));
        let flaws = flaws.map(|(name, _)| format!("The flaw \"{name}\" was added on purpose."));
        let tlb = self.model.tlb.then(|| Manifest::MODELLED_TLB.into());
        Manifest {
            command: job.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            share_seen: if self.sees_one_channel() { 0.5 } else { 1.0 },
            machine: self.model.hardware.spec().map(|spec| serde_json::json!(spec)),
            traced: Some(self.traced(Course::default())),
            notes: flaws.chain(tlb).collect(),
            ..Manifest::new(CardKind::Virtual { cache })
        }
    }
}

struct Recording<'a> {
    store: &'a dyn Store,
    sink: &'a mut dyn EventSink,
    retimer: Retimer,
    progress: &'a mut dyn FnMut(Progress),
    shares_terminal: bool,
    started: bool,
}

impl Recording<'_> {
    fn send(&mut self, mut events: Vec<Event>) -> Result<(), JobError> {
        if events.is_empty() { Ok(()) } else { self.sink.send(&mut events).map_err(JobError::Sink) }
    }
}

impl Observer for Recording<'_> {
    fn started(&mut self) {
        self.started = true;
        (self.progress)(Progress::ProgramStarted { shares_terminal: self.shares_terminal });
    }

    fn events(&mut self, events: Vec<Event>, pair: ClockPair) -> Result<(), JobError> {
        self.retimer.push(pair, events);
        Ok(())
    }

    fn check(&mut self) -> Result<(), JobError> {
        let ready = self.retimer.take_ready();
        self.send(ready)?;
        let records = self.store.records()?;
        if self.started {
            (self.progress)(Progress::Running(records, self.retimer.course));
        }
        Ok(())
    }
}
