//! How far the card has come, and where each of the guest's signals takes it.

use hmtt_protocol::Signal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The tracer has yet to start.
    Asleep,
    /// The marker window is ordinary memory still.
    Booting,
    /// Bus time starts with the first marker.
    Armed,
    /// The tracer is setting itself up, and only its markers are passed on.
    Ready,
    Paused,
    Recording,
    Stopped,
    Ended,
}

impl Phase {
    pub fn after(self, signal: Signal) -> Self {
        match (signal, self) {
            (Signal::Arm, Self::Asleep) => Self::Armed,
            (Signal::Arm, Self::Booting) => Self::Recording,
            (Signal::Record, Self::Armed | Self::Ready | Self::Paused) => Self::Recording,
            (Signal::Pause, Self::Recording) => Self::Paused,
            (Signal::Stop, Self::Armed | Self::Ready | Self::Paused | Self::Recording) => {
                Self::Stopped
            }
            (Signal::End, _) => Self::Ended,
            (_, unchanged) => unchanged,
        }
    }

    pub fn passes_markers(self) -> bool {
        !matches!(self, Self::Asleep | Self::Booting | Self::Ended)
    }
}
