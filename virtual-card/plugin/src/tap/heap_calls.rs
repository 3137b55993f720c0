//! Programs' calls of their allocators, for the truth: the arguments, the result and the callers.

use hmtt_protocol::{PAGE_SIZE, PhysAddr, VirtAddr};
use hmtt_vm_abi::{HeapCall, HeapFunction};
use rustc_hash::FxHashMap;

use super::state::{RAX, RDI, RDX, RSI, RSP, State};
use crate::ram::Ram;
use crate::stream::Deed;

/// How many callers are told.
const DEPTH: usize = 20;
/// What a heap probe puts in place of a byte of code.
const BREAKPOINT: u8 = 0xcc;

/// A call that has not returned. Those that it makes are the allocator's own business.
struct OpenCall {
    call: HeapCall,
    arguments: [u64; 3],
    /// The stack pointer after its return.
    returns_with: u64,
    calls: Vec<u16>,
}

#[derive(Default)]
pub struct Thread {
    /// Where its `call` instructions have put return addresses, the outermost first.
    slots: Vec<u64>,
    open: Option<OpenCall>,
}

pub struct HeapCalls {
    functions: Vec<HeapFunction>,
    /// Those that are on no CPU, by their task.
    sleepers: FxHashMap<u64, Thread>,
}

impl HeapCalls {
    pub fn new(functions: Vec<HeapFunction>) -> Self {
        Self { functions, sleepers: FxHashMap::default() }
    }

    pub fn are_watched(&self) -> bool {
        !self.functions.is_empty()
    }

    /// The one that begins at `offset` in this page of code.
    pub fn function_at(&self, page: &[u8], offset: usize) -> Option<HeapCall> {
        let is_there = |function: &&HeapFunction| {
            let mut pairs = page[offset..].iter().zip(&function.code);
            pairs.all(|(found, wanted)| found == wanted || *found == BREAKPOINT)
        };
        let here = self.functions.iter().filter(|it| usize::from(it.offset) == offset);
        here.filter(|_| !page.is_empty()).find(is_there).map(|function| function.call)
    }

    pub fn switch(&mut self, running: &mut Thread, last: u64, next: u64) {
        if self.are_watched() {
            let next = self.sleepers.remove(&next).unwrap_or_default();
            self.sleepers.insert(last, std::mem::replace(running, next));
        }
    }
}

/// A thread's registers and memory, at the start of a block.
#[derive(Clone, Copy)]
pub struct Context {
    pub state: State,
    pub ram: Ram,
    pub page_table: PhysAddr,
}

impl Context {
    fn word(self, address: u64) -> Option<u64> {
        self.ram.word(self.ram.walk(self.page_table, VirtAddr(address))?.paddr)
    }
}

impl Thread {
    #[inline(always)]
    pub fn is_in_call(&self) -> bool {
        self.open.is_some()
    }

    pub fn push_return_address(&mut self, slot: VirtAddr) {
        self.pop_return_address(slot);
        self.slots.push(slot.0);
    }

    /// The next call would not show that this one has ended, if a tail call or `alloca` makes it lie deeper.
    pub fn pop_return_address(&mut self, slot: VirtAddr) {
        self.leave_below(slot.0.saturating_add(1));
    }

    fn leave_below(&mut self, stack_pointer: u64) {
        while self.slots.pop_if(|slot| *slot < stack_pointer).is_some() {}
    }

    /// At the function's first instruction.
    pub fn enter(&mut self, call: HeapCall, context: Context) -> Option<Deed> {
        let stack_pointer = context.state.read(RSP);
        // One that lies deeper has been left by an exception.
        if self.open.as_ref().is_some_and(|open| stack_pointer < open.returns_with) {
            return None;
        }
        self.leave_below(stack_pointer);
        let slots = self.slots.iter().rev().take(if call == HeapCall::Free { 0 } else { DEPTH });
        let addresses = slots.map_while(|slot| context.word(*slot));
        let calls = addresses.map(|address| (address % PAGE_SIZE) as u16).collect();
        let arguments = [RDI, RSI, RDX].map(|register| context.state.read(register));
        self.open = Some(OpenCall { call, arguments, returns_with: stack_pointer + 8, calls });
        let is_ended = matches!(call, HeapCall::Free | HeapCall::Resize) && arguments[0] != 0;
        is_ended.then_some(Deed::Frees(VirtAddr(arguments[0])))
    }

    /// At each block of the program.
    pub fn go_on(&mut self, context: Context) -> Option<Deed> {
        let OpenCall { call, arguments: [first, second, third], calls, .. } =
            self.open.take_if(|open| open.returns_with == context.state.read(RSP))?;
        let result = context.state.read(RAX);
        let (start, size) = match call {
            HeapCall::Allocate => (result, first),
            HeapCall::AllocateArray => (result, first.wrapping_mul(second)),
            HeapCall::AllocateAligned | HeapCall::Resize => (result, second),
            HeapCall::AllocateInto if result as u32 == 0 => (context.word(first)?, third),
            HeapCall::AllocateInto | HeapCall::Free => return None,
        };
        (start != 0).then_some(Deed::Allocates { start: VirtAddr(start), size, calls })
    }
}
