//! Other distributions' layouts, rebuilt from Debian's files and seen in a mount namespace.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use hmtt_vm::Kernel;

use crate::support::{HMTT, succeeds};

/// Without those two rights, root cannot read a file of mode 0.
const ENTER: &str = r#"root=$1; shift
    [ -d /lib/modules ] || mount -t overlay -o "lowerdir=$root/usr/lib:/usr/lib" none /usr/lib
    for place in /lib/modules /boot /etc/os-release; do mount --bind "$root$place" $place; done
    [ -e "$root/bin/modprobe" ] || mount -t tmpfs none /usr/sbin
    exec setpriv --bounding-set=-dac_override,-dac_read_search env PATH="$root/bin" "$@""#;
/// Those that a guest loads, by the start of their names.
const MODULES: [&str; 5] = ["virtio", "fuse", "9p", "netfs", "fscache"];

/// At first it has QEMU, busybox and kmod, but no kernel and no apt.
pub struct System {
    pub root: PathBuf,
}

impl System {
    pub fn new(folder: &Path, os_release: &str) -> Self {
        let system = Self { root: folder.join("root") };
        for folder in ["bin", "boot", "usr/lib/modules"] {
            fs::create_dir_all(system.root.join(folder)).unwrap();
        }
        symlink("usr/lib", system.root.join("lib")).unwrap();
        write(&system.root.join("etc/os-release"), os_release);
        system.add_programs(&["qemu-system-x86_64", "busybox", "modprobe"]);
        system
    }

    pub fn add_programs(&self, names: &[&str]) {
        for name in names {
            symlink(program(name), self.root.join("bin").join(name)).unwrap();
        }
    }

    /// With a repository that has a package for each folder in `packages`.
    pub fn add_apt(&self, packages: &Path) {
        self.add_programs(&["apt-cache", "apt-get", "dpkg-deb", "tar"]);
        let apt = self.root.join("apt");
        let settings = format!("Dir \"{}\"; APT::Sandbox::User \"root\";\n", apt.display());
        write(&self.root.join("apt.conf"), settings);
        let source = format!("deb [trusted=yes] copy:{} ./\n", packages.display());
        write(&apt.join("etc/apt/sources.list"), source);
        let build = r#"mkdir -p "$0/var/lib/apt/lists/partial" "$0/var/cache/apt"
            for name in *; do
                mkdir -m 755 $name/DEBIAN
                printf 'Package: %s\nVersion: 1\nArchitecture: amd64\n' $name >$name/DEBIAN/control
                dpkg-deb -Znone --build $name >&2
                cat $name/DEBIAN/control
                printf 'Filename: %s\nSize: %s\n' $name.deb $(stat -c %s $name.deb)
                printf 'SHA256: %.64s\n\n' "$(sha256sum $name.deb)"
            done >"$0/Packages"
            mv "$0/Packages" ."#;
        succeeds(Command::new("sh").args(["-ec", build]).arg(apt).current_dir(packages));
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", ENTER, "sh"]).arg(&self.root).arg(program);
        command.env("APT_CONFIG", self.root.join("apt.conf")).env_remove("HMTT_LOG");
        command.env("XDG_CACHE_HOME", self.root.join("cache")).current_dir(&self.root);
        command
    }

    pub fn hmtt(&self, arguments: &str) -> Command {
        let mut command = self.command(HMTT);
        command.args(arguments.split(' '));
        command
    }
}

pub fn program(name: &str) -> PathBuf {
    let search = "PATH=$PATH:/usr/sbin:/sbin command -v \"$0\"";
    succeeds(Command::new("sh").args(["-c", search, name])).trim().into()
}

pub fn write(file: &Path, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, contents)).unwrap();
}

/// Debian's 6.1, whose virtio is all in modules, under another name.
pub struct Rebuilt {
    debian: Kernel,
    pub release: &'static str,
}

impl Rebuilt {
    pub fn new(release: &'static str) -> Self {
        Self { debian: Kernel::find(Some(Path::new("6.1"))).unwrap(), release }
    }

    /// Only the header changes, so `uname` in a guest still gives Debian's release.
    pub fn image(&self) -> Vec<u8> {
        let mut image = fs::read(&self.debian.image).unwrap();
        let version = 0x200 + usize::from(u16::from_le_bytes([image[0x20e], image[0x20f]]));
        let name = format!("{} ", self.release);
        image[version..][..name.len()].copy_from_slice(name.as_bytes());
        image
    }

    pub fn config(&self) -> String {
        let name = format!("config-{}", self.debian.release);
        fs::read_to_string(self.debian.image.with_file_name(name)).unwrap()
    }

    /// Into `lib/modules` of `root`, packed with zstd. `edit` gets each one's name and bytes, and
    /// says whether to keep it.
    pub fn write_modules(&self, root: &Path, edit: impl Fn(&str, &mut Vec<u8>) -> bool) {
        let from = self.debian.module_root.as_ref().unwrap().join("lib/modules");
        let (from, to) = (from.join(&self.debian.release), self.module_folder(root));
        let order = fs::read_to_string(from.join("modules.order")).unwrap();
        write(&to.join("modules.order"), &order);
        write(&to.join("modules.builtin"), fs::read(from.join("modules.builtin")).unwrap());
        for path in order.lines() {
            let name = Path::new(path).file_stem().unwrap().to_str().unwrap();
            if MODULES.iter().any(|start| name.starts_with(start)) {
                let mut bytes = fs::read(from.join(path)).unwrap();
                if edit(name, &mut bytes) {
                    let packed = zstd::encode_all(&bytes[..], 1).unwrap();
                    write(&to.join(format!("{path}.zst")), packed);
                }
            }
        }
    }

    /// As Fedora and Arch do, with the image beside the modules.
    pub fn install(&self, system: &System, edit: impl Fn(&str, &mut Vec<u8>) -> bool) {
        self.write_modules(&system.root, edit);
        write(&self.module_folder(&system.root).join("vmlinuz"), self.image());
        let mut depmod = Command::new(program("depmod"));
        succeeds(depmod.arg("--basedir").arg(&system.root).arg(self.release));
    }

    pub fn module_folder(&self, root: &Path) -> PathBuf {
        root.join("lib/modules").join(self.release)
    }
}
