//! Tells users of each Linux distribution how to install a package.
//!
//! In come Debian's names of packages, and out comes advice in the names and the package manager of
//! the distribution that `os-release` names. `xtask` uses this before anything is installed, so it
//! depends on nothing.

use std::fs;

/// With those that derive from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    Debian,
    Ubuntu,
    Fedora,
    /// RHEL, CentOS Stream, AlmaLinux, Rocky and Oracle Linux.
    RedHat,
    Arch,
    OpenSuse,
    Unknown,
}

pub const QEMU: &str = "qemu-system-x86";
pub const KERNEL: &str = "linux-image-amd64";
pub const KERNEL_HEADERS: &str = "linux-headers-amd64";

/// Debian's name, then Fedora's, Arch's and openSUSE's. Other packages have one name everywhere.
const NAMES: [[&str; 4]; 8] = [
    ["build-essential", "gcc gcc-c++ make", "gcc make", "gcc gcc-c++ make"],
    ["busybox-static", "busybox", "busybox", "busybox-static"],
    ["libelf-dev", "elfutils-libelf-devel", "libelf", "libelf-devel"],
    ["pkg-config", "pkgconf-pkg-config", "pkgconf", "pkgconf-pkg-config"],
    ["zlib1g-dev", "zlib-devel", "zlib", "zlib-devel"],
    [KERNEL, "kernel-core kernel-modules", "linux", "kernel-default"],
    [KERNEL_HEADERS, "kernel-devel", "linux-headers", "kernel-default-devel"],
    [QEMU, "qemu-system-x86-core", "qemu-system-x86", "qemu-x86"],
];

/// Red Hat's `qemu-kvm` has no 9p device.
const BUILD_QEMU: &str = "build QEMU with `--enable-plugins --enable-virtfs`, as `qemu-kvm` \
                          cannot hold the virtual card";

impl Distribution {
    pub fn of_host() -> Self {
        let text = fs::read("/etc/os-release").or_else(|_| fs::read("/usr/lib/os-release"));
        Self::parse(&String::from_utf8_lossy(&text.unwrap_or_default()))
    }

    fn parse(os_release: &str) -> Self {
        let value = |key| os_release.lines().find_map(|line| line.trim().strip_prefix(key));
        // Its own name comes first, and then its ancestors from the nearest.
        let values = [value("ID="), value("ID_LIKE=")].into_iter().flatten();
        let mut ids = values.flat_map(|value| value.split([' ', '"', '\'']));
        ids.find_map(Self::with_id).unwrap_or(Self::Unknown)
    }

    fn with_id(id: &str) -> Option<Self> {
        match id {
            "debian" => Some(Self::Debian),
            "ubuntu" => Some(Self::Ubuntu),
            "fedora" => Some(Self::Fedora),
            "rhel" | "centos" | "ol" => Some(Self::RedHat),
            "arch" => Some(Self::Arch),
            "opensuse" | "suse" => Some(Self::OpenSuse),
            _ => None,
        }
    }

    /// The end of a sentence such as "make is missing: …".
    pub fn advice(self, packages: &[&str]) -> String {
        if self == Self::RedHat && packages.contains(&QEMU) {
            let others: Vec<&str> = packages.iter().copied().filter(|&it| it != QEMU).collect();
            return match others[..] {
                [] => BUILD_QEMU.into(),
                _ => format!("{}, and {BUILD_QEMU}", self.advice(&others)),
            };
        }
        let names: Vec<&str> = packages.iter().map(|package| self.name_of(package)).collect();
        let names = names.join(" ");
        let manager = match self {
            Self::Debian | Self::Ubuntu => "apt-get install",
            Self::Fedora | Self::RedHat => "dnf install",
            Self::Arch => "pacman -S --needed",
            Self::OpenSuse => "zypper install",
            Self::Unknown => return format!("install what Debian calls {names}"),
        };
        let has_any = |some: &[&str]| some.iter().any(|package| packages.contains(package));
        let condition = match self {
            Self::RedHat if has_any(&["busybox-static", "dkms"]) => " with EPEL enabled",
            Self::RedHat if has_any(&[KERNEL]) => " on release 10 or later",
            _ => "",
        };
        format!("run `sudo {manager} {names}`{condition}")
    }

    fn name_of(self, package: &str) -> &str {
        let column = match (self, package) {
            (Self::Ubuntu, KERNEL) => return "linux-image-generic",
            (Self::Ubuntu, KERNEL_HEADERS) => return "linux-headers-generic",
            (Self::Debian | Self::Ubuntu | Self::Unknown, _) => return package,
            (Self::Fedora | Self::RedHat, _) => 1,
            (Self::Arch, _) => 2,
            (Self::OpenSuse, _) => 3,
        };
        NAMES.iter().find(|names| names[0] == package).map_or(package, |names| names[column])
    }
}

#[cfg(test)]
mod tests {
    use super::Distribution::{self, *};
    use super::*;

    #[test]
    fn a_derived_distribution_counts_as_its_nearest_ancestor() {
        for (os_release, expected) in [
            ("VERSION_ID=\"13\"\nID=debian\n", Debian),
            ("ID_LIKE=debian\nID=ubuntu\n", Ubuntu),
            ("ID=linuxmint\nID_LIKE=\"ubuntu debian\"\n", Ubuntu),
            ("ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\n", RedHat),
            ("ID=\"ol\"\nID_LIKE=\"fedora\"\n", RedHat),
            ("# ID=debian\r\nID='manjaro'\r\nID_LIKE=arch\r\n", Arch),
            ("ID=\"opensuse-tumbleweed\"\nID_LIKE=\"opensuse suse\"\n", OpenSuse),
            ("ID=nixos\n", Unknown),
            ("", Unknown),
        ] {
            assert_eq!(Distribution::parse(os_release), expected, "{os_release}");
        }
    }

    #[test]
    fn red_hat_is_not_told_to_install_a_qemu_that_it_lacks() {
        let advice = RedHat.advice(&["busybox-static", "kmod", QEMU]);
        let start = "run `sudo dnf install busybox kmod` with EPEL enabled, and build QEMU";
        assert!(advice.starts_with(start), "{advice}");
    }
}
