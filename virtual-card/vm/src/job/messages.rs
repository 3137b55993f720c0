//! What host and guest say to each other.
//!
//! The standard streams have a port of their own, so a slow reader holds up the program alone.

use std::io::{self, Read, Write};

use hmtt_sync_user::names::relay::Parcel;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::description::Job;
use super::packed::PackedEvents;

const MAX_FRAME: usize = 1 << 30;
pub const CHUNK_SIZE: usize = 32 << 10;

/// To the guest, on the control port.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Run(Box<Job>),
    Signal(i32),
    /// Whoever read this stream on the host has gone.
    Close(Output),
    /// Whether the host has the module that was offered last.
    HasModule(bool),
}

/// From the guest, on the control port.
#[derive(Serialize, Deserialize)]
pub enum News<E> {
    Alive,
    Started,
    Modules(Parcel),
    Events(PackedEvents<E>, ClockPair),
    CannotStart {
        errno: i32,
    },
    /// Comes last, once the files are written back. `status` is as `wait` gives it.
    Exited {
        status: i32,
        out_of_memory: bool,
    },
}

/// One instant on the time-stamp counter and on the kernel's clock.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ClockPair {
    pub counter: u64,
    pub time: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Output {
    Standard,
    Error,
}

/// To the guest, on the streams port. `None` is the end of standard input.
pub type InputChunk = Option<ByteBuf>;
/// From the guest, on the streams port. `None` follows the last.
pub type OutputChunk = Option<(Output, ByteBuf)>;

pub fn send(mut port: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_stdvec(&([0_u8; 4], message)).map_err(io::Error::other)?;
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    port.write_all(&frame)
}

pub fn receive<T: DeserializeOwned>(mut port: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    port.read_exact(&mut length)?;
    let mut frame = vec![0; (u32::from_le_bytes(length) as usize).min(MAX_FRAME)];
    port.read_exact(&mut frame)?;
    postcard::from_bytes(&frame).map_err(io::Error::other)
}
