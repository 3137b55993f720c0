//! The preload shim's file, and the programs that it cannot enter.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::hash::BuildHasher;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use hmtt_protocol::program::SHIM_FILE;
use object::elf::{DT_NEEDED, EM_X86_64, PT_INTERP};
use object::read::elf::{Dyn, ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache};
use rustc_hash::FxBuildHasher;

const SHIM: &[u8] = include_bytes!(env!("HMTT_SHIM"));
const PRELOAD: &str = "LD_PRELOAD";
/// As many scripts as the kernel follows on its way to a program.
const MAX_INTERPRETERS: usize = 5;

/// Writes the shim below `folder`, unless it is there, and returns its path. It should stay: the
/// loader complains in every program that starts with a preload missing.
pub fn install_shim(folder: &Path) -> io::Result<PathBuf> {
    let folder =
        std::path::absolute(folder)?.join(format!("shim-{:016x}", FxBuildHasher.hash_one(SHIM)));
    let path = folder.join(SHIM_FILE);
    if path.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)) {
        let cause =
            format!("{PRELOAD} cannot name {}, which has a space or a colon", path.display());
        return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
    }
    if !fs::read(&path).is_ok_and(|installed| installed == SHIM) {
        fs::create_dir_all(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(SHIM)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(&path)?;
    }
    Ok(path)
}

/// A sentence on why `program`, a path or a name to look up in `PATH`, will report no objects.
pub fn why_no_shim(program: &OsStr) -> Option<String> {
    Some(obstacle(&find(program, env::var_os("PATH"), Path::new(""))?)?.explain(program))
}

/// Puts the shim before the command's other preloads. Returns why it will not work, if so.
pub(super) fn preload(shim: &Path, command: &mut Command) -> Option<String> {
    let variable = |name: &str| match command.get_envs().find(|(key, _)| *key == name) {
        Some((_, value)) => value.map(OsString::from),
        None => env::var_os(name),
    };
    let folder = command.get_current_dir().unwrap_or(Path::new(""));
    let obstacle =
        find(command.get_program(), variable("PATH"), folder).and_then(|it| obstacle(&it));
    // A static or setuid program ignores the variable, and its children may still use it.
    if matches!(obstacle, None | Some(Obstacle::Static | Obstacle::SetId)) {
        let mut libraries = OsString::from(shim);
        if let Some(others) = variable(PRELOAD).filter(|others| !others.is_empty()) {
            libraries.extend([OsStr::new(":"), &others]);
        }
        command.env(PRELOAD, libraries);
    }
    Some(obstacle?.explain(command.get_program()))
}

enum Obstacle {
    Static,
    SetId,
    Foreign,
    Sanitizer,
}

impl Obstacle {
    fn explain(&self, program: &OsStr) -> String {
        let uprobes = "`hmtt record --heap uprobes` can follow its heap";
        let (cause, remedy) = match self {
            Self::Static => ("is statically linked", uprobes),
            Self::SetId => ("is setuid or setgid", uprobes),
            Self::Foreign => ("is not an x86-64 program that uses glibc", uprobes),
            Self::Sanitizer => ("is built with a sanitizer", "build it without"),
        };
        let program = program.display();
        format!("{program} {cause}, so the shim cannot report its objects and locks: {remedy}")
    }
}

fn find(program: &OsStr, path: Option<OsString>, folder: &Path) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return Some(folder.join(program));
    }
    env::split_paths(&path?).map(|entry| folder.join(entry).join(program)).find(|candidate| {
        candidate.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
    })
}

fn obstacle(program: &Path) -> Option<Obstacle> {
    let mut program = program.to_owned();
    for _ in 0..MAX_INTERPRETERS {
        let metadata = program.metadata().ok().filter(fs::Metadata::is_file)?;
        let file = File::open(&program).ok()?;
        let mut start = Vec::new();
        (&file).take(256).read_to_end(&mut start).ok()?;
        if let Some(line) = start.strip_prefix(b"#!") {
            let interpreter = line.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
            program = OsStr::from_bytes(interpreter).into();
            continue;
        }
        let changes_user = metadata.mode() & libc::S_ISUID != 0
            && metadata.uid() != nix::unistd::getuid().as_raw();
        let changes_group = metadata.mode() & libc::S_ISGID != 0
            && metadata.gid() != nix::unistd::getgid().as_raw();
        if changes_user || changes_group {
            return Some(Obstacle::SetId);
        }
        return if start.starts_with(&object::elf::ELFMAG) { elf_obstacle(file) } else { None };
    }
    None
}

fn elf_obstacle(file: File) -> Option<Obstacle> {
    let data = &ReadCache::new(file);
    let Some(elf) = ElfFile64::<LittleEndian, _>::parse(data)
        .ok()
        .filter(|elf| elf.elf_header().e_machine(LittleEndian) == EM_X86_64)
    else {
        return Some(Obstacle::Foreign);
    };
    let Some(loader) =
        elf.elf_program_headers().iter().find(|it| it.p_type(LittleEndian) == PT_INTERP)
    else {
        return Some(Obstacle::Static);
    };
    if !loader.interpreter(LittleEndian, data).ok()??.ends_with(b"ld-linux-x86-64.so.2") {
        return Some(Obstacle::Foreign);
    }
    let sections = elf.elf_section_table();
    let (entries, strings) = sections.dynamic(LittleEndian, data).ok()??;
    let strings = sections.strings(LittleEndian, data, strings).ok()?;
    let needed = entries.iter().filter(|entry| entry.tag(LittleEndian) == DT_NEEDED);
    let mut libraries = needed.filter_map(|entry| entry.string(LittleEndian, strings).ok());
    let sanitizers = [b"libasan.", b"libtsan.", b"liblsan."];
    libraries
        .any(|name| sanitizers.iter().any(|it| name.starts_with(*it)))
        .then_some(Obstacle::Sanitizer)
}
