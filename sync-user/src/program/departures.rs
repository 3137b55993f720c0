//! Notices that a ring's writer is gone, whether by exit, `exec` or `SIGKILL`.
//!
//! A mapping keeps its open file alive, so inotify reports the file as closed when the program's
//! address space ends. That costs no descriptor for each ring, on either side.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};

use nix::errno::Errno;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// `inotify_event`. One about a watched file has no name after it.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Notification {
    watch: i32,
    rest: [u32; 3],
}

pub struct Departures(File);

impl Departures {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer, and nothing else owns the new descriptor.
        unsafe {
            let inotify = Errno::result(libc::inotify_init1(libc::IN_NONBLOCK | libc::IN_CLOEXEC))?;
            Ok(Self(File::from_raw_fd(inotify)))
        }
    }

    /// Returns the number by which [`Self::take`] will name `file`.
    pub fn watch(&self, file: &File) -> io::Result<i32> {
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let mask = libc::IN_CLOSE_WRITE | libc::IN_ONESHOT;
        // SAFETY: `path` is a C string that outlives the call.
        let number = unsafe { libc::inotify_add_watch(self.0.as_raw_fd(), path.as_ptr(), mask) };
        Ok(Errno::result(number)?)
    }

    pub fn take(&mut self) -> Vec<i32> {
        let mut numbers = Vec::new();
        let mut buffer = <[Notification; 16]>::new_zeroed();
        while let Ok(length @ 1..) = self.0.read(buffer.as_mut_bytes()) {
            let read = &buffer[..length / size_of::<Notification>()];
            numbers.extend(read.iter().map(|notification| notification.watch));
        }
        numbers
    }
}
