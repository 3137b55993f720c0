//! Where the caller's stack begins at each instruction, which most variables on the stack count from.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, LittleEndian, UnwindContext, UnwindSection,
};

use crate::Elf;
use crate::debug_info::Reader;

/// Within this code, it lies so far from where the register points.
pub type Base = (Range<u64>, gimli::Register, i64);

pub struct Frames {
    section: EhFrame<Reader>,
    bases: BaseAddresses,
    /// Each entry's first address and its place in the section, in order.
    entries: Vec<(u64, usize)>,
}

impl Frames {
    pub fn read(file: &Elf) -> Self {
        let bytes = file.section(".eh_frame").unwrap_or_default();
        let section = EhFrame::from(Reader::new(bytes.into(), LittleEndian));
        let bases =
            BaseAddresses::default().set_eh_frame(file.address_of(".eh_frame").unwrap_or(0));
        let (mut all, mut entries) = (section.entries(&bases), Vec::new());
        while let Ok(Some(entry)) = all.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
            {
                entries.push((entry.initial_address(), entry.offset()));
            }
        }
        entries.sort_unstable();
        Self { section, bases, entries }
    }

    /// For the stretch of a function that begins here.
    pub fn bases_from(&self, start: u64) -> Vec<Base> {
        let (mut bases, mut context) = (Vec::new(), UnwindContext::new());
        if let Ok(found) = self.entries.binary_search_by_key(&start, |(own, _)| *own)
            && let Ok(entry) = self.section.fde_from_offset(
                &self.bases,
                self.entries[found].1.into(),
                EhFrame::cie_from_offset,
            )
            && let Ok(mut rows) = entry.rows(&self.section, &self.bases, &mut context)
        {
            while let Ok(Some(row)) = rows.next_row() {
                if let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() {
                    bases.push((row.start_address()..row.end_address(), register, offset));
                }
            }
        }
        bases
    }
}
