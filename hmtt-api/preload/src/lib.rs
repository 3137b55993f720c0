//! The LD_PRELOAD shim that reports heap and lock events.
