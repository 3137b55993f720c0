//! The truth of each record, if it is wanted. A write-back is put down to the line's last writer.

use hmtt_machine::Line;
use hmtt_protocol::LINE_SHIFT;
use hmtt_vm_abi::{KernelLayout, Truth};

use super::witness::{Maker, Reach, Witness};
use crate::ram::Ram;

pub struct Causes {
    /// The one that runs.
    cpu: u32,
    /// From when the guest has told where its kernel keeps things.
    pub witness: Option<Box<Witness>>,
    /// If the truth is wanted: for each line of RAM. The host lends memory to touched parts only.
    last_writers: Option<Vec<[u64; 2]>>,
}

impl Causes {
    pub fn new(is_wanted: bool, memory: u64) -> Self {
        let lines = (Ram::new(memory).end().0 >> LINE_SHIFT) as usize;
        Self { cpu: 0, witness: None, last_writers: is_wanted.then(|| vec![[0; 2]; lines]) }
    }

    pub fn learn(&mut self, ram: Ram, layout: KernelLayout) {
        self.witness = self.is_wanted().then(|| Box::new(Witness::new(ram, layout, self.cpu)));
    }

    pub fn switch_to(&mut self, cpu: u32) {
        self.cpu = cpu;
        self.witness.iter_mut().for_each(|witness| witness.switch_to(cpu));
    }

    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        self.last_writers.is_some()
    }

    /// The definitions that have gathered.
    pub fn take_legend(&mut self) -> Vec<u8> {
        self.witness.as_mut().map(|it| std::mem::take(&mut it.legend.unsent)).unwrap_or_default()
    }

    pub fn of_marker(&self) -> Option<Truth> {
        self.is_wanted().then(Truth::default)
    }

    #[inline(always)]
    pub fn of_access(&mut self, line: Line, maker: Maker, reach: Reach) -> Truth {
        self.witness.as_mut().map(|it| it.of_access(line, maker, reach)).unwrap_or_default()
    }

    pub fn of_walk(&mut self, maker: Maker) -> Truth {
        self.witness.as_mut().map(|witness| witness.of_walk(maker)).unwrap_or_default()
    }

    #[inline(always)]
    pub fn of_write_back(&self, line: Line) -> Option<Truth> {
        let writers = self.last_writers.as_ref()?;
        Some(Truth::from_words(writers[line as usize]).unwrap_or_default())
    }

    #[inline(always)]
    pub fn note_store(&mut self, line: Line, maker: Maker) {
        let truth = self.of_access(line, maker, Reach::Store);
        if let Some(writers) = &mut self.last_writers {
            writers[line as usize] = truth.to_words();
        }
    }
}
