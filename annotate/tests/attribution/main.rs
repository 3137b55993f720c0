//! The annotator on made-up captures whose answers are known.

mod alignment;
mod cgroups;
mod filters;
mod index;
mod kernel;
mod losses;
mod reference;
mod rules;
mod support;
mod view;
