//! Stores the card's stream and the daemon's as a capture.
