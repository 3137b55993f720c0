//! The truth of a record, with its numbers looked up.

use hmtt_protocol::VirtAddr;
use hmtt_vm_abi::{Cause, Definition, HeapObject, Memory, Truth};

/// A process, by its pid and how many had that pid before.
pub type Name = (u32, u32);

#[derive(Clone, Copy, Debug)]
pub struct Thread {
    pub tid: u32,
    /// `None` for one that has no memory but the kernel's.
    pub pid: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Owner {
    frame: u32,
    pub process: Name,
    /// `None` where only the process is known.
    pub page: Option<VirtAddr>,
    pub is_anonymous: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Object {
    pub number: u32,
    pub start: VirtAddr,
    pub size: u64,
    /// An index into [`Legend::calls`].
    pub calls: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Whose<'a> {
    Unseen,
    /// The kernel has reached the frame by its own address. It is its own, unless one of these has it anonymously.
    Frame(&'a [Owner]),
    Page(Name, VirtAddr),
}

#[derive(Clone, Copy, Debug)]
pub enum Held {
    Unseen,
    Nothing,
    By { object: Object, fills_line: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct Fact<'a> {
    pub cause: Cause,
    pub thread: Option<Thread>,
    pub whose: Whose<'a>,
    pub held: Held,
}

#[derive(Default)]
pub struct Legend {
    processes: Vec<Name>,
    threads: Vec<Thread>,
    /// In the order of their frames.
    owners: Vec<Owner>,
    objects: Vec<Object>,
    lines: Vec<Vec<u32>>,
    pub calls: Vec<Vec<u16>>,
}

impl Legend {
    pub fn new(bytes: &[u8]) -> Self {
        let mut all = Self::default();
        for definition in Definition::all_in(bytes) {
            match definition {
                Definition::Nothing => {}
                Definition::Process { pid, life } => all.processes.push((pid, life)),
                Definition::Thread { tid, pid } => all.threads.push(Thread { tid, pid }),
                Definition::Owner { frame, process, page, is_anonymous } => {
                    let process = all.processes.get(process as usize);
                    all.owners.extend(process.map(|&process| Owner {
                        frame,
                        process,
                        page: page.map(VirtAddr),
                        is_anonymous,
                    }));
                }
                Definition::Line(objects) => all.lines.push(objects),
                Definition::Calls(calls) => all.calls.push(calls),
                Definition::Object { start, size, calls } => {
                    let number = all.objects.len() as u32;
                    all.objects.push(Object {
                        number,
                        start: VirtAddr(start),
                        size,
                        calls: calls as usize,
                    });
                }
            }
        }
        all.owners.sort_unstable_by_key(|owner| owner.frame);
        all
    }

    /// What a legend that is cut short does not define counts as unseen. `byte` is the first that was used
    /// of a prefetched line.
    pub fn fact(&self, words: [u64; 2], byte: Option<u8>) -> Fact<'_> {
        let Some(Truth { cause, thread, memory }) = Truth::from_words(words) else {
            return without_legend(words);
        };
        let (whose, held) = match memory {
            Memory::Unseen => (Whose::Unseen, Held::Unseen),
            Memory::Kernel => (Whose::Frame(&[]), Held::Unseen),
            Memory::Frame(frame) => {
                let from = &self.owners[self.owners.partition_point(|it| it.frame < frame)..];
                let count = from.iter().take_while(|it| it.frame == frame).count();
                (Whose::Frame(&from[..count]), Held::Unseen)
            }
            Memory::Page { process, line, object } => {
                let process = self.processes.get(process as usize);
                (
                    process.map_or(Whose::Unseen, |&name| Whose::Page(name, line)),
                    self.held(object, byte.map(|byte| line.0 + u64::from(byte))),
                )
            }
        };
        let thread = thread.and_then(|number| self.threads.get(number as usize).copied());
        Fact { cause, thread, whose, held }
    }

    fn held(&self, held: HeapObject, address: Option<u64>) -> Held {
        let (number, fills_line) = match held {
            HeapObject::Unseen => return Held::Unseen,
            HeapObject::None => return Held::Nothing,
            HeapObject::AtTheByte(number) => (number, false),
            HeapObject::FillsTheLine(number) => (number, true),
            HeapObject::InTheLine(line) => {
                return self.held_in(line, address).unwrap_or(Held::Unseen);
            }
        };
        let object = self.objects.get(number as usize);
        object.map_or(Held::Unseen, |&object| Held::By { object, fills_line })
    }

    fn held_in(&self, line: u32, address: Option<u64>) -> Option<Held> {
        let numbers = self.lines.get(line as usize)?.iter();
        let objects: Vec<_> =
            numbers.map(|number| self.objects.get(*number as usize)).collect::<Option<_>>()?;
        let found = match (address, &objects[..]) {
            (Some(address), _) => {
                objects.iter().find(|it| address.wrapping_sub(it.start.0) < it.size)
            }
            (None, [only]) => Some(only),
            (None, _) => return None,
        };
        Some(found.map_or(Held::Nothing, |&&object| Held::By { object, fills_line: false }))
    }
}

/// Such words tell only of programs' own accesses and of devices'. From the lowest bit: 8 of the cause,
/// 8 of the CPU, 16 of the life and 32 of the pid, and then the address.
fn without_legend([who, vaddr]: [u64; 2]) -> Fact<'static> {
    let name = ((who >> 32) as u32, u32::from((who >> 16) as u16));
    let (cause, whose) = match who as u8 {
        1 => (Cause::Program, Whose::Page(name, VirtAddr(vaddr))),
        3 => (Cause::Device, Whose::Unseen),
        _ => (Cause::Unseen, Whose::Unseen),
    };
    Fact { cause, thread: None, whose, held: Held::Unseen }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_and_pieces_give_back_what_was_packed_into_them() {
        let (line, mut bytes) = (VirtAddr(0x7fff_ffff_ffc0), Vec::new());
        let definitions = [
            Definition::Process { pid: 4_000_000, life: 2 },
            Definition::Thread { tid: 7, pid: None },
            Definition::Calls(vec![0xfff, 0]),
            Definition::Object { start: line.0, size: 1 << 40, calls: 0 },
        ];
        definitions.iter().for_each(|it| it.append_to(&mut bytes));
        let stored = Definition::pieces(&bytes).flat_map(|it| Definition::bytes_of(it).unwrap());
        let stored = Vec::from_iter(stored);
        let memory = Memory::Page { process: 0, line, object: HeapObject::FillsTheLine(0) };
        let words = Truth { cause: Cause::Kernel, thread: Some(0), memory }.to_words();
        assert_eq!(Definition::bytes_of(words), None);

        let whole = Legend::new(&stored);
        let Fact { cause: Cause::Kernel, thread: Some(thread), whose, held } =
            whole.fact(words, None)
        else {
            panic!()
        };
        assert!(matches!(whose, Whose::Page((4_000_000, 2), at) if at == line) && thread.tid == 7);
        assert!(matches!(held, Held::By { object, fills_line: true } if object.size == 1 << 40));
        for length in 0..bytes.len() {
            assert!(matches!(Legend::new(&stored[..length]).fact(words, None).held, Held::Unseen));
        }
    }
}
