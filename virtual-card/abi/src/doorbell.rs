//! The devices for which the plugin holds a guest still, under `--deterministic`.

/// The plugin sends its number, and the host sends a byte back once the device is idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Doorbell {
    Files,
    Plan9,
    Serial,
}

impl Doorbell {
    pub fn from_number(number: u8) -> Option<Self> {
        [Self::Files, Self::Plan9, Self::Serial].into_iter().find(|it| *it as u8 == number)
    }
}
