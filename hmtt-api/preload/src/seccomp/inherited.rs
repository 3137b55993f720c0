//! Filters outlive `exec`, but our copies of them do not. So a variable of ours counts those that
//! are known to be harmless, and a program that starts with more is left alone.

use core::sync::atomic::{AtomicBool, Ordering};

use hmtt_ring_abi::FILTERS_VARIABLE;
use hmtt_runtime::system::{self, Descriptor};
use hmtt_runtime::variable;

const FIELD: &[u8] = b"Seccomp_filters:\t";

/// Once there is a harmful filter, no count may cover it.
static HAS_HARMFUL: AtomicBool = AtomicBool::new(false);

/// How many filters the thread has. These are calls that the loader has just made itself.
#[inline(never)]
pub fn count() -> Option<u32> {
    let (path, flags) = (c"/proc/self/status".as_ptr() as usize, libc::O_RDONLY | libc::O_CLOEXEC);
    let mut status = [0u8; 4096];
    // SAFETY: the path is a C string, and the buffer is as long as the call is told.
    let length = unsafe {
        let arguments = [libc::AT_FDCWD as usize, path, flags as usize];
        let file = Descriptor(system::call(libc::SYS_openat, arguments).ok()?);
        system::call(libc::SYS_read, [file.0, status.as_mut_ptr() as usize, status.len()]).ok()?
    };
    let mut lines = status.get(..length)?.rsplit(|byte| *byte == b'\n');
    number(lines.find_map(|line| line.strip_prefix(FIELD))?)
}

/// `None` if the daemon did not start this program: whoever preloads the shim by hand means it.
pub fn harmless_count() -> Option<u32> {
    number(variable(FILTERS_VARIABLE)?)
}

/// Changes the variable in place, which needs no memory and reaches any list that points to it.
pub fn note_new_filter(is_harmless: bool) {
    let has_harmful = HAS_HARMFUL.fetch_or(!is_harmless, Ordering::Relaxed) || !is_harmless;
    let Some(digits) = variable(FILTERS_VARIABLE) else { return };
    for (index, digit) in digits.iter().enumerate().rev() {
        let carries = has_harmful || *digit == b'9';
        // SAFETY: the daemon has set the variable, so its text is no constant and can be written.
        unsafe {
            digits.as_ptr().add(index).cast_mut().write(if carries { b'0' } else { digit + 1 })
        };
        if !carries {
            return;
        }
    }
}

fn number(digits: &[u8]) -> Option<u32> {
    str::from_utf8(digits).ok()?.parse().ok()
}
