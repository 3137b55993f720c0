//! QEMU's machine protocol: a JSON object a line.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

pub(super) struct Monitor(BufReader<UnixStream>);

impl Monitor {
    pub fn greet(socket: UnixStream) -> io::Result<Self> {
        let mut monitor = Self(BufReader::new(socket));
        monitor.ask("qmp_capabilities", json!({}))?;
        Ok(monitor)
    }

    pub fn ask(&mut self, command: &str, arguments: Value) -> io::Result<Value> {
        let request = json!({"execute": command, "arguments": arguments}).to_string();
        self.0.get_ref().write_all(request.as_bytes())?;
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
