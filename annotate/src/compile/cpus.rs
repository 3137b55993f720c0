//! What each CPU ran last, which the next switch ends.

use hmtt_protocol::Cycles;

use super::change::{Change, Runner};
use super::output::Output;
use crate::names::ProcessId;

#[derive(Clone, Copy, Default)]
struct Cpu {
    /// `None` while only the kernel runs.
    runner: Option<Runner>,
    tid: u32,
}

#[derive(Default)]
pub(super) struct Cpus(Vec<Cpu>);

impl Cpus {
    /// Until its first switch, each may be running anything. The replay starts so with CPU 0.
    pub fn new(count: u16, out: &mut Output) -> Self {
        (1..count)
            .for_each(|cpu| out.emit(0, Change::Run { cpu, runner: Runner::Anyone, count: 1 }));
        Self(vec![Cpu { runner: Some(Runner::Anyone), tid: 0 }; count.into()])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn running(&self, tid: u32) -> Option<u16> {
        (0..=u16::MAX).zip(&self.0).find(|(_, cpu)| cpu.tid == tid && tid != 0).map(|(cpu, _)| cpu)
    }

    /// The thread that the CPU has been running, as long as it is known.
    pub fn thread_on(&self, cpu: u16) -> Option<(ProcessId, u32)> {
        match *self.0.get(usize::from(cpu))? {
            Cpu { runner: Some(Runner::Thread(process, _)), tid } => Some((process, tid)),
            _ => None,
        }
    }

    pub fn switch(&mut self, cpu: u16, runner: Option<Runner>, tid: u32, out: &mut Output) {
        self.0.resize(self.0.len().max(usize::from(cpu) + 1), Cpu::default());
        let before = std::mem::replace(&mut self.0[usize::from(cpu)], Cpu { runner, tid }).runner;
        if before == runner {
            return;
        }
        let process =
            runner.and_then(|it| if let Runner::Thread(id, _) = it { Some(id) } else { None });
        out.catalogue.note_switch(cpu, Cycles(out.when.earliest), None);
        out.catalogue.note_switch(cpu, Cycles(out.when.latest), process);
        if let Some(runner) = runner {
            out.at_earliest(Change::Run { cpu, runner, count: 1 });
        }
        if let Some(runner) = before {
            out.at_latest(Change::Run { cpu, runner, count: -1 });
        }
    }

    /// Switches may have been lost.
    pub fn forget(&mut self, out: &mut Output) {
        out.catalogue.lost_switches.push(Cycles(out.when.earliest));
        for cpu in (0..=u16::MAX).take(self.0.len()) {
            self.switch(cpu, Some(Runner::Anyone), 0, out);
        }
    }
}
