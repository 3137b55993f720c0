//! What the hooks need of a kernel, each part on its own, to explain why they do not load.

use std::{fs, io};

pub(crate) const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
const OLDEST_KERNEL: [u32; 2] = [6, 1];

/// `release` is as `uname -r` prints it.
pub fn is_new_enough(release: &str) -> bool {
    let numbers = release.split(|c: char| !c.is_ascii_digit()).map_while(|n| n.parse::<u32>().ok());
    numbers.take(2).ge(OLDEST_KERNEL)
}

/// The error names the file.
pub fn check_btf() -> io::Result<()> {
    let named = |cause: io::Error| io::Error::new(cause.kind(), format!("{}: {cause}", BTF_PATH));
    fs::File::open(BTF_PATH).map(drop).map_err(named)
}

/// Such a kernel lets not even root read its memory.
pub fn is_locked_down() -> bool {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    modes.contains("[confidentiality]")
}

#[cfg(test)]
mod tests {
    #[test]
    fn releases_are_compared_by_number() {
        let releases = ["5.15.0-9", "6.0.19", "6.1.0-59-amd64", "6.12.9+deb12", "10.0-rc1", "odd"];
        assert_eq!(releases.map(super::is_new_enough), [false, false, true, true, true, false]);
    }
}
