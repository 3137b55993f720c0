use std::io;
use std::path::PathBuf;

use hmtt_protocol::wire::{MAX_FRAME, VERSION};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path}: {problem}")]
    Keys { path: PathBuf, problem: String },
    #[error(transparent)]
    Output(#[from] hmtt_files::Error),
    /// The only failure that another try may cure.
    #[error("{0}")]
    Network(io::Error),
    #[error("the two sides' keys are not from the same run of `hmtt keys` ({0})")]
    Stranger(rustls::Error),
    #[error(
        "the other side speaks protocol version {0} and this side {VERSION}; \
         install the same hmtt on both machines"
    )]
    Version(u32),
    #[error("a frame of {0} bytes is over the limit of {MAX_FRAME}")]
    Oversized(usize),
    #[error("a message is malformed ({0})")]
    Malformed(#[from] postcard::Error),
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        use rustls::AlertDescription::{BadCertificate, DecryptError, UnknownCA};
        use rustls::Error::{AlertReceived, InvalidCertificate, NoCertificatesPresented};

        let network = |kind, text| Self::Network(io::Error::new(kind, text));
        match (cause.kind(), cause.get_ref().and_then(|inner| inner.downcast_ref())) {
            (
                _,
                Some(
                    tls @ (InvalidCertificate(_)
                    | NoCertificatesPresented
                    | AlertReceived(BadCertificate | DecryptError | UnknownCA)),
                ),
            ) => Self::Stranger(tls.clone()),
            (kind @ io::ErrorKind::UnexpectedEof, _) => network(kind, "the other side hung up"),
            (io::ErrorKind::WouldBlock, _) => network(io::ErrorKind::TimedOut, "no answer"),
            _ => Self::Network(cause),
        }
    }
}
