use hmtt_protocol::{Mark, MarkerWindow, PhysAddr, Sighting, WindowError};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_marker_reads_back_and_lies_on_the_seen_channel(
        frame in 0u64..1 << 30,
        mask in prop_oneof![Just(0u64), Just(0xc3380), Just(0x2040)],
        stream in 0u16..256,
        sequence: u64,
    ) {
        let window = MarkerWindow::new(PhysAddr(frame << 12), 64 << 20, mask).unwrap();
        let address = window.address(Mark { stream, sequence });
        let slot = (sequence % 1024) as u16;
        prop_assert_eq!(window.sight(address), Some(Sighting::Marker { stream, slot }));
        prop_assert_eq!((address.0 & mask).count_ones() % 2, 0);
        for neighbour in [address.0 ^ 64, address.0 + 64] {
            prop_assert_eq!(window.sight(PhysAddr(neighbour)), Some(Sighting::Stray));
        }
    }
}

#[test]
fn a_window_that_cannot_hold_markers_is_refused() {
    let new = |base, size, mask| MarkerWindow::new(PhysAddr(base), size, mask).unwrap_err();
    assert_eq!(new(0x1001, 1 << 20, 0), WindowError::Unaligned);
    assert_eq!(new(0x1000, 4096, 0), WindowError::Size);
    assert_eq!(new(0x1000, 1 << 20, 1 << 13), WindowError::ChannelMask);
}
