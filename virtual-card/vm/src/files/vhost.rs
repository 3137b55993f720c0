//! The messages of vhost-user, by which QEMU hands a device's queues to another process.
//!
//! The usual crates serve messages and queues on two threads. `--deterministic` needs them in order.

use std::fs::File;
use std::io::{self, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use zerocopy::{FromBytes, IntoBytes};

pub const GET_FEATURES: u32 = 1;
pub const SET_FEATURES: u32 = 2;
pub const SET_OWNER: u32 = 3;
pub const SET_MEMORY: u32 = 5;
pub const SET_QUEUE_SIZE: u32 = 8;
pub const SET_QUEUE_ADDRESSES: u32 = 9;
pub const SET_QUEUE_POSITION: u32 = 10;
pub const STOP_QUEUE: u32 = 11;
pub const SET_KICK: u32 = 12;
pub const SET_CALL: u32 = 13;
pub const SET_ERROR_CALL: u32 = 14;
pub const GET_PROTOCOL_FEATURES: u32 = 15;
pub const SET_PROTOCOL_FEATURES: u32 = 16;
pub const ENABLE_QUEUE: u32 = 18;

/// Version 1, and that this is a reply.
const REPLY_FLAGS: u32 = 0b101;
const MAX_FILES: usize = 8;

pub struct Message {
    pub request: u32,
    pub body: Vec<u8>,
    pub files: Vec<File>,
}

#[derive(FromBytes)]
#[repr(C)]
pub struct Region {
    pub guest_address: u64,
    pub size: u64,
    pub qemu_address: u64,
    pub file_offset: u64,
}

/// In QEMU's address space.
#[derive(FromBytes)]
#[repr(C)]
pub struct QueueAddresses {
    pub queue: u32,
    _flags: u32,
    pub descriptors: u64,
    pub used: u64,
    pub available: u64,
}

impl Message {
    /// `None` once QEMU has gone.
    pub fn receive(mut qemu: &UnixStream) -> io::Result<Option<Self>> {
        let mut header = [0u32; 3];
        let mut space = nix::cmsg_space!([RawFd; MAX_FILES]);
        let flags = MsgFlags::MSG_WAITALL | MsgFlags::MSG_CMSG_CLOEXEC;
        let mut buffers = [IoSliceMut::new(header.as_mut_bytes())];
        let received = recvmsg::<()>(qemu.as_raw_fd(), &mut buffers, Some(&mut space), flags)?;
        let mut files = Vec::new();
        for attachment in received.cmsgs()? {
            if let ControlMessageOwned::ScmRights(numbers) = attachment {
                // SAFETY: the kernel has just made these descriptors for us.
                files.extend(numbers.into_iter().map(|fd| unsafe { File::from_raw_fd(fd) }));
            }
        }
        if received.bytes < size_of_val(&header) {
            return Ok(None);
        }
        let [request, _flags, size] = header;
        let mut message = Self { request, body: vec![0; size as usize], files };
        qemu.read_exact(&mut message.body)?;
        Ok(Some(message))
    }

    pub fn field<T: FromBytes>(&self, offset: usize) -> io::Result<T> {
        let found = T::read_from_prefix(self.body.get(offset..).unwrap_or_default());
        found.map(|(value, _)| value).map_err(|_| io::ErrorKind::UnexpectedEof.into())
    }

    pub fn reply(&self, mut qemu: &UnixStream, body: [u32; 2]) -> io::Result<()> {
        let [low, high] = body;
        qemu.write_all([self.request, REPLY_FLAGS, size_of_val(&body) as u32, low, high].as_bytes())
    }
}
