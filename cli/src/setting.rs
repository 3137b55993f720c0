//! All besides the program that a run's figures depend on. A report in JSON keeps it as `run`.

use hmtt_annotate::{Filter, Trace};
use hmtt_capture::{CardKind, Manifest, Traced};
use hmtt_vm::Hardware;
use serde::{Deserialize, Serialize};

use crate::hardware;

#[derive(Clone, Serialize, Deserialize)]
pub struct Setting {
    card: CardKind,
    machine: Option<serde_json::Value>,
    cpus: Option<u16>,
    pub kernel: Option<String>,
    pub deterministic: bool,
    /// Of the run and of the report, as far as they change what is counted.
    options: Vec<String>,
}

impl Setting {
    pub fn of(trace: &Trace) -> Self {
        let Manifest { card, machine, traced, notes, .. } = trace.manifest();
        let Traced { only, skip_ns, for_ns, has_tracer, has_cold_files, deterministic, .. } =
            traced.clone().unwrap_or_default();
        let Filter { from, to, pids, region, during, processes, site, object, shard } =
            trace.filter().clone();
        let valued = [
            ("--only", only),
            ("--skip", (skip_ns > 0).then(|| format!("{skip_ns}ns"))),
            ("--for", for_ns.map(|ns| format!("{ns}ns"))),
            ("--from", from.map(|it| format!("{it:?}"))),
            ("--to", to.map(|it| format!("{it:?}"))),
            ("--region", region),
            ("--during", during),
            ("--site", site),
            ("--object", object),
            ("--shard", shard.map(|it| format!("{}/{}", it.number, it.count))),
        ];
        let mut options = Vec::from_iter(
            valued.into_iter().filter_map(|(flag, value)| Some(format!("{flag} {}", value?))),
        );
        let has_tlb = notes.iter().any(|it| it == Manifest::MODELLED_TLB);
        let plain = [("--blind", has_tracer), ("--cold", has_cold_files), ("--tlb", has_tlb)];
        options.extend(plain.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.into()));
        options.extend(pids.iter().map(|pid| format!("--pid {pid}")));
        options.extend(processes.iter().map(|name| format!("--process {name}")));
        options.sort();
        let kernel = trace.catalogue().session().map(|session| session.kernel.clone());
        Self {
            card: card.clone(),
            machine: machine.clone(),
            cpus: trace.cpus(),
            kernel,
            deterministic,
            options,
        }
    }

    /// `None` unless the card was the virtual one.
    pub fn hardware(&self) -> Option<Hardware> {
        hardware::of_capture(&Manifest {
            machine: self.machine.clone(),
            ..Manifest::new(self.card.clone())
        })
    }

    /// What makes their counts unfit to be held against each other: each one's words for it.
    pub fn difference(&self, other: &Self) -> Option<[String; 2]> {
        let machines = [self, other].map(Self::hardware);
        let is_one_machine = match &machines {
            [Some(own), Some(other)] => !hardware::differ(own, other),
            _ => self.card == other.card,
        };
        let name = |it: &Option<Hardware>| {
            it.as_ref().map_or("no modelled machine".into(), |it| {
                format!("the machine {}", hardware::name(it))
            })
        };
        match () {
            () if !is_one_machine => Some(machines.each_ref().map(name)),
            () if self.cpus != other.cpus => {
                Some([self, other].map(|it| format!("--cpus {}", it.cpus.unwrap_or(0))))
            }
            () if self.options != other.options => Some([self, other].map(|it| {
                if it.options.is_empty() {
                    "no filter or part".into()
                } else {
                    it.options.join(" ")
                }
            })),
            () => None,
        }
    }
}
