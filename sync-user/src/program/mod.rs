//! Events from inside programs.
