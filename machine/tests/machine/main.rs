//! The models, through what the crate offers.

mod controller;
mod dram_files;
mod driver;
mod machine_files;
mod timing;
mod traffic;
