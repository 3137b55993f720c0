//! Holds the guest still while the host serves it, so that the host's timing cannot show.
//!
//! The guest rings a virtio device by a store. Before the next instruction, we tell the host, and
//! wait until the device has answered every request. So its interrupt always comes at that point.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read, Write};

use hmtt_vm_abi::Doorbell;

use crate::qemu::{self, Target};

pub struct Lockstep {
    host: File,
    /// We tell the host that the guest stands, and it closes its end once the guest's memory holds the job.
    gate: Option<File>,
}

impl Lockstep {
    pub fn new(host: File, gate: File) -> Self {
        Self { host, gate: Some(gate) }
    }

    /// To be called before the guest's first instruction.
    pub fn await_job(&mut self) {
        if let Some(mut gate) = self.gate.take() {
            let _ = gate.write_all(&[0]).and_then(|()| io::copy(&mut gate, &mut io::sink()));
        }
    }

    pub fn after_store(&mut self, target: &Target) {
        // SAFETY: QEMU returns a string that it never frees.
        let name = unsafe { CStr::from_ptr(qemu::qemu_plugin_hwaddr_device_name(target)) };
        let doorbell = match name.to_bytes().strip_prefix(b"virtio-pci-notify-virtio-") {
            Some(b"user-fs") => Doorbell::Files,
            Some(b"9p") => Doorbell::Plan9,
            Some(b"serial") => Doorbell::Serial,
            _ => return,
        };
        // This fails only as the host ends.
        let _ =
            self.host.write_all(&[doorbell as u8]).and_then(|()| self.host.read_exact(&mut [0]));
    }
}
