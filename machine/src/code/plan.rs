//! A block's cost when nothing misses, and what in it depends on what.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpAccess, Register,
};

use super::traits::{self, Store};
use crate::{Picoseconds, Spec};

/// A bit for each register as it is when the block begins, and for the result of each of its loads.
pub type Sources = u64;

const VECTORS: usize = 16;
const FLAGS: usize = 32;
const REGISTERS: usize = 33;
/// Further loads of one block take the same bits again.
const LOADS: usize = Sources::BITS as usize - REGISTERS;
/// A string instruction moves about this many bytes a cycle.
const STRING_BYTES: f64 = 32.0;

/// A value is ready `delay` after the last of its sources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dependency {
    pub sources: Sources,
    pub delay: Picoseconds,
}

/// One instruction's accesses.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub address: Dependency,
    /// Of what it stores.
    pub data: Sources,
    /// All that the instruction waits for.
    pub needs: Sources,
    /// The number of the source that its loads are.
    pub result: u8,
    pub store: Store,
}

impl Step {
    /// For an access that depends on nothing, and that nothing depends on.
    pub const NONE: Self = Self {
        address: Dependency { sources: 0, delay: 0 },
        data: 0,
        needs: 0,
        result: Sources::BITS as u8 - 1,
        store: Store::Plain,
    };
}

/// What every run of the block needs comes first.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Plan {
    /// Tells it from most other blocks.
    pub(crate) id: u32,
    pub(crate) instructions: u16,
    /// Whether it ends in a branch that must be predicted.
    pub(crate) is_predicted: bool,
    /// In picoseconds. The second is for a block that follows itself, and so waits for its own results.
    pub(crate) cost: [u32; 2],
    /// The registers that it uses before it writes them, and those that it writes.
    pub(crate) inputs: Sources,
    pub(crate) written: Sources,
    /// Of those, the ones that only step on from their own value, as counters do.
    pub(crate) counters: Sources,
    pub(crate) outputs: Box<[(u8, Dependency)]>,
    /// Of its last instruction.
    pub(crate) branch: Dependency,
    /// By instruction.
    pub steps: Box<[Step]>,
}

impl Plan {
    pub(crate) const LOAD_RESULTS: Sources = Sources::MAX << REGISTERS;
}

/// What cannot be read is an invalid instruction, which depends on nothing.
pub fn decode(bytes: &[u8], address: u64) -> Instruction {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode()
}

pub(super) fn number_of(register: Register) -> Option<usize> {
    let full = register.full_register();
    match () {
        _ if full.is_gpr64() => Some(full.number()),
        _ if full.is_vector_register() => Some(VECTORS + full.number() % VECTORS),
        _ => None,
    }
}

pub(super) fn is_written(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

fn is_read(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Read | CondRead | CondWrite | ReadWrite | ReadCondWrite)
}

impl Dependency {
    fn on(source: usize) -> Self {
        Self { sources: 1 << source, delay: 0 }
    }

    fn and(self, other: Self) -> Self {
        Self { sources: self.sources | other.sources, delay: self.delay.max(other.delay) }
    }

    fn after(self, delay: Picoseconds) -> Self {
        Self { delay: self.delay + delay, ..self }
    }
}

/// Goes through a block, instruction by instruction.
struct Reader {
    factory: InstructionInfoFactory,
    cycle: f64,
    hit: Picoseconds,
    values: [Dependency; REGISTERS],
    /// For each register that the block has written: how long after each input it is ready.
    lags: [Lags; REGISTERS],
    loads: usize,
    used: Sources,
    written: Sources,
    /// All that the last instruction needed.
    last: Dependency,
}

/// 0 for an input that it does not depend on, and otherwise 1 more than the time.
type Lags = [u32; REGISTERS];

