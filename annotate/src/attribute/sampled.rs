//! The owners of samples, which say themselves who took them and where they went.

use hmtt_protocol::{BusRecord, VirtAddr, is_tracer_mapping};

use super::details::DetailSlice;
use super::owner::{Class, Made, Owner};
use crate::compile::{KernelUse, MappedPage};
use crate::names::{Catalogue, Sampled, Source, kernel};
use crate::replay::{ObjectAnswer, State, View};

/// Who took the first of the `count` samples from the one with this `index` on, and how many in a row
/// that thread took.
pub(super) fn taker(
    details: DetailSlice,
    (index, count): (u64, usize),
    names: &Catalogue,
) -> (Option<Sampled>, usize) {
    let who = |position| details.sampled_space(position).zip(details.sampled_thread(position));
    let count = (1..count).find(|&position| who(position) != who(0)).unwrap_or(count);
    (who(0).and_then(|who| names.sampled(who, index)), count)
}

/// The owner, its page and its object.
pub(super) fn verdict(
    (state, names): (&State, &Catalogue),
    taker: Option<Sampled>,
    record: &BusRecord,
    address: Option<VirtAddr>,
) -> (Owner, VirtAddr, ObjectAnswer) {
    let without_page = |owner| (owner, VirtAddr(0), ObjectAnswer::NONE);
    let (address, Sampled { process, anonymous, .. }) = match (address, taker) {
        (Some(address), _) if (address.0 as i64) < 0 => {
            return without_page(of_kernel(state, record));
        }
        (Some(address), Some(taker)) if !state.activity.has_missing_events(taker.process) => {
            (address, taker)
        }
        _ => return without_page(Owner::UNKNOWN),
    };
    let mapping = state.areas.at(process, address).map_or(anonymous, |area| area.mapping);
    let is_tracer =
        names.process(process).tracer || is_tracer_mapping(&names.mapping(mapping).name);
    let page = MappedPage::new(process, address, mapping).of_tracer(is_tracer);
    let object =
        if is_tracer { ObjectAnswer::NONE } else { View(state).object_at(process, address) };
    (
        Owner {
            cgroup: state.cgroups.of(process),
            program: Some(names.process(process).program),
            ..Owner::of(page, Made::Now)
        },
        page.vaddr(),
        object,
    )
}

fn of_kernel(state: &State, record: &BusRecord) -> Owner {
    let kind = match state.frames.purposes.get(&record.address().frame()) {
        Some(KernelUse::Tracer) => return Owner { class: Class::Tracer, ..Owner::UNKNOWN },
        Some(KernelUse::Fixed(named) | KernelUse::Taken(named)) => named.kind,
        None => kernel::DATA,
    };
    Owner { class: Class::Kernel, mapping: Some(kind), source: Source::Cpu, ..Owner::UNKNOWN }
}
