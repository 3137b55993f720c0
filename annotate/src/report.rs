//! Reads and writes by one key.

use serde::Serialize;

use crate::{Error, Group, Key, Trace, Trust};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    /// Largest first.
    pub rows: Vec<Row>,
    pub trust: Trust,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Row {
    #[serde(skip)]
    pub group: Group,
    pub name: String,
    pub pid: Option<u32>,
    pub reads: u64,
    pub writes: u64,
}

impl Trace {
    pub fn report(&self, _key: Key) -> Result<Report, Error> {
        Err(Error::NotBuilt)
    }
}
