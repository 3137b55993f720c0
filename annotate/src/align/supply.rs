//! What the aligner and its reader tell each other.

/// Which stream must be read for the aligner to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Want {
    Events,
    Records,
}

#[derive(Clone, Copy)]
pub(crate) struct Supply {
    pub more_events: bool,
    pub more_records: bool,
    /// More takes time to come, so ask for as little as will do.
    pub is_live: bool,
}
