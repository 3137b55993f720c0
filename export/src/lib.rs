//! Annotated accesses in the formats of other tools.
