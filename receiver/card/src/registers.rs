//! The card's PCIe registers, on the receiver machine.

use hmtt_protocol::LINE_SHIFT;

use crate::config::WINDOW_SIZE;
use crate::mapping::Mapping;
use crate::{Config, Result};

pub(crate) const BAR_SIZE: u64 = 1 << 20;
pub(crate) const CONTROL: u64 = 0x0;
const CONFIGURATION: u64 = 0x100;
const ADDRESS_MAP: u64 = 0x200;
const REGISTER_STEP: usize = 0x100;
const WINDOW_START: u64 = 0x1400;
const WINDOW_END: u64 = 0x1500;
pub(crate) const FILTER_START: u64 = 0x1600;
pub(crate) const FILTER_END: u64 = 0x1700;
pub(crate) const RING_ADDRESS: u64 = 0x2000;
pub(crate) const RING_SIZE: u64 = 0x2100;
const STATUS_ADDRESS: u64 = 0x2200;
pub(crate) const SEGMENT_SIZE: u64 = 0x2300;
pub(crate) const STOP: u64 = 0x4000;
pub(crate) const STOP_VALUE: u64 = 2;

pub struct Registers(pub(crate) Mapping);

impl Registers {
    pub fn open(config: &Config) -> Result<Self> {
        let advice = "this needs root, on the receiver machine, with the card's driver loaded";
        Mapping::open(&config.registers, 0, BAR_SIZE, 0, advice).map(Self)
    }

    /// Sets the card up, in the order that it needs. It then waits for a start command.
    pub fn configure(&self, config: &Config) {
        set_up(config).for_each(|(register, value)| self.0.store(register, value));
    }

    pub fn set_filter(&self, config: &Config) {
        filter(config).into_iter().for_each(|(register, value)| self.0.store(register, value));
    }

    /// The card writes what it still holds, and then ends the status word.
    pub fn stop(&self) {
        self.0.store(STOP, STOP_VALUE);
    }
}

fn set_up(config: &Config) -> impl Iterator<Item = (u64, u64)> {
    let dma = [
        (RING_ADDRESS, config.ring_address()),
        (RING_SIZE, config.ring_size),
        (STATUS_ADDRESS, config.status_address),
        (SEGMENT_SIZE, config.segment_size),
    ];
    let map = (ADDRESS_MAP..).step_by(REGISTER_STEP).zip(config.address_map.iter().copied());
    let window = config.bound(config.command_window).0;
    let last = [
        (WINDOW_START, window >> LINE_SHIFT),
        (WINDOW_END, (window + WINDOW_SIZE) >> LINE_SHIFT),
        (CONTROL, 0),
    ];
    let configuration = [(CONFIGURATION, config.configuration)];
    dma.into_iter().chain(map).chain(configuration).chain(filter(config)).chain(last)
}

/// The second register holds the last line that passes.
fn filter(config: &Config) -> [(u64, u64); 2] {
    let [start, end] = [config.filter_start, config.filter_end].map(|bound| config.bound(bound).0);
    [(FILTER_START, start >> LINE_SHIFT), (FILTER_END, end.saturating_sub(1) >> LINE_SHIFT)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn set_up_writes_dma_map_configuration_filter_window_and_control_in_that_order() {
        let config = Config { address_map: vec![7; 18], ..Config::default() };
        let mut expected = vec![0x2000, 0x2100, 0x2200, 0x2300];
        expected.extend((0x200..=0x1300).step_by(0x100));
        expected.extend([0x100, 0x1600, 0x1700, 0x1400, 0x1500, 0]);
        assert_eq!(set_up(&config).map(|write| write.0).collect::<Vec<_>>(), expected);
    }
}
