//! For each line, the last marker before its last store. That orders the store against the kernel's events.

use hmtt_machine::Line;
use hmtt_protocol::{Cycles, LINE_SHIFT};

use crate::ram::Ram;
use crate::settings::Settings;

pub struct StoreTimes {
    /// How many markers there had been. Its length is a power of two, and 1 if no times are wanted.
    /// The host lends memory to touched parts only.
    by_line: Box<[u32]>,
    markers: Vec<Cycles>,
    count: u32,
}

impl StoreTimes {
    pub fn new(settings: &Settings) -> Self {
        let lines =
            if settings.keeps_order { Ram::new(settings.memory).end().0 >> LINE_SHIFT } else { 1 };
        Self {
            by_line: vec![0; lines.next_power_of_two() as usize].into(),
            markers: Vec::new(),
            count: 0,
        }
    }

    pub fn pass_marker(&mut self, cycle: Cycles) {
        if self.by_line.len() > 1 {
            self.markers.push(cycle);
            self.count = self.markers.len().try_into().unwrap_or(0);
        }
    }

    /// A load notes line 0, which no kernel uses: the host could not guess a branch here.
    #[inline(always)]
    pub fn note(&mut self, line: Line, is_store: bool) {
        let index = (line as usize * usize::from(is_store)) & (self.by_line.len() - 1);
        // SAFETY: the length is a power of two, so the masked index is below it.
        *unsafe { self.by_line.get_unchecked_mut(index) } = self.count;
    }

    /// 0 if it is not known.
    #[inline]
    pub fn of(&self, line: Line) -> Cycles {
        let count = self.by_line[line as usize & (self.by_line.len() - 1)];
        count.checked_sub(1).map_or(Cycles(0), |last| self.markers[last as usize])
    }
}