impl Reader {
    fn read(&mut self, instruction: &Instruction) -> Step {
        let info = self.factory.info(instruction);
        let memory = info.used_memory().iter().filter(|it| it.access() != OpAccess::NoMemAccess);
        let loads = memory
            .clone()
            .any(|it| is_read(it.access()) && !matches!(it.access(), OpAccess::CondWrite));
        let mask =
            |all: Sources, register| all | number_of(register).map_or(0, |number| 1 << number);
        let pointers = memory.flat_map(|it| [it.base(), it.index()]).fold(0, mask);
        let registers = |passes: fn(OpAccess) -> bool| {
            let all = info.used_registers().iter().filter(|it| passes(it.access()));
            all.map(|it| it.register()).fold(0, mask)
        };
        let flags = |bits: u32| Sources::from(bits != 0) << FLAGS;
        // A write of one or two bytes is merged with the rest of its register.
        let merged = info
            .used_registers()
            .iter()
            .map(|it| it.register())
            .filter(|it| it.size() < 4)
            .fold(0, mask);
        let read = registers(is_read) | merged | flags(instruction.rflags_read());
        let written = registers(is_written) | flags(instruction.rflags_modified());
        // What steps through a stack or a string does not wait for the data.
        let steps =
            instruction.is_string_instruction() || instruction.stack_pointer_increment() != 0;
        let outputs = written & !if steps { pointers | 1 << Register::RSP.number() } else { 0 };
        let outputs = if instruction.is_string_instruction() { 0 } else { outputs };

        let all = |sources| {
            bits(sources).fold(Dependency::default(), |all, number| all.and(self.values[number]))
        };
        let (address, mut inputs) = (all(pointers), all(read & !pointers));
        let (result, data) = (REGISTERS + self.loads % LOADS, inputs.sources);
        let latency = (f64::from(traits::latency(instruction)) * self.cycle) as Picoseconds;
        if loads {
            self.loads += 1;
            inputs.sources |= 1 << result;
        } else {
            inputs = all(read);
        }
        let mut lags = [0; REGISTERS];
        for number in bits(read) {
            let through_load = if loads && pointers >> number & 1 == 1 { self.hit } else { 0 };
            for (lag, earlier) in
                lags.iter_mut().zip(self.lags[number]).filter(|(_, earlier)| *earlier > 0)
            {
                *lag = (*lag).max(earlier + (through_load + latency) as u32);
            }
        }
        for number in bits(outputs) {
            self.values[number] = inputs.after(latency);
            self.lags[number] = lags;
        }
        self.used |= address.sources | inputs.sources;
        self.written |= outputs;
        self.last = inputs;
        Step {
            address,
            data: data | if loads { 1 << result } else { 0 },
            needs: address.sources | inputs.sources,
            result: result as u8,
            store: Store::of(instruction),
        }
    }
}

pub(crate) fn bits(mut sources: Sources) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (sources != 0).then(|| sources.trailing_zeros() as usize);
        sources &= sources.wrapping_sub(1);
        lowest
    })
}

impl Plan {
    /// `address` is anything that is the same for each translation of this block.
    pub fn new(instructions: &[Instruction], address: u64, spec: &Spec) -> Self {
        let cycle = 1e3 / spec.core.ghz;
        let mut reader = Reader {
            factory: InstructionInfoFactory::new(),
            cycle,
            hit: (spec.l1.latency_ns * 1e3) as Picoseconds,
            values: std::array::from_fn(Dependency::on),
            lags: std::array::from_fn(|own| std::array::from_fn(|input| (input == own).into())),
            loads: 0,
            used: 0,
            written: 0,
            last: Dependency::default(),
        };
        let steps: Box<[Step]> = instructions.iter().map(|it| reader.read(it)).collect();
        let held_up: u32 = instructions.iter().map(traits::hold_up).sum();
        let count =
            |is_one: fn(&Instruction) -> bool| instructions.iter().filter(|it| is_one(it)).count();
        // About half of a core's units take loads and stores, and as many take vectors and fractions.
        let busiest = count(traits::has_memory_operand).max(count(traits::uses_vector_unit));
        let issue = (instructions.len() as f64 / spec.core.width)
            .max(busiest as f64 / (spec.core.width / 2.0).max(2.0));
        let cycles = match instructions {
            [only] if steps[0].store == Store::String => {
                only.memory_size().size() as f64 / STRING_BYTES
            }
            // A core follows one branch a cycle.
            _ => issue.max(1.0) + f64::from(held_up),
        };
        let cost = ((cycles * cycle) as u32).max(1);
        let recurrence = bits(reader.written).map(|number| reader.lags[number][number]).max();
        let is_counter = |number: &usize| reader.values[*number].sources == 1 << number;
        let is_predicted = |last: &Instruction| {
            use FlowControl::*;
            matches!(last.flow_control(), ConditionalBranch | IndirectBranch | IndirectCall)
        };
        Self {
            instructions: instructions.len() as u16,
            cost: [cost, cost.max(recurrence.unwrap_or(0))],
            inputs: reader.used & !Self::LOAD_RESULTS,
            written: reader.written,
            counters: bits(reader.written).filter(is_counter).map(|number| 1 << number).sum(),
            outputs: bits(reader.written)
                .map(|number| (number as u8, reader.values[number]))
                .collect(),
            is_predicted: instructions.last().is_some_and(is_predicted),
            branch: reader.last,
            id: (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32,
            steps,
        }
    }
}
