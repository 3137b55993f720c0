//! Keeps the shim out of a new program that could not find its file, as after `chroot`. The loader
//! would complain on that program's standard error.

use core::ffi::CStr;
use core::slice;

use hmtt_ring_abi::SHIM_FILE;
use hmtt_runtime::file_name;
use hmtt_runtime::system::{Arguments, call};

use crate::hook::all_arguments;
use crate::start::{Strings, environ};

const PRELOAD: &[u8] = b"LD_PRELOAD=";

glances! {
    fn execve(&[_, _, environment, ..]) { prepare(environment as Strings) }
    fn execvpe(&[_, _, environment, ..]) { prepare(environment as Strings) }
    fn fexecve(&[_, _, environment, ..]) { prepare(environment as Strings) }
    fn execle(registers) { prepare(after_list(registers)) }
    fn execv(_) { prepare(environ) }
    fn execvp(_) { prepare(environ) }
    fn execl(_) { prepare(environ) }
    fn execlp(_) { prepare(environ) }
    fn system(_) { prepare(environ) }
    fn popen(_) { prepare(environ) }
    fn posix_spawn_old as "posix_spawn@GLIBC_2.2.5"(&[.., environment]) { prepare(environment as Strings) }
    fn posix_spawn_new as "posix_spawn@@GLIBC_2.15"(&[.., environment]) { prepare(environment as Strings) }
    fn posix_spawnp_old as "posix_spawnp@GLIBC_2.2.5"(&[.., environment]) { prepare(environment as Strings) }
    fn posix_spawnp_new as "posix_spawnp@@GLIBC_2.15"(&[.., environment]) { prepare(environment as Strings) }
}

/// What follows the path and the list of words.
///
/// # Safety
/// `registers` must be those of a glance at `execle`.
unsafe fn after_list(registers: &Arguments) -> Strings {
    // SAFETY: the caller vouches for the list, and nothing is read past what follows its null.
    let arguments = unsafe { all_arguments(registers) };
    arguments.skip(1).skip_while(|word| *word != 0).nth(1).unwrap_or(0) as Strings
}

/// # Safety
/// `environment` must be null, or C strings up to a null.
unsafe fn prepare(environment: Strings) {
    if environment.is_null() || !is_out_of_reach() {
        return;
    }
    // SAFETY: the caller vouches for the strings. One that names the shim's folder was made while
    // a program ran, so it is no constant and can be written.
    unsafe {
        for variable in (0..).map(|index| *environment.add(index)).take_while(|it| !it.is_null()) {
            let text = CStr::from_ptr(variable).to_bytes_with_nul();
            if text.starts_with(PRELOAD) {
                let length = text.len();
                let text = slice::from_raw_parts_mut(variable.cast(), length);
                remove_shim(&mut text[PRELOAD.len()..]);
            }
        }
    }
}

fn is_out_of_reach() -> bool {
    let path = file_name(prepare as *const () as usize).filter(|path| !path.is_null());
    // SAFETY: the path is the loader's C string. It is empty if the shim has been hidden.
    path.is_some_and(|path| unsafe {
        let outcome = call(libc::SYS_access, [path as usize, libc::R_OK as usize]);
        *path != 0 && matches!(outcome, Err(libc::ENOENT | libc::ENOTDIR | libc::EACCES))
    })
}

/// Takes our own entry out of a list that ends in a NUL, and leaves the others as they are.
fn remove_shim(list: &mut [u8]) -> Option<()> {
    let mut start = 0;
    let mut entries = list.split_inclusive(|byte| b": \0".contains(byte)).map(|entry| {
        start += entry.len();
        (start - entry.len()..start, &entry[..entry.len() - 1])
    });
    let (place, _) = entries.find(|(_, path)| path.ends_with(SHIM_FILE.as_bytes()))?;
    if place.end == list.len() {
        list[place.start.saturating_sub(1)] = 0;
    } else {
        list.copy_within(place.end.., place.start);
    }
    Some(())
}
