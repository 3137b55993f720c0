//! Goes through the stream, and does what is the same for every kind of machine.

use hmtt_protocol::{LINE_SHIFT, LINE_SIZE, VirtAddr};
use iced_x86::Instruction;

use super::output::Output;
use super::view::{Part, View};
use crate::block::Translated;
use crate::relay::Player;
use crate::stream::{Access, Chunk, Entry, Happening, NewBlock, Note};

pub trait Card: Send {
    fn view(&mut self) -> &mut View;
    fn output(&mut self) -> &mut Output;
    /// Before the block first runs.
    fn prepare(&self, _block: &mut Translated, _code: &[Instruction]) {}
    /// The view has the next block already.
    fn enter(&mut self, last: &Translated, next: &Translated);
    fn touch(&mut self, part: Part);
    fn fence(&mut self) {}
    fn take(&mut self, happening: Happening);
    fn ends_turn(&mut self) -> bool {
        false
    }
}

impl<C: Card> Player for C {
    fn play(&mut self, Chunk { words, notes }: &mut Chunk) -> bool {
        let mut notes = notes.drain(..);
        for word in words.iter() {
            match word.entry() {
                Entry::Access(access) => {
                    let (vaddr, size) = (access.vaddr(), access.size());
                    if vaddr.0 % LINE_SIZE + size <= LINE_SIZE {
                        let part = self.view().part(access, vaddr, size);
                        self.touch(part);
                    } else {
                        touch_each_line(self, access);
                    }
                }
                Entry::Block(block) => {
                    let view = self.view();
                    let last = view.block();
                    view.block = block;
                    let next = view.block();
                    self.enter(last, next);
                }
                Entry::Fence => self.fence(),
                Entry::Note => take(self, notes.next().expect("each has its word")),
            }
        }
        words.clear();
        self.ends_turn()
    }
}

#[inline(never)]
fn touch_each_line(card: &mut impl Card, access: Access) {
    let (start, last) = (access.vaddr(), access.vaddr().0.wrapping_add(access.size() - 1));
    for line in start.0 >> LINE_SHIFT..=last >> LINE_SHIFT {
        let vaddr = start.max(VirtAddr(line << LINE_SHIFT));
        let part = card.view().part(access, vaddr, last - vaddr.0 + 1);
        card.touch(part);
    }
}

#[inline(never)]
fn take(card: &mut impl Card, note: Note) {
    match note {
        // SAFETY: the tap has leaked it for us, and no word has named it yet.
        Note::Translated(NewBlock { mut block, code }) => unsafe {
            card.prepare(block.as_mut(), &code);
            card.view().keep(block);
        },
        Note::ForgetBlocks => card.view().forget_blocks(),
        Note::Page { vaddr, paddr, walk } => card.view().learn(vaddr, paddr, walk),
        Note::Kernel(ram, layout) => card.view().causes.learn(ram, *layout),
        Note::ProcessMayChange => {
            card.view().causes.witness.iter_mut().for_each(|it| it.look_again())
        }
        Note::Deed(deed) => {
            if let Some(witness) = &mut card.view().causes.witness {
                witness.see(deed);
            }
        }
        Note::Machine(happening) => {
            if let Happening::Turn { cpu, was_misnamed } = happening {
                card.view().switch_to(cpu, was_misnamed);
            }
            if matches!(happening, Happening::Flush | Happening::End) {
                let legend = card.view().causes.take_legend();
                card.output().push_legend(&legend);
            }
            card.take(happening);
        }
    }
}
