//! Reads from `.eh_frame` how to get from one frame to the next.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, Reader, Register, RegisterRule,
    UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow, X86_64, constants,
};

use super::modules::Object;

#[derive(Clone, Copy, Default)]
pub struct Rule {
    pub offset: i32,
    /// Where `rbp` is saved, from the frame's top. 0 if the function leaves it alone.
    pub rbp: i16,
    pub base: Base,
}

/// What the offset is added to, for the frame's top.
#[derive(Clone, Copy, Default)]
#[repr(u8)]
pub enum Base {
    /// The outermost frame, a signal's frame, or code that has no unwind table.
    #[default]
    End = 0,
    Rsp,
    Rbp,
    /// GCC's frames with a wide alignment: the top is stored at the offset from `rbp`.
    Realigned,
}

/// In place of the heap.
struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 12];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

impl Rule {
    #[inline(never)]
    pub fn at(object: &Object, address: u64) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(object.unwind_index);
        let index = EhFrameHdr::new(object.bytes_from(object.unwind_index)?, LittleEndian);
        let index = index.parse(&bases, 8).ok()?;
        let start = index.eh_frame_ptr().direct().ok()?;
        let (section, bases) =
            (EhFrame::new(object.bytes_from(start)?, LittleEndian), bases.set_eh_frame(start));
        let mut context = UnwindContext::<usize, Storage>::new_in();
        let row = index
            .table()?
            .unwind_info_for_address(
                &section,
                &bases,
                &mut context,
                address,
                EhFrame::cie_from_offset,
            )
            .ok()?;
        if row.register(X86_64::RA) != Some(RegisterRule::Offset(-8)) {
            return None;
        }
        let (base, offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => (Base::Rsp, offset),
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => (Base::Rbp, offset),
            CfaRule::RegisterAndOffset { .. } => return None,
            CfaRule::Expression(expression) => {
                let mut code = expression.get(&section).ok()?.0;
                let (first, offset) = (code.read_u8().ok()?, code.read_sleb128().ok()?);
                let is_realigned =
                    first == constants::DW_OP_breg6.0 && code.slice() == [constants::DW_OP_deref.0];
                is_realigned.then_some((Base::Realigned, offset))?
            }
        };
        let rbp = match (base, row.register(X86_64::RBP)) {
            (Base::Realigned, _) | (_, None | Some(RegisterRule::SameValue)) => 0,
            (_, Some(RegisterRule::Offset(offset))) => offset.try_into().ok()?,
            _ => return None,
        };
        Some(Self { offset: offset.try_into().ok()?, rbp, base })
    }
}
