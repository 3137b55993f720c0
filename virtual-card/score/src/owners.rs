//! Whose memory it was: the process and the address, or the kernel.

use hmtt_annotate::{Access, Batch, Catalogue, Class, ProcessId};
use hmtt_protocol::VirtAddr;
use hmtt_vm_abi::Cause;
use rustc_hash::FxHashMap;

use crate::accuracy::{Answer, Traffic, Verdict};
use crate::facts::{Fact, Name, Whose};

pub struct OwnerJudge {
    /// By process.
    pub names: Vec<Name>,
    /// The daemon, and the command until its `exec`.
    daemon: Vec<Name>,
}

impl OwnerJudge {
    pub fn new(catalogue: &Catalogue) -> Self {
        let mut lives = FxHashMap::<u32, u32>::default();
        let names = catalogue.processes().iter().map(|process| {
            let count = lives.entry(process.pid).or_default();
            (process.pid, std::mem::replace(count, *count + 1))
        });
        let names = Vec::from_iter(names);
        let daemon = names.iter().zip(catalogue.processes()).filter(|(_, process)| process.tracer);
        Self { daemon: daemon.map(|(name, _)| *name).collect(), names }
    }

    pub fn traffic(&self, fact: &Fact) -> Traffic {
        let process = match fact.whose {
            Whose::Unseen => return Traffic::Unjudged,
            Whose::Page(name, _) => Some(name),
            Whose::Frame(owners) => owners.iter().find(|it| it.is_anonymous).map(|it| it.process),
        };
        match (fact.cause, process) {
            (Cause::Device, _) => Traffic::Device,
            (Cause::PageWalk, _) => Traffic::PageWalk,
            (_, None) => Traffic::Kernel,
            (_, Some(name)) if self.daemon.first() == Some(&name) => Traffic::Daemon,
            (Cause::Program, _) => Traffic::Program,
            _ => Traffic::KernelForProcess,
        }
    }

    /// No shim follows the heap of our own code.
    pub fn is_in_our_code(&self, fact: &Fact) -> bool {
        matches!(fact.whose, Whose::Page(name, _) if self.daemon.contains(&name))
    }

    /// `None` where the witness could not judge.
    ///
    /// A page of the page cache is the kernel's, and also each process's that maps it. Either answer is
    /// right for an access by the kernel's own address. The witness does not know the tracer's memory
    /// from other memory, so that class must only agree with what it does know.
    pub fn judge(&self, batch: &Batch, access: &Access, fact: &Fact) -> (Answer, Option<Verdict>) {
        let is_true = |process: ProcessId, line: VirtAddr| {
            let name = self.names[process.index()];
            let page = VirtAddr(line.0 - access.paddr().page_offset());
            match fact.whose {
                Whose::Unseen => false,
                Whose::Page(own, at) => (own, at) == (name, line),
                Whose::Frame(all) => {
                    all.iter().any(|it| it.process == name && it.page.is_none_or(|own| own == page))
                }
            }
        };
        let is_kernels =
            matches!(fact.whose, Whose::Frame(owners) if owners.iter().all(|it| !it.is_anonymous));
        let is_named = access.process.zip(access.vaddr()).is_some_and(|(id, at)| is_true(id, at));
        let is_among = batch.candidates(access).any(|it| is_true(it.process, it.vaddr));
        let or_wrong = |holds: bool, verdict| if holds { verdict } else { Verdict::Wrong };
        let (answer, verdict) = match access.class {
            Class::Unknown => (Answer::Unknown, Verdict::Unknown),
            Class::Kernel => (Answer::Kernel, or_wrong(is_kernels, Verdict::Right)),
            Class::Tracer => {
                (Answer::Tracer, or_wrong(is_named || is_among || is_kernels, Verdict::Right))
            }
            Class::Attributed if is_named => (Answer::ThatPage, Verdict::Right),
            Class::Attributed if !is_among => (Answer::OtherPage, Verdict::Wrong),
            // Also where the process is sure, and only the address is not.
            Class::Attributed | Class::Ambiguous => {
                let is_listed = is_among || access.may_be_another && !self.is_followed(fact, batch);
                (
                    Answer::Several,
                    or_wrong(is_listed || access.may_be_another && is_kernels, Verdict::Ambiguous),
                )
            }
        };
        (answer, (!matches!(fact.whose, Whose::Unseen)).then_some(verdict))
    }

    fn is_followed(&self, fact: &Fact, batch: &Batch) -> bool {
        batch.catalogue.session().is_some_and(|session| session.whole_system)
            || !matches!(fact.whose, Whose::Page(name, _) if !self.names.contains(&name))
    }
}
