//! The stored format and the readers of other formats, through the crate's public interface.

mod classic;
mod classic_files;
mod classic_order;
mod contents;
mod details;
mod faults;
mod perf;
mod perf_file;
mod perf_framing;
mod storing;
