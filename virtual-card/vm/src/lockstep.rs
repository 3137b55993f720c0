//! The host's half of `--deterministic`. The plugin holds the guest still at each doorbell, and we
//! let it go on once that device has answered every request.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;

use hmtt_vm_abi::Doorbell;
use serde_json::json;

use crate::monitor::Monitor;

/// Our ends of what keeps the host's timing from the guest.
pub struct Lockstep {
    /// Gets a byte as the guest comes to its first instruction, which waits until this is dropped.
    pub gate: UnixStream,
    /// For the file service, which is asked here to serve the requests of a guest that stands still.
    pub files: UnixStream,
    pub hold: Hold,
}

/// Once this is dropped, the plugin waits for us no more. A QEMU that ends waits for its CPU and
/// answers no question, so a guest that rang then would stand still for ever.
pub struct Hold(UnixStream);

impl Drop for Hold {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Lockstep {
    /// Answers the plugin until QEMU has gone.
    pub fn start(gate: UnixStream, plugin: UnixStream, monitor: UnixStream) -> io::Result<Self> {
        let (asking, files) = UnixStream::pair()?;
        let hold = Hold(plugin.try_clone()?);
        thread::spawn(move || answer(plugin, monitor, asking));
        Ok(Self { gate, files, hold })
    }
}

fn answer(mut plugin: UnixStream, monitor: UnixStream, mut files: UnixStream) -> io::Result<()> {
    let mut number = [0];
    plugin.read_exact(&mut number)?;
    // Not before, so that QEMU attends to us only while the guest stands still.
    let mut monitor = Monitor::greet(monitor)?;
    loop {
        match Doorbell::from_number(number[0]).ok_or(io::ErrorKind::InvalidData)? {
            Doorbell::Files => {
                files.write_all(&[0])?;
                files.read_exact(&mut [0])?;
                // QEMU has taken the service's interrupt by now. Once it answers, it has passed that on.
                monitor.ask("query-status", json!({}))?;
            }
            // Their queues from guest to host.
            Doorbell::Plan9 => await_queues(&mut monitor, "9p", &[0]),
            Doorbell::Serial => await_queues(&mut monitor, "serial", &[5, 7]),
        }
        plugin.write_all(&[0])?;
        plugin.read_exact(&mut number)?;
    }
}

/// A queue that QEMU does not know has no requests.
fn await_queues(monitor: &mut Monitor, device: &str, queues: &[u16]) {
    let path = format!("/machine/peripheral/virtio-{device}/virtio-backend");
    for queue in queues {
        let mut status =
            || monitor.ask("x-query-virtio-queue-status", json!({"path": path, "queue": queue}));
        while status().is_ok_and(|status| status["inuse"].as_u64() > Some(0)) {}
    }
}
