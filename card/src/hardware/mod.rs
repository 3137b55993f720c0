//! The real card: its registers and its ring.
