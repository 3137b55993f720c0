//! All followed address spaces and their threads: what each record and each loss does to them.

use hmtt_hook_abi::{Header, Machine, Observation, Start, ThreadMemory, concern, kind};
use hmtt_protocol::event::{Birth, Event, KernelEvent, LossCause, LossScope};
use hmtt_protocol::{Nanos, SpaceId, VirtAddr};
use rustc_hash::FxHashMap;

use super::files::Files;
use super::shared::SharedTables;
use super::space::Space;
use super::tables::Paging;
use super::threads::Threads;
use crate::hooks::{Doubts, entries, split, text};
use crate::stamp::Stamp;

pub struct Mirror {
    pub spaces: FxHashMap<u32, Space>,
    pub threads: Threads,
    pub files: Files,
    pub shared: SharedTables,
    /// By [`concern`], the last space that it may have been about, whose start may still be in the
    /// ring, and the cause of that loss.
    doubted: FxHashMap<usize, (u32, LossCause)>,
    ids_by_mm: FxHashMap<u64, u32>,
    paging: Paging,
}

impl Mirror {
    pub fn new(machine: &Machine) -> Self {
        let paging = Paging { levels: machine.levels, addresses: machine.addresses };
        let (spaces, threads, files, shared, doubted, ids_by_mm) = Default::default();
        Self { spaces, threads, files, shared, doubted, ids_by_mm, paging }
    }

    pub fn decode(&mut self, header: &Header, body: &[u8], emit: &mut impl FnMut(Event)) {
        let id = match header.kind {
            kind::THREAD_END => self.threads.space_of(header.tid).unwrap_or(0),
            _ => header.space,
        };
        let (mut stamp, mut space) = (Stamp::of(header), self.spaces.get_mut(&id));
        // A switch must keep its time, or it could pass the next one of its CPU. It is stamped
        // before its space's start if that hook was preempted, which then reports the CPU again.
        let is_switch = header.kind == kind::SWITCH;
        space.take_if(|space| is_switch && stamp.time < space.started);
        if let Some(space) = &mut space {
            stamp.pid = space.pid;
            let in_order = space.in_order(stamp);
            stamp = if is_switch { stamp } else { in_order };
        }
        match (header.kind, space) {
            (kind::FAULT, Some(space)) => space.observe_fault(stamp, split(body).0, emit),
            (kind::OBSERVATION, Some(space)) => {
                let (seen, rest) = split::<Observation>(body);
                space.observe(stamp, seen, entries(rest), &mut self.files, emit);
                if seen.is_shareable() && seen.count != 0 {
                    self.shared.spread(id, stamp, seen, entries(rest), &mut self.spaces, emit);
                }
            }
            (kind::CLOCK, _) => emit(stamp.event(KernelEvent::Clock)),
            (kind::SWITCH, space) => {
                let space = space.map(|_| SpaceId(id));
                if space.is_some() {
                    self.threads.note(id, stamp, emit);
                } else if id == 0 {
                    stamp.pid = stamp.tid;
                }
                emit(stamp.event(KernelEvent::Switch { cpu: header.cpu, space }));
            }
            (kind::START, None) => self.start(id, stamp, split(body).0, emit),
            (kind::START, Some(space)) => {
                space.join_cgroup(stamp, split::<Start>(body).0.cgroup, &self.files, emit);
            }
            (kind::CGROUP, Some(space)) => {
                space.join_cgroup(stamp, *split(body).0, &self.files, emit)
            }
            (kind::END, Some(_)) => self.end(id, stamp, emit),
            (kind::BORN, Some(space)) if space.losses == 0 => emit(space.snapshot(stamp)),
            (kind::NAME, Some(_)) => self.name_thread(id, stamp, text(body), emit),
            (kind::THREAD_START, Some(_)) => {
                // In case the end of the last thread with this id was lost.
                self.threads.end(stamp, emit);
                self.name_thread(id, stamp, text(body), emit);
            }
            (kind::THREAD_END, Some(_)) => self.threads.end(stamp, emit),
            (kind::THREAD_MEMORY, Some(_)) => {
                let &ThreadMemory { stack_end, stack_size, pointer } = split(body).0;
                self.threads.note(id, stamp, emit);
                emit(stamp.event(KernelEvent::ThreadMemory {
                    space: SpaceId(id),
                    stack_end: (stack_end != 0).then_some(VirtAddr(stack_end)),
                    stack_size: (stack_size != 0).then_some(stack_size),
                    pointer: VirtAddr(pointer),
                }));
            }
            (kind::FILE, _) => self.files.add_version(split(body).0),
            (kind::PATH_PART, _) => self.files.add_part(header.cpu, split(body).0),
            (kind::SUSPECT, Some(space)) => _ = space.suspect_since.get_or_insert(stamp.time),
            (kind::SUSPECT, None) if id == 0 => {
                for space in self.spaces.values_mut() {
                    space.suspect_since.get_or_insert(stamp.time);
                }
            }
            // About a space whose start was lost or is still to come: its sweep will tell.
            _ => {}
        }
    }

    pub fn name_thread(
        &mut self,
        id: u32,
        stamp: Stamp,
        name: String,
        emit: &mut impl FnMut(Event),
    ) {
        self.threads.note(id, stamp, emit);
        emit(stamp.event(KernelEvent::Name { space: SpaceId(id), name }));
    }

