//! Plays loops of real instructions on a model, as an emulator would.

use hmtt_machine::code::{Plan, decode};
use hmtt_machine::system::{Access, PageTables, Request, Walk};
use hmtt_machine::{Spec, System};
use hmtt_protocol::{PhysAddr, VirtAddr};

/// The first instruction of each loop makes its one access.
pub type Code = &'static [&'static [u8]];

const COUNT_DOWN: &[u8] = &[0x48, 0xff, 0xc9];
const AGAIN: &[u8] = &[0x75, 0xf0];
/// `add rax, [rsi]; add rsi, rdx`
pub const SUM: Code = &[&[0x48, 0x03, 0x06], &[0x48, 0x01, 0xd6], COUNT_DOWN, AGAIN];
/// `mov rax, [rax]`
pub const CHASE: Code = &[&[0x48, 0x8b, 0x00], COUNT_DOWN, AGAIN];
/// `mov [rsi], rax`
pub const FILL: Code = &[&[0x48, 0x89, 0x06], &[0x48, 0x01, 0xd6], COUNT_DOWN, AGAIN];

/// Each page lies at its own address. The tables are far above all pages.
pub struct Identity {
    pub has_huge_pages: bool,
}

impl PageTables for Identity {
    fn walk(&self, vaddr: VirtAddr) -> Option<Walk> {
        let entries = [39, 30, 21, 12]
            .map(|shift| PhysAddr((1 << 33) + (shift << 26) + (vaddr.0 >> shift) * 8));
        Some(Walk { entries, levels: if self.has_huge_pages { 3 } else { 4 } })
    }
}

pub struct Driver {
    pub spec: Spec,
    pub system: System,
    pub tables: Identity,
    pub served: Vec<Request>,
}

pub fn access(address: u64, is_write: bool) -> Access {
    let (vaddr, bytes) = (VirtAddr(address), 0xff << (address % 64));
    Access { vaddr, line: address / 64, is_write, bytes, instruction: 1, origin: address }
}

impl Driver {
    /// `changes` are a machine file.
    pub fn new(changes: &str, cpus: usize) -> Self {
        let spec = Spec::parse("test", &format!("base = 'desktop'\n{changes}")).unwrap();
        let mut system = System::new(&spec, cpus, false);
        system.begin_turn(0);
        Self { spec, system, tables: Identity { has_huge_pages: true }, served: Vec::new() }
    }

    pub fn plan(&self, code: Code) -> Plan {
        Plan::new(
            &Vec::from_iter(code.iter().map(|bytes| decode(bytes, 0))),
            code.as_ptr() as u64,
            &self.spec,
        )
    }

    /// One round for each address. Returns the nanoseconds of a round.
    pub fn play(
        &mut self,
        code: Code,
        is_write: bool,
        addresses: impl IntoIterator<Item = u64>,
    ) -> f64 {
        let (plan, start, mut rounds) = (self.plan(code), self.system.read_clock(0), 0);
        for address in addresses {
            self.system.enter(&plan, &plan);
            if !self.system.hits(access(address, is_write), || &plan.steps[0]) {
                self.system.access(&plan.steps[0], access(address, is_write), false, &self.tables);
            }
            rounds += 1;
            if rounds % (1 << 14) == 0 {
                self.system.release(false, |request| self.served.push(*request));
            }
        }
        (self.system.read_clock(0) - start) as f64 / 1e3 / f64::from(rounds)
    }

    /// All requests since the last call, in the order of the bus.
    pub fn finish(&mut self) -> Vec<Request> {
        self.system.drain();
        self.system.release(true, |request| self.served.push(*request));
        std::mem::take(&mut self.served)
    }
}

pub fn random_lines(count: usize, bytes: u64) -> impl Iterator<Item = u64> {
    let mut random = fastrand::Rng::with_seed(count as u64);
    std::iter::repeat_with(move || random.u64(..bytes / 64) * 64).take(count)
}
