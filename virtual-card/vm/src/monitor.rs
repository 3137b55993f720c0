//! QEMU's machine protocol: a JSON object a line.

use std::io::{self, BufRead, BufReader, IoSlice, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde_json::{Value, json};

pub(crate) struct Monitor(BufReader<UnixStream>);

impl Monitor {
    pub fn greet(socket: UnixStream) -> io::Result<Self> {
        let mut monitor = Self(BufReader::new(socket));
        monitor.ask("qmp_capabilities", json!({}))?;
        Ok(monitor)
    }

    pub fn ask(&mut self, command: &str, arguments: Value) -> io::Result<Value> {
        let request = json!({"execute": command, "arguments": arguments}).to_string();
        self.0.get_ref().write_all(request.as_bytes())?;
        self.answer()
    }

    /// Starts a migration, out or in, whose stream is the result.
    pub fn migrate(&mut self, command: &str) -> io::Result<UnixStream> {
        // The guest's memory is a file of ours, and needs no passage through QEMU.
        let without_memory = json!({"capability": "x-ignore-shared", "state": true});
        self.ask("migrate-set-capabilities", json!({"capabilities": [without_memory]}))?;
        let (ours, theirs) = UnixStream::pair()?;
        let request = json!({"execute": "getfd", "arguments": {"fdname": "state"}}).to_string();
        sendmsg::<()>(
            self.0.get_ref().as_raw_fd(),
            &[IoSlice::new(request.as_bytes())],
            &[ControlMessage::ScmRights(&[theirs.as_raw_fd()])],
            MsgFlags::empty(),
            None,
        )?;
        self.answer()?;
        self.ask(command, json!({"uri": "fd:state"}))?;
        Ok(ours)
    }

    fn answer(&mut self) -> io::Result<Value> {
        // The greeting and events are of no interest.
        for line in (&mut self.0).lines() {
            let mut answer: Value = serde_json::from_str(&line?)?;
            if let Some(result) = answer.get_mut("return") {
                return Ok(result.take());
            }
            if let Some(cause) = answer["error"]["desc"].as_str() {
                return Err(io::Error::other(cause));
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
