//! Finds the files that hold a module's debug information, where gdb looks for them. Each must
//! prove by a build id or a checksum that it belongs to the module.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::unistd::{Gid, Uid, setfsgid, setfsuid};

use super::debuginfod::Servers;
use super::{Contents, Elf, Module, open_regular};

const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// `.gnu_debugdata` holds nothing but symbols.
const LARGEST_MINI_FILE: u64 = 256 << 20;

pub struct DebugFiles {
    path: PathBuf,
    /// The process's own, which may be a container's, and the daemon's.
    roots: Vec<PathBuf>,
    owner: Option<(u32, u32)>,
    servers: Option<Arc<Servers>>,
}

/// A file, and where it was found.
pub type Found = (Elf, PathBuf);

impl DebugFiles {
    pub fn of(module: &Module, servers: Option<Arc<Servers>>) -> Self {
        let roots = module.process.iter().map(|it| it.join("root")).chain(["/".into()]).collect();
        Self { path: module.path.clone(), roots, owner: module.owner, servers }
    }

    /// For a module that has been stripped.
    pub fn separate(&self, module: &Elf) -> Option<Found> {
        let id = &module.build_id;
        self.by_build_id(id).or_else(|| self.by_link(module)).or_else(|| self.download(id))
    }

    fn by_build_id(&self, id: &[u8]) -> Option<Found> {
        let (first, rest) = id.split_at_checked(1)?;
        let name = format!(".build-id/{}/{}.debug", hexadecimal(first), hexadecimal(rest));
        self.find(&Path::new(DEBUG_FOLDER).join(name), |file| file.build_id == id)
    }

    fn by_link(&self, module: &Elf) -> Option<Found> {
        let link = module.section(".gnu_debuglink")?;
        let (name, checksum) = (leading_path(&link)?.0, u32::from_le_bytes(*link.last_chunk()?));
        let folder = self.path.parent()?;
        let mirror = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").ok()?);
        // A package manager's link may be from before /lib moved into /usr.
        let unmerged = folder.strip_prefix("/usr").map(|it| Path::new(DEBUG_FOLDER).join(it));
        let mut folders =
            [folder.into(), folder.join(".debug"), mirror].into_iter().chain(unmerged);
        folders.find_map(|it| self.find(&it.join(name), |file| crc(file) == Some(checksum)))
    }

    fn download(&self, id: &[u8]) -> Option<Found> {
        let servers = self.servers.as_ref().filter(|_| !id.is_empty())?;
        let check = |file| Elf::parse(Contents::from(file)).filter(|it| it.build_id == id);
        Some((servers.fetch(&hexadecimal(id), &self.path, check)?, PathBuf::new()))
    }

    /// What `dwz` has moved out of several debug files, such as the one at `place`.
    pub fn shared(&self, debug: &Elf, place: &Path) -> Option<Elf> {
        let beside = |path: &Path| place.parent().unwrap_or(place).join(path);
        if let Some(link) = debug.section(".gnu_debugaltlink") {
            let (path, id) = leading_path(&link)?;
            let found = self.find(&beside(path), |file| file.build_id == id);
            return Some(found.or_else(|| self.by_build_id(id)).or_else(|| self.download(id))?.0);
        }
        // The form of DWARF 5: a version, a flag, the path and a checksum.
        let checksum =
            |file: &Elf| Some(leading_path(file.section(".debug_sup")?.get(3..)?)?.1.to_vec());
        let link = debug.section(".debug_sup")?;
        let (path, wanted) = leading_path(link.get(3..)?)?;
        Some(self.find(&beside(path), |file| checksum(file).as_deref() == Some(wanted))?.0)
    }

    /// The files that may hold the split units. A unit proves itself by its id.
    pub fn packages(&self) -> impl Iterator<Item = Elf> {
        self.candidates(self.path.with_added_extension("dwp"))
    }

    /// The files that may hold one split unit: where it was compiled, or beside the module.
    pub fn units(&self, path: PathBuf) -> impl Iterator<Item = Elf> {
        let beside = self.path.with_file_name(path.file_name().unwrap_or_default());
        self.candidates(path).chain(self.candidates(beside))
    }

    fn find(&self, path: &Path, belongs: impl FnMut(&Elf) -> bool) -> Option<Found> {
        Some((self.candidates(path.into()).find(belongs)?, path.into()))
    }

    fn candidates(&self, path: PathBuf) -> impl Iterator<Item = Elf> {
        self.roots.iter().filter_map(move |root| {
            let path = root.join(path.strip_prefix("/").ok()?);
            Elf::parse(self.as_owner(|| open_regular(&path, |_| true))?.into())
        })
    }

    /// A path in a module is its owner's word, so root follows it with that user's rights alone.
    fn as_owner<T>(&self, act: impl FnOnce() -> T) -> T {
        let Some((user, group)) = self.owner else { return act() };
        // These change only this thread, and nothing at all unless it is root.
        let ours = (setfsgid(Gid::from_raw(group)), setfsuid(Uid::from_raw(user)));
        let result = act();
        setfsuid(ours.1);
        setfsgid(ours.0);
        result
    }
}

/// The symbols that a stripped file keeps in `.gnu_debugdata`.
pub fn mini(module: &Elf) -> Option<Elf> {
    let (packed, mut bytes) = (module.section(".gnu_debugdata")?, Vec::new());
    let unpacked = liblzma::bufread::XzDecoder::new(&packed[..]);
    unpacked.take(LARGEST_MINI_FILE).read_to_end(&mut bytes).ok()?;
    Elf::parse(Contents::Copy(bytes.into()))
}

/// Also returns what follows its NUL.
fn leading_path(bytes: &[u8]) -> Option<(&Path, &[u8])> {
    let end = bytes.iter().position(|byte| *byte == 0)?;
    Some((Path::new(OsStr::from_bytes(&bytes[..end])), &bytes[end + 1..]))
}

fn crc(file: &Elf) -> Option<u32> {
    let mut reader =
        flate2::CrcReader::new(file.contents.reader(0).take(4 * super::elf::LARGEST_SECTION));
    io::copy(&mut reader, &mut io::sink()).ok()?;
    Some(reader.crc().sum())
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