    fn start(&mut self, id: u32, stamp: Stamp, start: &Start, emit: &mut impl FnMut(Event)) {
        if let Some(&stale) = self.ids_by_mm.get(&start.mm) {
            self.end(stale, stamp, emit);
        }
        let stamp = Stamp { pid: start.pid, ..stamp };
        let cause = match start.birth {
            Start::FORK => Birth::Fork,
            Start::EXEC => Birth::Exec,
            _ => Birth::Existing,
        };
        self.threads.note(id, stamp, emit);
        emit(stamp.event(KernelEvent::ProcessStart {
            space: SpaceId(id),
            parent: start.parent,
            name: text(&start.name),
            cause,
            // A command runs our code until its `exec`.
            tracer: std::process::id()
                == if cause == Birth::Fork { start.parent } else { start.pid },
        }));
        let mut space = Space::new(SpaceId(id), start, self.paging, stamp.time);
        space.join_cgroup(stamp, start.cgroup, &self.files, &mut *emit);
        let doubt = self.doubted.get(&concern::space(id)).filter(|(last, _)| id <= *last);
        if let Some(&(_, cause)) = doubt {
            space.lose(stamp.time);
            let (space, scope) = (Some(SpaceId(id)), LossScope::Memory);
            let loss = KernelEvent::Loss { space, cause, count: 0, scope };
            emit(Stamp { pid: start.pid, ..Stamp::at(stamp.time) }.event(loss));
        }
        self.spaces.insert(id, space);
        self.ids_by_mm.insert(start.mm, id);
    }

    pub fn end(&mut self, id: u32, stamp: Stamp, emit: &mut impl FnMut(Event)) {
        let Some(mut space) = self.spaces.remove(&id) else { return };
        self.ids_by_mm.remove(&space.mm);
        // The thread that starts the next space in this `mm_struct` is none of this one's.
        let Stamp { time, mark, .. } = space.in_order(stamp);
        let stamp = Stamp { time, mark, pid: space.pid, tid: 0, ..stamp };
        space.unmap_all(stamp, emit);
        self.threads.end_space(id, stamp, emit);
        emit(stamp.event(KernelEvent::ProcessEnd { space: SpaceId(id) }));
    }

    /// From `time` on, what `count` lost records may have changed is not known.
    pub fn lose(
        &mut self,
        time: Nanos,
        cause: LossCause,
        mut count: u64,
        doubts: &Doubts,
        emit: &mut impl FnMut(Event),
    ) {
        self.doubted.extend(doubts.concerns().map(|it| (it, (doubts.last_space, cause))));
        let mut unknowns = Vec::new();
        for (&id, space) in &mut self.spaces {
            if doubts.has(concern::space(id)) && space.lose(time) {
                unknowns.push((Some(SpaceId(id)), space.pid, LossScope::Memory));
            }
        }
        if doubts.has(concern::ANYTHING) {
            unknowns = vec![(None, 0, LossScope::Memory)];
        } else if doubts.has(concern::SWITCHES) {
            unknowns.push((None, 0, LossScope::Switches));
        } else if unknowns.is_empty() {
            unknowns.push((None, 0, LossScope::Nothing));
        }
        for (space, pid, scope) in unknowns {
            let loss = KernelEvent::Loss { space, cause, count: std::mem::take(&mut count), scope };
            emit(Stamp { pid, ..Stamp::at(time) }.event(loss));
        }
    }
}

#[cfg(test)]
mod tests {
    use hmtt_protocol::event::Body;
    use zerocopy::{FromZeros, IntoBytes};

    use super::*;

    #[test]
    fn a_switch_names_a_space_only_between_its_start_and_its_end() {
        let (mut mirror, mut events) = (Mirror::new(&Machine::new_zeroed()), Vec::new());
        let start = Start { birth: Start::EXEC, pid: 9, ..Start::new_zeroed() };
        let ring = [(kind::START, 20), (kind::SWITCH, 10), (kind::SWITCH, 40), (kind::END, 30)];
        for (kind, time) in ring {
            let header = Header { kind, time, space: 1, tid: 9, ..Header::new_zeroed() };
            mirror.decode(&header, start.as_bytes(), &mut |event| events.push(event));
        }
        events.sort_by_key(|event| event.time);
        let gist = events.iter().filter_map(|event| match event.body {
            Body::Kernel(KernelEvent::ProcessStart { .. }) => Some("start"),
            Body::Kernel(KernelEvent::Switch { space: None, .. }) => Some("nobody"),
            Body::Kernel(KernelEvent::Switch { .. }) => Some("runs"),
            Body::Kernel(KernelEvent::ProcessEnd { .. }) => Some("end"),
            _ => None,
        });
        assert_eq!(Vec::from_iter(gist), ["nobody", "start", "runs", "end"]);
    }

    #[test]
    fn an_event_that_moves_behind_a_held_up_record_leaves_its_mark() {
        let (mut mirror, mut events) = (Mirror::new(&Machine::new_zeroed()), Vec::new());
        let start = Start { birth: Start::EXEC, pid: 9, ..Start::new_zeroed() };
        let ring = [(kind::START, 10), (kind::CLOCK, 900), (kind::CLOCK, 20), (kind::END, 30)];
        for (sequence, (kind, time)) in (0..).zip(ring) {
            let header = Header { kind, time, sequence, space: 1, ..Header::new_zeroed() };
            mirror.decode(&header, start.as_bytes(), &mut |event| events.push(event));
        }
        events.retain(|event| event.time.0 > 10);
        let marked = events.iter().filter_map(|it| Some((it.time.0, it.mark?.sequence)));
        assert_eq!(Vec::from_iter(marked), [(900, 1)]);
        assert!(events.len() >= 3 && events.iter().all(|event| event.time.0 == 900));
        assert_eq!(events[1].span.0, 880);
    }
}
