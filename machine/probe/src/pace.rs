//! Times a core's own pace, and how many misses it has under way at once.

use std::hint::black_box;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::chase::Arena;

const TIMINGS: usize = 9;
/// Others on the same core or socket come and go within seconds.
const ROUNDS: usize = 7;
const PAUSE: Duration = Duration::from_millis(300);
const LOADS: usize = 1 << 16;
const LINE: usize = 64;
/// Between the loads that show the window. Far more than fill the buffers for misses, and far fewer
/// than a miss has time for.
const FILLER: usize = 96;
const STRIDE: usize = 5 * LINE;

/// Times are nanoseconds a load, from memory.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Pace {
    pub ghz: f64,
    /// Instructions a cycle, in a short loop that loads, computes and stores.
    pub width: f64,
    /// Loads of random lines that do not depend on each other: close together, and with
    /// `spaced_instructions` from one to the next.
    pub independent_ns: f64,
    pub spaced_ns: f64,
    pub spaced_instructions: u64,
    /// The same, with a quarter as many instructions that wait for each.
    pub awaited_ns: f64,
    /// One load of each line in turn.
    pub stream_ns: f64,
    /// The same within the last cache.
    pub cached_stream_ns: f64,
    /// Loads that depend on each other, a few lines apart.
    pub strided_ns: f64,
}

/// The middle one of several timings, for each of `count` steps. The memory is shared with others,
/// so the best would be one that a program seldom gets.
fn time(count: usize, mut work: impl FnMut(usize)) -> f64 {
    let mut times: [f64; TIMINGS] = std::array::from_fn(|round| {
        let started = Instant::now();
        work(round);
        started.elapsed().as_nanos() as f64 / count as f64
    });
    median(&mut times)
}

/// Loads a byte of each line.
fn sweep(memory: &[u8]) {
    // SAFETY: it is a byte of the slice.
    memory.iter().step_by(LINE).for_each(|byte| _ = unsafe { std::ptr::read_volatile(byte) });
}

/// The arena must be far larger than the caches. `cached` bytes fit into the last one alone.
pub fn measure(arena: &mut Arena, cached: usize) -> Option<Pace> {
    let memory = arena.bytes();
    let round = |_| measure_once(memory, cached).inspect(|_| std::thread::sleep(PAUSE));
    let rounds: Vec<Pace> = (0..ROUNDS).map(round).collect::<Option<_>>()?;
    let middle = |figure: fn(&Pace) -> f64| median(&mut Vec::from_iter(rounds.iter().map(figure)));
    Some(Pace {
        ghz: middle(|it| it.ghz),
        width: middle(|it| it.width),
        independent_ns: middle(|it| it.independent_ns),
        spaced_ns: middle(|it| it.spaced_ns),
        awaited_ns: middle(|it| it.awaited_ns),
        stream_ns: middle(|it| it.stream_ns),
        cached_stream_ns: middle(|it| it.cached_stream_ns),
        strided_ns: middle(|it| it.strided_ns),
        ..rounds[0]
    })
}

pub fn median(all: &mut [f64]) -> f64 {
    all.sort_by(f64::total_cmp);
    all[all.len() / 2]
}

#[cfg(target_arch = "x86_64")]
fn measure_once(memory: &[u8], cached: usize) -> Option<Pace> {
    use std::arch::asm;

    const STEPS: usize = 1 << 20;
    let multiply = time(4 * STEPS, |_| {
        // SAFETY: it uses only its own registers.
        unsafe {
            asm!("2:", ".rept 4", "imul {0}, {0}", ".endr", "dec {1}", "jnz 2b",
                inout(reg) 3_u64 => _, inout(reg) STEPS => _, options(nomem, nostack));
        }
    });
    // A multiplication takes three cycles on every x86-64 since 2008.
    let ghz = 3.0 / multiply;
    let mut words = [1_u64; 1024];
    let instruction = time(8 * 512 * 1024, |_| {
        for _ in 0..1024 {
            // SAFETY: the loop reads the first half of `words`, and writes the second.
            unsafe {
                asm!(".p2align 6", "2:", "mov {x}, [{at}]", "lea {x}, [{x} + 2 * {x}]", "xor {x}, {at}", "add {sum}, {x}",
                    "mov [{at} + 4096 - 512], {x}", "add {at}, 8", "cmp {at}, {end}", "jne 2b",
                    x = out(reg) _, sum = inout(reg) 0_u64 => _, at = inout(reg) words.as_mut_ptr() => _,
                    end = in(reg) words.as_ptr().add(512), options(nostack));
            }
        }
    });

    let mut random = fastrand::Rng::new();
    let offsets = Vec::from_iter(
        (0..3 * TIMINGS * LOADS).map(|_| random.usize(..memory.len() / LINE) * LINE),
    );
    let mut batches = offsets.chunks(LOADS);
    macro_rules! gather {
        ($filler:expr, $instructions:literal) => {
            time(LOADS, |_| {
                let batch = batches.next().unwrap_or(&offsets).as_ptr_range();
                // SAFETY: it reads the batch, and a word at each of its offsets, which lie in `memory`.
                unsafe {
                    asm!("2:", "mov {x}, [{at}]", "mov {x}, [{memory} + {x}]",
                        ".rept {filler}", $instructions, ".endr", "add {at}, 8", "cmp {at}, {end}", "jne 2b",
                        x = out(reg) _, other = out(reg) _, at = inout(reg) batch.start => _,
                        end = in(reg) batch.end, memory = in(reg) memory.as_ptr(), filler = const $filler / 2,
                        options(nostack, readonly));
                }
            })
        };
    }
    let independent_ns = gather!(0, "/* {other} */");
    let spaced_ns = gather!(FILLER, "lea {other}, [{at} + 1]; nop");
    let awaited_ns = gather!(FILLER / 4, "lea {other}, [{x} + 1]; lea {other}, [{x} + 2]");
    let part = memory.len() / TIMINGS / LINE * LINE;
    let stream_ns = time(part / LINE, |round| sweep(&memory[round * part..][..part]));
    let cached = &memory[..cached.min(part)];
    let cached_stream_ns = time(16 * cached.len() / LINE, |_| (0..16).for_each(|_| sweep(cached)));
    let strided_ns = time(part / STRIDE, |round| {
        let (lines, zero, mut at) = (&memory[round * part..][..part], black_box(0), 0);
        while let Some(&byte) = lines.get(at) {
            at += STRIDE + (usize::from(byte) & zero);
        }
        black_box(at);
    });
    let (width, spaced_instructions) = (1.0 / (instruction * ghz), FILLER as u64 + 5);
    Some(Pace {
        ghz,
        width,
        independent_ns,
        spaced_ns,
        awaited_ns,
        spaced_instructions,
        stream_ns,
        cached_stream_ns,
        strided_ns,
    })
}

#[cfg(not(target_arch = "x86_64"))]
fn measure_once(_: &[u8], _: usize) -> Option<Pace> {
    None
}
