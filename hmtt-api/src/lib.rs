//! Regions, named ranges and tags for programs traced by HMTT.
