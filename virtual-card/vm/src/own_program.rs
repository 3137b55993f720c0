//! The running `hmtt` and its libraries, of which the guest gets copies.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSegment};

use crate::error::{Result, at};

/// Their names in the guest, and their files here. The one that is called `hmtt` is to be run. If that is
/// the loader, it has to run `program`.
pub(crate) fn files() -> Vec<(String, PathBuf)> {
    let mut libraries: Vec<(u64, PathBuf)> = Vec::new();
    // SAFETY: `add` takes its datum for such a vector, and `getauxval` takes only a number.
    let loader = unsafe {
        libc::dl_iterate_phdr(Some(add), (&raw mut libraries).cast());
        libc::getauxval(libc::AT_BASE)
    };
    let named = libraries.into_iter().filter_map(|(base, path)| {
        let name = if base == loader { "hmtt" } else { path.file_name()?.to_str()? };
        path.is_file().then(|| (name.to_owned(), path.clone()))
    });
    let own = if loader == 0 { "hmtt" } else { "program" };
    named.chain([(own.into(), "/proc/self/exe".into())]).collect()
}

unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
    // SAFETY: the loader passes a description with a C string, and `files` the vector.
    unsafe {
        let path = OsStr::from_bytes(CStr::from_ptr((*info).dlpi_name).to_bytes());
        (*all.cast::<Vec<(u64, PathBuf)>>()).push(((*info).dlpi_addr, path.into()));
    }
    0
}

/// Without the symbols and the debug information at its end, which would only take the guest's memory.
pub(crate) fn loaded_part(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = fs::read(path).map_err(at(path))?;
    let ends = |file: object::File| {
        file.segments().map(|it| it.file_range()).map(|(start, size)| start + size).max()
    };
    let end = object::File::parse(&*bytes).ok().and_then(ends);
    bytes.truncate(end.unwrap_or(u64::MAX) as usize);
    Ok(bytes)
}
