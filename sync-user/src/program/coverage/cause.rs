//! Why the shim misses a process's objects, and what to do about it.

use hmtt_protocol::event::Unfollowed;

const UPROBES: &str = "use --heap uprobes";

#[derive(Clone, PartialEq, Eq)]
pub enum Cause {
    Go,
    ThirtyTwoBits,
    Static,
    SetId,
    NotPreloaded,
    Musl,
    OldGlibc,
    Sanitizer,
    Seccomp,
    Unreachable,
    OwnMalloc,
    OwnScope,
    /// In the file of this name.
    LinkedAllocator(String),
    LateAllocator(String),
}

impl Cause {
    pub fn explain(&self, name: &str) -> Unfollowed {
        let cause = match self {
            Self::Go => "it is a Go program, whose single objects cannot be followed",
            Self::ThirtyTwoBits => "it is a 32-bit program",
            Self::Static => "it is statically linked",
            Self::SetId => "it is setuid or setgid, and so takes no preload",
            Self::NotPreloaded => {
                "it was started without the shim, as after `env -i`, a new LD_PRELOAD or a chroot"
            }
            Self::Musl => "it uses musl, not glibc",
            Self::OldGlibc => "its glibc is older than 2.35",
            Self::Sanitizer => "it is built with a sanitizer",
            Self::Seccomp => "a seccomp filter may forbid system calls that the shim needs",
            Self::Unreachable => "it could not reach the daemon, or got no ring",
            Self::OwnMalloc => "its own malloc, linked in or preloaded, comes before the shim's",
            Self::OwnScope => {
                "it loaded a library with RTLD_DEEPBIND or dlmopen, whose calls pass the shim by"
            }
            Self::LinkedAllocator(file) => {
                &format!("{file} has an allocator linked in, whose calls pass the shim by")
            }
            Self::LateAllocator(file) => {
                &format!("the shim could not hook the own functions of {file}, as after dlopen")
            }
        };
        Unfollowed { name: name.into(), cause: cause.into(), remedy: self.remedy() }
    }

    fn remedy(&self) -> String {
        match self {
            Self::Go => "`hmtt report --by mapping` shows its heap as a whole, in [anon]".into(),
            Self::ThirtyTwoBits => "build it for x86-64".into(),
            Self::Sanitizer => "build it without".into(),
            Self::NotPreloaded | Self::Unreachable => {
                format!("pass LD_PRELOAD and HMTT_SOCKET on to it, or {UPROBES}")
            }
            Self::LateAllocator(_) => format!("add that library to LD_PRELOAD, or {UPROBES}"),
            _ => UPROBES.into(),
        }
    }
}
