//! Guesses which files a command will run, so that they have their probes from the start.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::names::{Contents, Elf, open_regular};

const MOST_PROGRAMS: usize = 16;
const MOST_WORDS: usize = 4096;
const SCRIPT_BYTES: u64 = 64 << 10;

/// The programs that the command line or a script in it names, and their libraries. The shell's are
/// there for whatever else it starts.
pub fn code(program: Option<&OsStr>, arguments: &[OsString]) -> Vec<PathBuf> {
    let words: Vec<&OsStr> = program.into_iter().chain(arguments.iter().map(|it| &**it)).collect();
    let named: Vec<PathBuf> =
        words.iter().take(MOST_WORDS).filter_map(|word| locate(word)).collect();
    let scripts = named.iter().filter_map(|path| script(path));
    let texts: Vec<Vec<u8>> =
        words.iter().map(|word| word.as_bytes().into()).chain(scripts).collect();
    let mentioned =
        texts.iter().flat_map(|text| text.split(|byte| b" \t\r\n;&|()<>'\"`=!".contains(byte)));
    let mentioned = mentioned.filter(|word| word.contains(&b'/')).take(MOST_WORDS);

    let (mut files, mut loaders) = (Vec::new(), Vec::new());
    for path in named.iter().cloned().chain(mentioned.map(|word| OsStr::from_bytes(word).into())) {
        if files.len() < MOST_PROGRAMS
            && !files.contains(&path)
            && let Some(elf) = executable(&path)
        {
            // That of musl is its C library too, and `ldd` does not list it.
            let loader = elf.section(".interp").unwrap_or_default();
            loaders
                .extend(loader.strip_suffix(b"\0").map(|it| PathBuf::from(OsStr::from_bytes(it))));
            files.push(path);
        }
    }
    let libraries = libraries(&files);
    [files, loaders, libraries].concat()
}

fn locate(word: &OsStr) -> Option<PathBuf> {
    let search = if word.as_bytes().contains(&b'/') { None } else { env::var_os("PATH") };
    let folders = env::split_paths(&search.unwrap_or_default()).collect::<Vec<_>>();
    folders.iter().map(|folder| folder.join(word)).chain([word.into()]).find(|path| path.is_file())
}

fn executable(path: &Path) -> Option<Elf> {
    Elf::parse(open_regular(path, |file| file.mode() & 0o111 != 0)?.into())
}

fn script(path: &Path) -> Option<Vec<u8>> {
    let file = Contents::from(open_regular(path, |_| true)?);
    let is_script = path.extension() == Some("sh".as_ref()) || file.read(0, 2) == b"#!";
    is_script.then(|| file.read(0, SCRIPT_BYTES))
}

fn libraries(programs: &[PathBuf]) -> Vec<PathBuf> {
    let listing = Command::new("ldd").arg("--").args(programs).arg("/bin/sh").output();
    let listing = listing.map(|output| output.stdout).unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let libraries = listing.lines().filter_map(|line| {
        let (found, _address) = line.strip_prefix('\t')?.rsplit_once(" (0x")?;
        Some(PathBuf::from(found.split_once(" => ").map_or(found, |(_, path)| path)))
    });
    libraries.collect()
}
