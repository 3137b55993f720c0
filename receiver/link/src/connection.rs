//! One connection: the handshake, both sides' versions, and then frames with a length in front.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use hmtt_protocol::wire::{MAX_FRAME, VERSION};
use rustls::{ClientConnection, ServerConnection, StreamOwned};
use serde::{Deserialize, Serialize};

use crate::{DaemonKeys, Error, ReceiverKeys, Result, Role};

/// A link that is silent for this long counts as cut.
pub const TIMEOUT: Duration = Duration::from_secs(15);

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct Connection {
    stream: Box<dyn Stream>,
    frame: Vec<u8>,
}

impl Connection {
    pub fn to_receiver(socket: TcpStream, keys: &DaemonKeys) -> Result<Self> {
        Self::speaking(VERSION, socket, keys)
    }

    /// Like `to_receiver`, as a daemon of another release would.
    pub fn speaking(version: u32, socket: TcpStream, keys: &DaemonKeys) -> Result<Self> {
        let name = Role::Receiver.name().try_into().expect("it is a valid host name");
        let tls = ClientConnection::new(Arc::clone(&keys.0), name).map_err(io::Error::other)?;
        Self::greet(version, Box::new(StreamOwned::new(tls, prepare(socket)?)))
    }

    pub fn from_daemon(socket: TcpStream, keys: &ReceiverKeys) -> Result<Self> {
        let tls = ServerConnection::new(Arc::clone(&keys.0)).map_err(io::Error::other)?;
        Self::greet(VERSION, Box::new(StreamOwned::new(tls, prepare(socket)?)))
    }

    fn greet(version: u32, stream: Box<dyn Stream>) -> Result<Self> {
        let mut connection = Self { stream, frame: Vec::new() };
        connection.send_bytes(&version.to_le_bytes())?;
        match connection.number()? {
            theirs if theirs == version => Ok(connection),
            theirs => Err(Error::Version(theirs)),
        }
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut frame = postcard::to_extend(message, vec![0; size_of::<u32>()])?;
        let (length, payload) = frame.split_at_mut(size_of::<u32>());
        length.copy_from_slice(&checked(payload.len())?.to_le_bytes());
        self.send_bytes(&frame)
    }

    /// Sends bytes as they are, outside any frame.
    pub fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream.write_all(bytes)?;
        Ok(self.stream.flush()?)
    }

    pub fn receive<'a, T: Deserialize<'a>>(&'a mut self) -> Result<T> {
        let length = checked(self.number()? as usize)?;
        self.frame.resize(length as usize, 0);
        self.stream.read_exact(&mut self.frame)?;
        Ok(postcard::from_bytes(&self.frame)?)
    }

    fn number(&mut self) -> Result<u32> {
        let mut bytes = [0; size_of::<u32>()];
        self.stream.read_exact(&mut bytes)?;
        Ok(u32::from_le_bytes(bytes))
    }
}

fn checked(length: usize) -> Result<u32> {
    if length > MAX_FRAME { Err(Error::Oversized(length)) } else { Ok(length as u32) }
}

fn prepare(socket: TcpStream) -> io::Result<TcpStream> {
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    Ok(socket)
}
