//! How fast the default machine is modelled, with no emulator. `cargo xtask bench machine` runs this.

#[path = "../tests/machine/driver.rs"]
mod driver;

use std::time::Instant;

use driver::*;

const ROUNDS: usize = 4_000_000;

fn main() {
    let words = |bytes: u64| Vec::from_iter((0..bytes).step_by(8).cycle().take(ROUNDS));
    let lines = |bytes| Vec::from_iter(random_lines(ROUNDS, bytes));
    for (name, code, addresses) in [
        ("loads within the first level", SUM, words(16 << 10)),
        ("a stream of stores", FILL, words(1 << 30)),
        ("a chase within the last level", CHASE, lines(4 << 20)),
        ("loads of random lines", SUM, lines(1 << 30)),
    ] {
        let (mut driver, started) = (Driver::new("", 1), Instant::now());
        driver.play(code, code == FILL, addresses);
        driver.finish();
        println!("{name}: {:.1}", started.elapsed().as_nanos() as f64 / ROUNDS as f64);
    }
}
