//! What the hooks need of a kernel, each part on its own, to explain why they do not load.

use std::{fs, io};

use crate::error::BTF_PATH;
use crate::{BestTier, Error};

const OLDEST_KERNEL: [u32; 2] = [6, 1];

/// What this user may do about the hooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privileges {
    Enough,
    NotRoot,
    /// The kernel lets not even root read its memory.
    LockedDown,
    /// Root may not load them, as in a container.
    Confined,
    /// Root, but loading has failed for another reason.
    Untried,
}

impl Privileges {
    /// `attempt` is what [`crate::best_tier`] has returned.
    pub fn judge(attempt: &Result<BestTier, Error>) -> Self {
        match attempt {
            Ok(_) => Self::Enough,
            _ if !nix::unistd::geteuid().is_root() => Self::NotRoot,
            _ if is_locked_down() => Self::LockedDown,
            Err(Error::NoPrivileges) => Self::Confined,
            Err(_) => Self::Untried,
        }
    }
}

pub fn kernel_release() -> io::Result<String> {
    Ok(nix::sys::utsname::uname()?.release().to_string_lossy().into_owned())
}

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

fn is_locked_down() -> bool {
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
