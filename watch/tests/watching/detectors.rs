use hmtt_annotate::synthetic::{Synthetic, Task};
use hmtt_protocol::event::{DmaAction, DmaDirection, KernelEvent};
use hmtt_watch::Kind;

use crate::{FRAME, KEY, PAGE, alerts, told};

/// From one row of a bank to the next, in the default memory system.
const ROW: u64 = 1 << 18;

pub fn dma(machine: &mut Synthetic, action: DmaAction, paddr: u64) {
    machine.dma(action, DmaDirection::FromDevice, paddr, PAGE);
}

fn kinds(rules: &str, pace: u64, reads: impl Iterator<Item = u64>) -> Vec<Kind> {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "busy");
    machine.map(task, KEY, FRAME, 64 << 20);
    machine.pace = pace;
    reads.for_each(|offset| machine.read(FRAME + offset));
    alerts(machine, rules).iter().map(|alert| alert.kind).collect()
}

#[test]
fn a_line_is_reloaded_only_if_it_comes_often_and_fast() {
    let line = |times| std::iter::repeat_n(0, times);
    assert_eq!(kinds("", 100, line(1200)), [Kind::Reload]);
    assert_eq!(kinds("", 100, line(999)), []);
    assert_eq!(kinds("", 11_000, line(3000)), []);
    assert_eq!(kinds("reload.reads = 100", 100, line(120)), [Kind::Reload]);
    assert_eq!(kinds("reload.enabled = false", 100, line(1200)), []);
}

#[test]
fn only_activations_count_as_hammering() {
    let between =
        |distance, times| (0..times).map(move |turn| turn % 2 * distance + turn / 2 % 64 * 64);
    assert_eq!(kinds("", 50, between(ROW, 42_000)), [Kind::Hammer]);
    assert_eq!(kinds("", 50, between(ROW, 39_000)), []);
    assert_eq!(kinds("", 50, between(PAGE, 42_000)), [], "the row stays open");
    assert_eq!(kinds("", 2000, between(ROW, 42_000)), [], "refreshes come between");
}

#[test]
fn streaming_and_random_traffic_are_left_alone() {
    let mut random = fastrand::Rng::with_seed(1);
    let reads = (0..100_000).flat_map(|line| [line * 64, random.u64(..64 << 20)]);
    assert_eq!(kinds("", 10, reads), []);
}

#[test]
fn a_write_after_unmap_is_late_unless_a_read_explains_it() {
    let mut machine = Synthetic::default();
    machine.kernel(Task::NONE, KernelEvent::Device { device: 1, name: "nvme0".into() });
    machine.read(FRAME + 0x40);
    dma(&mut machine, DmaAction::Map, FRAME);
    machine.write(FRAME);
    dma(&mut machine, DmaAction::Unmap, FRAME);
    machine.read(FRAME + 0x80);
    [0x40, 0x80, PAGE, 0xc0].into_iter().for_each(|offset| machine.write(FRAME + offset));
    dma(&mut machine, DmaAction::Map, FRAME);
    machine.write(FRAME + 0x100);
    dma(&mut machine, DmaAction::Unmap, FRAME);
    machine.wait(200_000_000);
    machine.write(FRAME + 0x140);
    let [late] = &told(machine, "")[..] else { panic!("not one alert") };
    assert!(
        late.starts_with("nvme0 wrote a DMA buffer ") && late.ends_with(" at 0x1000c0?"),
        "{late}"
    );
}
