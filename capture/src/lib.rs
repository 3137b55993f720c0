//! The stored format, and readers of other tools' traces.
