//! Moves particles that are stored as an array of structures, then as a structure of arrays. A step
//! needs 16 of a particle's 128 bytes, so the first layout reads four times as many lines.
//!
//!     cargo build --release --example particles
//!     hmtt run -o particles --llc 1M -- target/release/examples/particles
//!     hmtt report particles --by region
//!     hmtt report particles --by object
//!
//! Look for 400,000 reads in the region `structures` and 100,000 in `arrays`: with 200,000
//! particles and two steps, that is one line a particle and step against a quarter.

use std::hint::black_box;

const STEPS: usize = 2;

#[derive(Clone, Copy)]
#[repr(C, align(128))]
struct Particle {
    position: f64,
    velocity: f64,
    rarely_used: [f64; 14],
}

fn main() {
    let count = std::env::args().nth(1).map_or(200_000, |count| count.parse().expect("a number"));

    let mut positions = vec![1.0; count];
    let velocities = vec![0.5; count];
    let mut particles =
        vec![Particle { position: 1.0, velocity: 0.5, rarely_used: [0.0; _] }; count];
    hmtt_api::name(&positions[..], "positions");
    hmtt_api::name(&velocities[..], "velocities");
    hmtt_api::name(&particles[..], "particles");

    for step in 0..STEPS {
        hmtt_api::tag(step as u64);
        {
            let _region = hmtt_api::region("structures");
            for particle in black_box(&mut particles) {
                particle.position += particle.velocity;
            }
        }
        let _region = hmtt_api::region("arrays");
        for (position, velocity) in black_box(&mut positions).iter_mut().zip(&velocities) {
            *position += velocity;
        }
    }
    let moved: f64 = particles.iter().map(|particle| particle.position).sum();
    println!("{moved} {}", positions.iter().sum::<f64>());
}
