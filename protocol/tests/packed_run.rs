use hmtt_protocol::Cycles;
use hmtt_protocol::packed::{Hole, PackedRun};
use proptest::prelude::*;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(13),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_run_ends_at_the_first_break_and_knows_its_time(
        fields in proptest::collection::vec(any::<(u32, u8)>(), 0..1100),
        first: u8,
        idle in proptest::collection::vec(0..1100_usize, 0..3),
        (break_at, skipped) in (0..1500_usize, 1..=255_u8),
    ) {
        let (mut records, mut accesses, mut cycles) = (Vec::new(), 0, 0);
        for (at, &(word, gap)) in fields.iter().enumerate() {
            let is_idle = idle.contains(&at);
            let [a, b, c, d] = if is_idle { word & 1 << 31 } else { word | 1 << 20 }.to_le_bytes();
            let skipped = if at > break_at { skipped } else { 0 };
            let sequence = first.wrapping_add(at as u8).wrapping_add(skipped);
            records.push([a, b, c, d, if is_idle { 0 } else { gap }, sequence]);
            if at <= break_at {
                accesses += usize::from(!is_idle);
                cycles += if is_idle { 256 } else { u64::from(gap) };
            }
        }
        let run = PackedRun::starting(&records, Hole::NONE, Cycles(9));
        prop_assert_eq!(run.records.len(), records.len().min(break_at + 1));
        prop_assert_eq!((run.accesses, run.after), (accesses, Cycles(9 + cycles)));
    }
}
