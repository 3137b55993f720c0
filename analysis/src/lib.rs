//! One module a question about annotated accesses.
