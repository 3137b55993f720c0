//! The annotator on made-up captures whose answers are known.

mod alignment;
mod index;
mod reference;
mod rules;
mod support;
