use hmtt_protocol::event::DmaAction::*;
use hmtt_protocol::event::DmaDirection::*;
use hmtt_protocol::event::{DmaAction, DmaDirection, KernelEvent};

use super::*;

const BUFFER: u64 = 16 * MIB;
const SIZE: u64 = 16_384;

fn with_disk() -> Synthetic {
    let mut machine = Synthetic::default();
    let task = machine.process(10, "program");
    object(&mut machine, task, "buffer", BUFFER, SIZE);
    machine.kernel(Task::NONE, KernelEvent::Device { device: 1, name: "disk".into() });
    machine
}

fn dma(machine: &mut Synthetic, action: DmaAction, direction: DmaDirection) {
    machine.dma(action, direction, BUFFER, SIZE);
}

fn fill(machine: &mut Synthetic) {
    lines(BUFFER, SIZE).for_each(|line| machine.write(line));
}

#[test]
fn a_disk_read_is_written_by_the_device_and_then_read_by_the_cpu() {
    let mut machine = with_disk();
    dma(&mut machine, Map, FromDevice);
    fill(&mut machine);
    dma(&mut machine, Unmap, FromDevice);
    machine.wait(70_000);
    sweep(&mut machine, BUFFER + 8192, 8192, 1);
    let result = ask(&machine, "dma");
    assert_eq!(
        ["dma_written_bytes", "dma_read_bytes", "cpu_bytes"].map(|key| &result[key]),
        [SIZE, 0, 8192]
    );
    let disk = row(&result["devices"], "device", "disk");
    assert_eq!(disk["direction"], "from device");
    assert_eq!([&disk["buffers"], &disk["mapped_bytes"], &disk["written_bytes"]], [1, SIZE, SIZE]);
    assert_eq!(disk["mean_lifetime_ns"], SIZE / 64 * machine.pace + 2 * Synthetic::QUIET);
    assert_eq!(disk["mean_until_touch_ns"], 70_000 + Synthetic::QUIET);
    assert_eq!(row(&result["objects"], "object", "buffer")["first_touches"], 1);
}

#[test]
fn a_synchronised_buffer_is_touched_once_for_each_delivery() {
    let mut machine = with_disk();
    dma(&mut machine, Map, FromDevice);
    for _ in 0..3 {
        dma(&mut machine, SyncForDevice, FromDevice);
        fill(&mut machine);
        dma(&mut machine, SyncForCpu, FromDevice);
        sweep(&mut machine, BUFFER, SIZE, 1);
    }
    dma(&mut machine, Unmap, FromDevice);
    sweep(&mut machine, BUFFER, SIZE, 1);
    let result = ask(&machine, "dma");
    assert_eq!(result["dma_written_bytes"], 3 * SIZE);
    assert_eq!(result["first_touch"][0]["buffers"], 3);
}

#[test]
fn coherent_traffic_is_not_called_dma() {
    let mut machine = with_disk();
    dma(&mut machine, AllocCoherent, Both);
    fill(&mut machine);
    let result = ask(&machine, "dma");
    assert_eq!([&result["dma_written_bytes"], &result["cpu_or_device_bytes"]], [0, SIZE]);
    assert_eq!(result["devices"][0]["direction"], "coherent");
}

#[test]
fn a_buffer_mapped_before_the_time_range_keeps_its_device() {
    let mut machine = with_disk();
    dma(&mut machine, Map, ToDevice);
    machine.wait(100_000);
    let later = from_now(&machine);
    machine.wait(100_000);
    sweep(&mut machine, BUFFER, SIZE, 1);
    let result = try_ask(&machine, later, "dma").unwrap();
    assert_eq!(row(&result["devices"], "device", "disk")["read_bytes"], SIZE);
    assert_eq!(result["buffers"], 0);
}
