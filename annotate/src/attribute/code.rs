//! The instruction that made an access, and the rows by line and by symbol.

use hmtt_capture::AccessKind;
use hmtt_protocol::{Op, PhysAddr, VirtAddr, is_tracer_mapping};
use rustc_hash::FxHashMap;

use super::batch::Batch;
use super::keys::Key;
use super::owner::Class;
use crate::compile::{Known, Runner};
use crate::names::{CodeName, FileId, Group, MappingId, ProcessId, Source, Term, TermId};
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
            let process = self.worked_for(position)?;
            return Some(Code::at(
                process,
                state.areas.at(process, VirtAddr(word))?,
                VirtAddr(word),
            ));
        }
        // Whoever has the frame shows what lies in it, even if another ran it.
        let address = PhysAddr(word);
        let holders = state.frames.holders(address.frame(), None);
        let known = holders.filter(|it| !state.activity.has_missing_events(it.page.process));
        let mut areas = known.take(64).filter_map(|holder| {
            let vaddr = VirtAddr(holder.page.vaddr().0 | address.page_offset());
            let area = state.areas.at(holder.page.process, vaddr)?;
            let code = Code::at(holder.page.process, area, vaddr);
            (area.mapping == holder.page.mapping).then_some((code, area.executable))
        });
        let first = areas.next();
        let present = first.into_iter().chain(areas).find(|(_, is_executable)| *is_executable);
        let [first, present] = [first, present].map(|it| it.map(|(code, _)| code));
        match self.records[position].op() {
            Op::Read => present.or(first),
            Op::Write if present.is_none() && !state.activity.is_complete() => None,
            Op::Write => state.former_code.or_present(address, present),
        }
    }
}

/// All that the row of some code depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    File(FileId, u64),
    Compiled(CodeName),
    Unnamed(MappingId),
}

/// Serves one thread of one pass, and one key.
#[derive(Default)]
pub(super) struct Places(FxHashMap<Origin, Option<TermId>>);

impl Places {
    pub fn group(&mut self, batch: &Batch, position: usize, key: Key) -> Group {
        let (names, process) = (batch.catalogue, batch.worked_for(position));
        if batch.owner(batch.owners[position]).class == Class::Tracer {
            return Group::Tracer;
        }
        let several = process.map_or(Group::Unknown, Group::Unsure);
        let origin = match batch.code(position) {
            Some(Code::Several) => return several,
            Some(Code::File(file, offset)) => Origin::File(file, offset),
            Some(Code::Elsewhere(mapping, owner, address)) => {
                match names.files.compiled.at(owner, address, batch.records[position]) {
                    Some(Some(name)) => Origin::Compiled(name),
                    Some(None) => return several,
                    None => Origin::Unnamed(mapping),
                }
            }
            None if batch.details.kind(position) == Some(AccessKind::Device) => {
                return Group::Source(None, Source::Dma);
            }
            None => return Group::Unknown,
        };
        let term = self.0.entry(origin).or_insert_with(|| {
            Some(names.terms.id(match origin {
                Origin::File(file, _) if is_tracer_mapping(&names.file(file).key.path) => {
                    return None;
                }
                Origin::File(file, at) if key == Key::Line => {
                    Term::Place(names.files.line(file, at))
                }
                Origin::File(file, at) => Term::Place(names.files.symbol(file, at)),
                Origin::Compiled(name) => {
                    Term::Place(names.files.compiled(name, key == Key::Line)?)
                }
                Origin::Unnamed(mapping) => Term::Text(names.mapping(mapping).name.clone()),
            }))
        });
        match *term {
            Some(term) if process.is_none_or(|id| !names.process(id).tracer) => {
                Group::Term { process, term, is_unsure: false }
            }
            _ => Group::Tracer,
        }
    }
}
