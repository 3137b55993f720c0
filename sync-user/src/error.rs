use std::io;

use hmtt_protocol::event::SinkError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {program}")]
    Spawn { program: String, source: io::Error },
    #[error("cannot deliver events")]
    Sink(#[source] SinkError),
}
