//! The shared memory through which a traced program hands events to the daemon.
