//! Makes unpacked programs start with the loader and the libraries that were unpacked with them.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;

/// Puts a script in the place of each program below `folder`, which will be moved to `place`.
pub fn wrap_all(folder: &Path, place: &Path, libraries: &Path) -> Result<()> {
    for entry in fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()? {
        let (path, name) = (entry.path(), entry.file_name());
        if entry.file_type()?.is_dir() {
            wrap_all(&path, &place.join(name), libraries)?;
        } else if is_program(&path)? {
            let real = format!("{}.elf", name.display());
            fs::rename(&path, folder.join(&real))?;
            write_script(&path, &starter(&place.join(real), libraries))?;
        }
    }
    Ok(())
}

fn is_program(path: &Path) -> Result<bool> {
    let (metadata, mut magic) = (path.symlink_metadata()?, [0; 4]);
    let is_library = path.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"));
    let is_executable = metadata.is_file() && metadata.permissions().mode() & 0o111 != 0;
    if is_library || !is_executable {
        return Ok(false);
    }
    Ok(File::open(path)?.read_exact(&mut magic).is_ok() && &magic == b"\x7fELF")
}

/// gcc and kbuild's tools find their parts by their own name, so that stays the script's.
fn starter(program: &Path, root: &Path) -> String {
    let [program, root] = [program, root].map(quoted);
    // Only from Debian 13 on is the loader below /usr.
    format!(
        "old={root}/lib/x86_64-linux-gnu new={root}/usr/lib/x86_64-linux-gnu\n\
         loader=$new/ld-linux-x86-64.so.2\n\
         [ -e \"$loader\" ] || loader=$old/ld-linux-x86-64.so.2\n\
         exec \"$loader\" --library-path \"$old:$new\" --argv0 \"$0\" {program} \"$@\""
    )
}

pub fn write_script(path: &Path, text: &str) -> Result<()> {
    fs::write(path, format!("#!/bin/sh\n{text}\n"))?;
    Ok(fs::set_permissions(path, Permissions::from_mode(0o755))?)
}

pub fn quoted(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
