//! Makes `cpuid` give the modelled caches. QEMU has no setting for them.

use hmtt_machine::Spec;
use hmtt_machine::spec::CacheSpec;

use super::state::{RAX, RBX, RCX, RDX, State};

const INTEL_CACHES: u32 = 4;
const AMD_FIRST_LEVEL: u32 = 0x8000_0005;
const AMD_OUTER_LEVELS: u32 = 0x8000_0006;
const AMD_CACHES: u32 = 0x8000_001d;
const FOR_CODE: u32 = 2;
/// One line a tag, of 64 bytes.
const AMD_LINES: u32 = 0x140;

/// AMD has codes for only some numbers of ways.
fn ways_code(cache: CacheSpec) -> u32 {
    [(16, 8), (8, 6), (4, 4), (2, 2)]
        .into_iter()
        .find(|(ways, _)| cache.ways >= *ways)
        .map_or(1, |(_, code)| code)
}

/// Just after a `cpuid` of that leaf.
pub fn show(spec: &Spec, leaf: u32, state: State) {
    const REGISTERS: [u8; 4] = [RAX, RBX, RCX, RDX];
    let before = REGISTERS.map(|it| state.read(it) as u32);
    let mut answer = before;
    correct(spec, leaf, &mut answer);
    for index in (0..REGISTERS.len()).filter(|index| answer[*index] != before[*index]) {
        state.write(REGISTERS[index], answer[index].into());
    }
}

fn correct(spec: &Spec, leaf: u32, answer: &mut [u32; 4]) {
    let [eax, ebx, ecx, edx] = answer;
    let in_units =
        |cache: CacheSpec, unit: u64, most: u64| (cache.size / unit).clamp(1, most) as u32;
    match leaf {
        AMD_FIRST_LEVEL => {
            *ecx = in_units(spec.l1, 1 << 10, 0xff) << 24 | (spec.l1.ways as u32) << 16 | AMD_LINES
        }
        AMD_OUTER_LEVELS => {
            *ecx = in_units(spec.l2, 1 << 10, 0xffff) << 16 | ways_code(spec.l2) << 12 | AMD_LINES;
            *edx =
                in_units(spec.llc, 512 << 10, 0x3fff) << 18 | ways_code(spec.llc) << 12 | AMD_LINES;
        }
        INTEL_CACHES | AMD_CACHES if !matches!(*eax % 32, 0 | FOR_CODE) => {
            let cache = [spec.l1, spec.l2, spec.llc][(*eax as usize >> 5 & 7).clamp(1, 3) - 1];
            *ebx = (cache.ways as u32 - 1) << 22 | 63;
            *ecx = cache.sets() as u32 - 1;
        }
        _ => {}
    }
}
