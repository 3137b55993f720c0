//! Holds the guest still while the host serves it, so that the host's timing cannot show.
//!
//! The guest rings a virtio device by a store. Before the next instruction, we ask QEMU's monitor
//! until the device has answered every request, and so its interrupt always comes at that point.
//! The host's files are served outside QEMU, so for those we ask their server.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};

use crate::qemu::{self, Target};

/// Each device's id, and its queues from guest to host.
const QUEUES: [(&str, &[u16]); 2] = [("9p", &[0]), ("serial", &[5, 7])];

pub struct Lockstep {
    monitor: BufReader<File>,
    greeted: bool,
    files: File,
    /// The host closes its end once the guest's memory holds the job.
    gate: Option<File>,
}

impl Lockstep {
    pub fn new(monitor: File, gate: File, files: File) -> Self {
        Self { monitor: BufReader::new(monitor), greeted: false, files, gate: Some(gate) }
    }

    /// To be called before the guest's first instruction.
    pub fn await_job(&mut self) {
        if let Some(mut gate) = self.gate.take() {
            let _ = io::copy(&mut gate, &mut io::sink());
        }
    }

    pub fn after_store(&mut self, target: &Target) {
        // SAFETY: QEMU returns a string that it never frees.
        let name = unsafe { CStr::from_ptr(qemu::qemu_plugin_hwaddr_device_name(target)) };
        let rung = name.to_str().ok().and_then(|n| n.strip_prefix("virtio-pci-notify-virtio-"));
        if rung == Some("user-fs") {
            // This fails only as the host ends.
            let _ = self.await_files();
        }
        for (device, queues) in QUEUES.into_iter().filter(|(device, _)| Some(*device) == rung) {
            for &queue in queues {
                while self.is_busy(device, queue).unwrap_or(false) {}
            }
        }
    }

    fn await_files(&mut self) -> io::Result<()> {
        self.files.write_all(&[0])?;
        self.files.read_exact(&mut [0])?;
        // QEMU has taken the server's interrupt by now. Once it answers, it has passed that on.
        self.ask(r#"{"execute": "query-status"}"#).map(drop)
    }

    fn is_busy(&mut self, device: &str, queue: u16) -> io::Result<bool> {
        let path = format!("/machine/peripheral/virtio-{device}/virtio-backend");
        let arguments = format!(r#"{{"path": "{path}", "queue": {queue}}}"#);
        let question =
            format!(r#"{{"execute": "x-query-virtio-queue-status", "arguments": {arguments}}}"#);
        let answer = self.ask(&question)?;
        Ok(answer.split_once(r#""inuse": "#).is_some_and(|(_, count)| !count.starts_with('0')))
    }

    fn ask(&mut self, question: &str) -> io::Result<String> {
        if !std::mem::replace(&mut self.greeted, true) {
            self.ask(r#"{"execute": "qmp_capabilities"}"#)?;
        }
        self.monitor.get_mut().write_all(question.as_bytes())?;
        let is_answer =
            |line: &str| line.starts_with(r#"{"return""#) || line.starts_with(r#"{"error""#);
        let mut lines = (&mut self.monitor).lines();
        let answer = lines.find(|line| line.as_ref().map_or(true, |line| is_answer(line)));
        answer.unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
    }
}
