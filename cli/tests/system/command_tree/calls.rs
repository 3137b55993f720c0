//! The calls of `hmtt` that one run of the tests makes, from any process, script or guest.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{HMTT, HMTT_BINARY, source, succeeds};

/// Tells `witness.c` where to note a call.
pub const FOLDER_VARIABLE: &str = "HMTT_TEST_CALLS";

pub struct Calls(TempDir);

impl Calls {
    pub fn start() -> Self {
        // Guests can write to the temporary folder, and some tests change their user.
        let folder = TempDir::with_prefix("hmtt-calls-").unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o1777)).unwrap();
        Self(folder)
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    /// The words of each call, from the program's name on.
    pub fn read(&self) -> Vec<Vec<OsString>> {
        let words = |call: fs::DirEntry| {
            let bytes = fs::read(call.path()).unwrap();
            let whole = bytes.split_inclusive(|&it| it == 0).filter_map(|it| it.strip_suffix(&[0]));
            whole.map(|word| OsStr::from_bytes(word).into()).collect()
        };
        fs::read_dir(&self.0).unwrap().map(Result::unwrap).map(words).collect()
    }
}

/// Puts `witness.c` at [`HMTT`], unless it is there already.
pub fn build_witness() {
    let (witness, code) = (Path::new(HMTT), source("cli/tests/system/command_tree/witness.c"));
    let changed = |file: &Path| file.metadata().and_then(|file| file.modified()).ok();
    if changed(witness) > changed(&code).max(changed(&env::current_exe().unwrap())) {
        return;
    }
    let folder = witness.parent().unwrap();
    fs::create_dir_all(folder).unwrap();
    // Other processes of the tests may be building or running it.
    let work = tempfile::tempdir_in(folder).unwrap();
    let built = work.path().join("hmtt");
    let mut compiler = Command::new("cc");
    compiler.arg(format!("-DBINARY={HMTT_BINARY:?}"));
    compiler.arg(format!("-DFOLDER_VARIABLE={FOLDER_VARIABLE:?}"));
    // Static, so that what a test preloads reaches the real binary alone.
    succeeds(compiler.args(["-static", "-O2", "-o"]).arg(&built).arg(code));
    fs::rename(built, witness).unwrap();
}
