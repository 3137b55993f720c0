//! Why a hook is not in the kernel, in words for the user.

use std::fmt;

use aya::programs::ProgramError;

/// Which hook could not be placed, and why.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the hook on {point} {why}")]
pub struct Refusal {
    pub(crate) point: String,
    pub(crate) why: Why,
}

#[derive(Clone, Debug)]
pub(crate) enum Why {
    Absent,
    OtherTier,
    Refused(String),
}

impl fmt::Display for Why {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Absent => write!(out, "finds no such point with the arguments that it reads"),
            Self::OtherTier => write!(out, "needs the fentry tier"),
            Self::Refused(cause) => write!(out, "was refused: {cause}"),
        }
    }
}

impl Refusal {
    pub(crate) fn of(point: &str, error: &ProgramError) -> Self {
        log::debug!("no hook on {point}: {error:?}");
        let cause = match error {
            ProgramError::LoadError { io_error, verifier_log } => {
                // The verifier's last words are figures, and its verdict comes before them.
                let log = verifier_log.to_string();
                let is_figures = |line: &&str| {
                    ["processed ", "verification time", "stack depth"]
                        .iter()
                        .any(|it| line.starts_with(it))
                };
                match log.lines().rfind(|line| !line.is_empty() && !is_figures(line)) {
                    Some(verdict) => format!("{io_error}; the verifier says \"{verdict}\""),
                    None => io_error.to_string(),
                }
            }
            ProgramError::SyscallError(failure) => failure.io_error.to_string(),
            other => other.to_string(),
        };
        Self { point: point.into(), why: Why::Refused(cause) }
    }

    pub(crate) fn blind_spot(&self, what: &str) -> String {
        format!("This kernel offers no hook for {what}: {self}.")
    }
}
