//! Hooks that are loaded and attached together, at the points that this kernel has.

use aya::Ebpf;
use aya::programs::Program;
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};

use super::points::{Hook, Need, PREEMPTS, Point};
use crate::refusal::{Refusal, Why};
use crate::{KernelTypes, Tier};

/// Ends the name of the program that stands in for a hook when the kernel skips that.
pub const SPARE: &str = "_spare";
pub const BUILT_IN: &str = "the object that is built in has this program";

pub fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> &'a mut Program {
    ebpf.program_mut(name).expect(BUILT_IN)
}

#[derive(Clone)]
struct Chosen {
    need: Need,
    program: String,
    point: &'static str,
}

#[derive(Default)]
pub struct Group {
    /// In the order of attaching.
    loaded: Vec<Chosen>,
    /// What goes unseen, and why.
    gaps: Vec<(&'static str, Refusal)>,
}

impl Group {
    /// Leaves nothing loaded if a vital hook is refused. The tracepoint tier hooks no function.
    pub fn load(
        ebpf: &mut Ebpf,
        hooks: impl IntoIterator<Item = &'static Hook>,
        tier: Tier,
        types: &KernelTypes,
    ) -> Result<Self, Refusal> {
        let mut group = Self::default();
        let (mut chosen, has_spares) = (Vec::new(), has_spares(types));
        for hook in hooks {
            match choose(ebpf, hook, tier, types) {
                Ok(point) => {
                    let programs = programs(ebpf, point, has_spares).into_iter();
                    let (need, point) = (hook.need, point.name);
                    chosen.extend(programs.map(|program| Chosen { need, program, point }));
                }
                Err(Refusal { why: Why::Absent, .. })
                    if matches!(hook.need, Need::IfPresent(_)) => {}
                Err(refusal) => group.do_without(ebpf, hook.need, refusal)?,
            }
        }
        let functions = chosen.iter().filter(|it| is_function(ebpf, &it.program));
        let ids = types.ids_for_aya(functions.map(|it| it.point));
        for one in chosen {
            let loaded = match program(ebpf, &one.program) {
                loaded if loaded.fd().is_ok() => Ok(()),
                Program::FEntry(program) => program.load(one.point, &ids),
                Program::FExit(program) => program.load(one.point, &ids),
                Program::RawTracePoint(program) => program.load(),
                Program::PerfEvent(program) => program.load(),
                _ => unreachable!("{BUILT_IN}"),
            };
            match loaded {
                Ok(()) => group.loaded.push(one),
                Err(error) => group.do_without(ebpf, one.need, Refusal::of(one.point, &error))?,
            }
        }
        Ok(group)
    }

    /// Returns a sentence for each thing that goes unseen.
    pub fn attach(mut self, ebpf: &mut Ebpf, cpus: &[u32]) -> Result<Vec<String>, Refusal> {
        for one in self.loaded.clone() {
            let attached = match program(ebpf, &one.program) {
                Program::FEntry(program) => program.attach().map(drop),
                Program::FExit(program) => program.attach().map(drop),
                Program::RawTracePoint(program) => program.attach(one.point).map(drop),
                Program::PerfEvent(program) => cpus.iter().try_for_each(|&cpu| {
                    let faults = [SoftwareEvent::PageFaultsMin, SoftwareEvent::PageFaultsMaj];
                    faults.into_iter().map(PerfEventConfig::Software).try_for_each(|counter| {
                        let scope = PerfEventScope::AllProcessesOneCpu { cpu };
                        program.attach(counter, scope, SamplePolicy::Period(1), false).map(drop)
                    })
                }),
                _ => unreachable!("{BUILT_IN}"),
            };
            if let Err(error) = attached {
                self.do_without(ebpf, one.need, Refusal::of(one.point, &error))?;
            }
        }
        Ok(self.gaps.iter().map(|(what, refusal)| refusal.blind_spot(what)).collect())
    }

    fn do_without(&mut self, ebpf: &mut Ebpf, need: Need, refusal: Refusal) -> Result<(), Refusal> {
        let (Need::Covers(what) | Need::IfPresent(what)) = need else {
            self.unload(ebpf);
            return Err(refusal);
        };
        if self.gaps.iter().all(|(known, _)| *known != what) {
            self.gaps.push((what, refusal));
        }
        Ok(())
    }

    fn unload(&mut self, ebpf: &mut Ebpf) {
        for one in self.loaded.drain(..) {
            // It fails only for a program that has two points, the second time.
            let _ = match program(ebpf, &one.program) {
                Program::FEntry(program) => program.unload(),
                Program::FExit(program) => program.unload(),
                Program::RawTracePoint(program) => program.unload(),
                Program::PerfEvent(program) => program.unload(),
                _ => unreachable!("{BUILT_IN}"),
            };
        }
    }
}

fn is_function(ebpf: &Ebpf, program: &str) -> bool {
    matches!(ebpf.program(program).expect(BUILT_IN), Program::FEntry(_) | Program::FExit(_))
}

pub fn has_spares(types: &KernelTypes) -> bool {
    types.has_function(PREEMPTS.0, PREEMPTS.1)
}

/// In the order of attaching. A spare must run second: a tracepoint runs its oldest program first,
/// and a function its newest.
fn programs(ebpf: &Ebpf, point: &Point, has_spares: bool) -> Vec<String> {
    let spare = format!("{}{SPARE}", point.program);
    let mut programs = vec![point.program.to_owned()];
    if has_spares && ebpf.program(&spare).is_some() {
        programs.insert(if is_function(ebpf, &spare) { 0 } else { 1 }, spare);
    }
    programs
}

fn choose(
    ebpf: &Ebpf,
    hook: &'static Hook,
    tier: Tier,
    types: &KernelTypes,
) -> Result<&'static Point, Refusal> {
    let exists = |point: &&Point| match is_function(ebpf, point.program) {
        true => types.has_function(point.name, point.parameters),
        false => point.parameters.is_empty() || types.has_tracepoint(point.name, point.parameters),
    };
    match hook.points.iter().find(exists) {
        Some(point) if tier == Tier::Fentry || !is_function(ebpf, point.program) => Ok(point),
        Some(point) => Err(Refusal { point: point.name.into(), why: Why::OtherTier }),
        None => {
            let mut names: Vec<_> = hook.points.iter().map(|point| point.name).collect();
            names.dedup();
            Err(Refusal { point: names.join(" or "), why: Why::Absent })
        }
    }
}
