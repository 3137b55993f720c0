//! Rules and detectors over a capture, while it grows or afterwards.
//!
//! In come a capture and [`Rules`]. Out comes [`News`]: an [`Alert`] as soon as an access earns
//! one, and a [`Status`] twice a second. Only the capture's files are read, so a slow watcher falls
//! behind and never holds up the writer. Who has a frame, which objects lie there and who made an
//! access are the annotator's answers. An alert that they do not prove lists its doubts.

mod alert;
mod alerter;
mod clock;
mod detectors;
mod error;
mod follow;
mod guard;
mod lines;
mod rules;
mod scope;
mod settings;
mod status;
mod tally;
mod watcher;

pub use alert::{Alert, Kind, Suspect};
pub use error::Error;
pub use follow::watch;
pub use hmtt_annotate::Party;
pub use rules::Rules;
pub use settings::Settings;
pub use status::{Status, Traffic};
pub use watcher::News;
