//! The guest's memory and devices.

use std::ops::Range;

use hmtt_protocol::{Op, PhysAddr, VirtAddr};

use super::disk::DiskLog;
use super::lockstep::Lockstep;
use crate::qemu::{self, AccessInfo};
use crate::ram::Ram;
use crate::settings::Settings;

pub struct Guest {
    pub ram: Ram,
    ram_offsets: bool,
    disk: Option<DiskLog>,
    pub lockstep: Option<Lockstep>,
}

impl Guest {
    pub fn new(settings: &mut Settings) -> Self {
        let lockstep = settings.lockstep.take().zip(settings.gate.take());
        Self {
            ram: Ram::new(settings.memory),
            ram_offsets: settings.ram_offsets,
            disk: settings.disk_log.take().map(DiskLog::new),
            lockstep: lockstep.map(|(host, gate)| Lockstep::new(host, gate)),
        }
    }

    /// Asks QEMU where an access went. `None` for devices and ROM.
    ///
    /// # Safety
    /// Only in the callback of an access, of which `vaddr` must be a byte.
    pub unsafe fn locate(
        &mut self,
        info: AccessInfo,
        vaddr: VirtAddr,
        write: bool,
    ) -> Option<PhysAddr> {
        // SAFETY: the caller's promise.
        let target = unsafe { qemu::qemu_plugin_get_hwaddr(info, vaddr.0) }?;
        if qemu::qemu_plugin_hwaddr_is_io(target) {
            if let Some(lockstep) = self.lockstep.as_mut().filter(|_| write) {
                lockstep.after_store(target);
            }
            return None;
        }
        let said = qemu::qemu_plugin_hwaddr_phys_addr(target);
        self.ram.at_offset(if self.ram_offsets {
            said
        } else {
            self.ram.offset_of(PhysAddr(said))?
        })
    }

    /// What the disk has been told to read or write since the last call.
    pub fn disk_transfers(&mut self) -> Vec<(Op, Range<u64>)> {
        self.disk.as_mut().map(DiskLog::transfers).unwrap_or_default()
    }
}
