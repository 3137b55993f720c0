//! Rules and detectors over a capture as it grows.
