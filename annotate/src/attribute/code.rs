//! The instruction that made an access, and the rows by line and by symbol.

use hmtt_capture::AccessKind;
use hmtt_protocol::{Op, PhysAddr, VirtAddr, is_tracer_mapping};
use rustc_hash::FxHashMap;

use super::batch::Batch;
use super::keys::Key;
use super::owner::Class;
use crate::compile::{Known, Runner};
use crate::names::{Group, ProcessId, Source, Term, TermId};
use crate::replay::Code;

fn is_kernels(address: u64) -> bool {
    (address as i64) < 0
}

impl Batch<'_> {
    /// The process that was on the CPU. For a write-back, whose memory it is.
    fn worked_for(&self, position: usize) -> Option<ProcessId> {
        let state = self.view.0;
        if self.records[position].op() == Op::Write && state.has_evictions {
            return self.owner(self.owners[position]).process;
        }
        let mut processes = Known::Nothing;
        state.activity.suspects().for_each(|runner| match runner {
            Runner::Thread(process, _) => processes.add(Some(process)),
            _ => processes.add(None),
        });
        processes.one().flatten()
    }

    pub(super) fn is_in_kernel(&self, position: usize) -> Option<bool> {
        self.details.code(position).map(is_kernels).or(self.details.in_kernel(position))
    }

    /// The instruction's virtual address, where the capture has only its physical one.
    pub(super) fn instruction(&self, position: usize) -> Option<VirtAddr> {
        let code = self.details.code(position)?;
        if is_kernels(code) {
            return Some(VirtAddr(code));
        }
        let (address, process) = (PhysAddr(code), self.worked_for(position)?);
        let mut own = self.view.0.frames.holders(address.frame(), Some(process));
        let page = own
            .next()
            .filter(|_| own.next().is_none() && !self.view.has_lost_events(process))?
            .page;
        Some(VirtAddr(page.vaddr().0 | address.page_offset()))
    }

    pub(super) fn code(&self, position: usize) -> Option<Code> {
        let (state, word) = (self.view.0, self.details.instruction_word(position)?);
        if is_kernels(word) {
            return Some(Code::File(self.catalogue.files.kernel?, word));
        }
        if self.details.code(position).is_none() {
            let area = state.areas.at(self.worked_for(position)?, VirtAddr(word))?;
            return Some(Code::at(area, VirtAddr(word)));
        }
        // Whoever has the frame shows what lies in it, even if another ran it.
        let address = PhysAddr(word);
        let holders = state.frames.holders(address.frame(), None);
        let known = holders.filter(|it| !state.activity.has_missing_events(it.page.process));
        let mut areas = known.take(64).filter_map(|holder| {
            let vaddr = VirtAddr(holder.page.vaddr().0 | address.page_offset());
            let area = state.areas.at(holder.page.process, vaddr)?;
            (area.mapping == holder.page.mapping).then_some((area, vaddr))
        });
        let first = areas.next();
        let present = first.into_iter().chain(areas).find(|(area, _)| area.executable);
        match self.records[position].op() {
            Op::Read => present.or(first).map(|(area, vaddr)| Code::at(area, vaddr)),
            Op::Write if present.is_none() && !state.activity.is_complete() => None,
            Op::Write => state
                .former_code
                .or_present(address, present.map(|(area, vaddr)| Code::at(area, vaddr))),
        }
    }
}

/// Serves one thread of one pass, and one key.
#[derive(Default)]
pub(super) struct Places(FxHashMap<Code, Option<TermId>>);

impl Places {
    pub fn group(&mut self, batch: &Batch, position: usize, key: Key) -> Group {
        let (names, process) = (batch.catalogue, batch.worked_for(position));
        if batch.owner(batch.owners[position]).class == Class::Tracer {
            return Group::Tracer;
        }
        let code = match batch.code(position) {
            Some(Code::Several) => return process.map_or(Group::Unknown, Group::Unsure),
            Some(code) => code,
            None if batch.details.kind(position) == Some(AccessKind::Device) => {
                return Group::Source(None, Source::Dma);
            }
            None => return Group::Unknown,
        };
        let term = self.0.entry(code).or_insert_with(|| match code {
            Code::File(file, _) if is_tracer_mapping(&names.file(file).key.path) => None,
            Code::File(file, offset) if key == Key::Line => {
                Some(names.terms.id(Term::Place(names.files.line(file, offset))))
            }
            Code::File(file, offset) => {
                Some(names.terms.id(Term::Place(names.files.symbol(file, offset))))
            }
            Code::Elsewhere(mapping) => {
                Some(names.terms.id(Term::Text(names.mapping(mapping).name.clone())))
            }
            Code::Several => None,
        });
        match *term {
            Some(term) if process.is_none_or(|id| !names.process(id).tracer) => {
                Group::Term { process, term, is_unsure: false }
            }
            _ => Group::Tracer,
        }
    }
}
