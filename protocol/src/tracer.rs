//! The names by which a capture shows the tracer's own mappings.

use core::ffi::CStr;

pub const RING_FILE: &CStr = c"hmtt-ring";
pub const SHIM_FILE: &str = "libhmtt_preload.so";

/// Whether a mapping of this name is the tracer's own, in whichever process it lies.
pub fn is_tracer_mapping(name: &str) -> bool {
    let file = name.rsplit(['/', ':']).next().unwrap_or(name).trim_end_matches(" (deleted)");
    file == SHIM_FILE || file.as_bytes() == RING_FILE.to_bytes()
}
