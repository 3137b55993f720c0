//! The system calls that the runtime may make, with the arguments that filters care about.

use core::ffi::c_long;

use libc::sock_filter;

use super::filter::{Verdict, judge};

/// Stands for a descriptor, an address or a size.
const ANY: i32 = 64;
const SOCKET_FLAGS: i32 = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;

pub type Calls = &'static [(c_long, &'static [i32])];

pub const FOR_RINGS: Calls = &[
    (libc::SYS_getpid, &[]),
    (libc::SYS_gettid, &[]),
    (libc::SYS_geteuid, &[]),
    (libc::SYS_socket, &[libc::AF_UNIX, libc::SOCK_DGRAM | SOCKET_FLAGS]),
    (libc::SYS_socket, &[libc::AF_UNIX, libc::SOCK_STREAM | SOCKET_FLAGS]),
    (libc::SYS_setsockopt, &[ANY, libc::SOL_SOCKET, libc::SO_PASSCRED, ANY, 4]),
    (libc::SYS_connect, &[ANY, ANY, ANY]),
    (libc::SYS_sendto, &[ANY, ANY, ANY, libc::MSG_NOSIGNAL, ANY, ANY]),
    (libc::SYS_ppoll, &[ANY, 1, ANY]),
    (libc::SYS_recvmsg, &[ANY, ANY, libc::MSG_CMSG_CLOEXEC]),
    (libc::SYS_mmap, &[ANY, ANY, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, ANY]),
    (libc::SYS_mmap, &[ANY, ANY, libc::PROT_READ, libc::MAP_SHARED, ANY]),
    (libc::SYS_madvise, &[ANY, ANY, libc::MADV_WIPEONFORK]),
    (libc::SYS_madvise, &[ANY, ANY, libc::MADV_DONTFORK]),
    (libc::SYS_madvise, &[ANY, ANY, libc::MADV_DONTDUMP]),
    (libc::SYS_close, &[ANY]),
];

pub const FOR_THE_REST: Calls = &[
    (libc::SYS_tgkill, &[ANY, ANY, 0]),
    (libc::SYS_rt_sigprocmask, &[libc::SIG_SETMASK, ANY, ANY, 8]),
    (libc::SYS_rt_sigprocmask, &[-1, ANY, 0, 8]),
    (libc::SYS_readlink, &[ANY, ANY, ANY]),
    (libc::SYS_getcwd, &[ANY, ANY]),
    (libc::SYS_access, &[ANY, libc::R_OK]),
    (libc::SYS_mprotect, &[ANY, ANY, libc::PROT_READ | libc::PROT_WRITE]),
];

pub const FOR_COUNTERS: Calls = &[
    (libc::SYS_madvise, &[ANY, ANY, libc::MADV_POPULATE_WRITE]),
    (libc::SYS_perf_event_open, &[ANY, 0, -1, -1, 8]),
    (libc::SYS_fcntl, &[ANY, libc::F_DUPFD_CLOEXEC, ANY]),
    (libc::SYS_ioctl, &[ANY, ANY, ANY]),
    (libc::SYS_read, &[ANY, ANY, ANY]),
];

pub const FOR_THE_TIME: Calls = &[(libc::SYS_clock_gettime, &[libc::CLOCK_MONOTONIC, ANY])];

/// The worst that `filter` does to any of them.
#[inline(never)]
pub fn worst(filter: &[sock_filter], calls: Calls) -> Verdict {
    let verdicts = calls.iter().map(|(number, given)| {
        let argument = |index| given.get(index).map_or(0, |value: &i32| *value as usize);
        judge(filter, *number, &core::array::from_fn(argument))
    });
    verdicts.fold(Verdict::Allowed, Verdict::max)
}
