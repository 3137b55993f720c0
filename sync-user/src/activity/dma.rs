//! Turns the DMA hooks' records into physical ranges of named devices.
//!
//! Without an IOMMU the bus address is the memory that the device touches, also where the kernel
//! has put a bounce buffer in the driver's place. Behind an IOMMU it is the driver's buffer, which
//! most calls name only by its bus address: so those are remembered.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::CStr;
use std::fs;
use std::path::Path;

use hmtt_hook_abi::activity::{DmaRecord, RequestRecord, dma_step};
use hmtt_hook_abi::entry;
use hmtt_protocol::PhysAddr;
use hmtt_protocol::event::{DmaAction, DmaDirection, KernelEvent};
use rustc_hash::FxHashMap;

use super::requests::{Piece, Requests};

pub struct Devices {
    by_name: FxHashMap<[u8; 32], Device>,
    /// `None` unless the hooks report the block layer's requests.
    requests: Option<Requests>,
    /// The bit that an untranslated bus address has besides the physical address, if any.
    encryption: u64,
}

struct Device {
    number: u32,
    name: String,
    /// By bus address, or `None` without an IOMMU.
    translations: Option<BTreeMap<u64, Uses>>,
    has_missed: bool,
}

/// Physical address and size, oldest first. There can be two, because the tracepoint of an unmap
/// fires when another CPU may have been given the bus address already.
type Uses = Vec<(Option<u64>, u64)>;

impl Devices {
    /// `addresses` is [`hmtt_hook_abi::Machine::addresses`].
    pub fn new(addresses: u64) -> Self {
        Self {
            by_name: FxHashMap::default(),
            requests: None,
            encryption: entry::ADDRESS & !addresses,
        }
    }

    pub fn follow_requests(&mut self) {
        self.requests = Some(Requests::default());
    }

    pub fn decode(&mut self, record: &DmaRecord, mut emit: impl FnMut(KernelEvent)) {
        let number = self.by_name.len() as u32;
        let device = self.by_name.entry(record.device).or_insert_with(|| {
            let name = CStr::from_bytes_until_nul(&record.device).unwrap_or_default();
            let device = Device::look_up(Path::new("/sys/bus"), number, &name.to_string_lossy());
            emit(KernelEvent::Device { device: number, name: device.name.clone() });
            device
        });
        let direction = direction(record.direction);
        let piece = |paddr, size| Piece { device: device.number, direction, paddr, size };
        if record.step == dma_step::UNLINK {
            let range = record.bus_address..record.bus_address.saturating_add(record.size);
            let linked = device.translations.iter_mut();
            let linked = linked.flat_map(|all| all.extract_if(range.clone(), |_, _| true));
            for (paddr, size) in linked.flat_map(|(_, uses)| uses) {
                paddr
                    .into_iter()
                    .for_each(|paddr| emit(event(DmaAction::Unmap, piece(paddr, size))));
            }
            return;
        }
        let piece = piece(0, record.size);
        match device.locate(record) {
            Some(paddr) => {
                let piece = Piece { paddr: paddr & !self.encryption, ..piece };
                let requests = self.requests.as_mut().filter(|_| device.may_omit_unmaps());
                match (requests.filter(|_| record.listed == 0), record.step) {
                    (Some(requests), dma_step::MAP) => requests.map(record.task, piece),
                    (Some(requests), dma_step::UNMAP) => requests.unmap(piece),
                    _ => {}
                }
                emit(event(action(record.step), piece));
            }
            None if std::mem::replace(&mut device.has_missed, true) => {}
            None => emit(KernelEvent::Notice {
                text: format!(
                    "{} uses buffers that it had mapped through the IOMMU while no hook saw it; \
                     their DMA is missing",
                    device.name
                ),
            }),
        }
    }

    pub fn decode_request(&mut self, record: &RequestRecord, mut emit: impl FnMut(KernelEvent)) {
        if let Some(requests) = &mut self.requests {
            requests.decode(record, |piece| emit(event(DmaAction::Unmap, piece)));
        }
    }

    /// After a loss, a remembered bus address may have gone to another buffer.
    pub fn forget_buffers(&mut self) {
        self.requests.iter_mut().for_each(|requests| *requests = Requests::default());
        let tables = self.by_name.values_mut().filter_map(|device| device.translations.as_mut());
        tables.for_each(BTreeMap::clear);
    }
}

impl Device {
    fn look_up(buses: &Path, number: u32, id: &str) -> Self {
        let buses = fs::read_dir(buses).into_iter().flatten().flatten();
        let folders = buses.map(|bus| bus.path().join("devices").join(id));
        let folder = folders.filter(|folder| folder.exists()).max_by_key(|folder| {
            // Two buses can use one name; the device that does DMA has a driver.
            folder.join("driver").exists()
        });
        let driver = folder.as_ref().and_then(|folder| fs::read_link(folder.join("driver")).ok());
        let name = match driver.as_deref().and_then(Path::file_name) {
            Some(driver) => format!("{} {id}", driver.display()),
            None => id.into(),
        };
        // A device that cannot be found counts as translated: its bus addresses prove nothing.
        let translated = folder.is_none_or(|folder| {
            fs::read_to_string(folder.join("iommu_group/type"))
                .is_ok_and(|domain| domain.trim() != "identity")
        });
        Self { number, name, translations: translated.then(BTreeMap::new), has_missed: false }
    }

    fn may_omit_unmaps(&self) -> bool {
        self.translations.is_none() && self.name.starts_with("nvme ")
    }

    fn locate(&mut self, record: &DmaRecord) -> Option<u64> {
        let Some(translations) = &mut self.translations else {
            return Some(record.bus_address);
        };
        let known = Some(record.paddr).filter(|&paddr| paddr != DmaRecord::UNKNOWN);
        if record.listed != 0 {
            return known;
        }
        match record.step {
            dma_step::MAP | dma_step::ALLOC => {
                let uses = translations.entry(record.bus_address).or_default();
                uses.push((known, record.size));
                known
            }
            dma_step::UNMAP | dma_step::FREE => {
                let Entry::Occupied(mut uses) = translations.entry(record.bus_address) else {
                    return known;
                };
                let (paddr, _) = uses.get_mut().remove(0);
                if uses.get().is_empty() {
                    uses.remove();
                }
                known.or(paddr)
            }
            _ => {
                let (start, uses) = translations.range(..=record.bus_address).next_back()?;
                let (paddr, size) = *uses.last()?;
                let offset = record.bus_address - start;
                (offset.saturating_add(record.size) <= size).then_some(paddr? + offset)
            }
        }
    }
}

fn event(action: DmaAction, Piece { device, direction, paddr, size }: Piece) -> KernelEvent {
    KernelEvent::Dma { action, device, direction, paddr: PhysAddr(paddr), size }
}

fn action(step: u16) -> DmaAction {
    match step {
        dma_step::MAP => DmaAction::Map,
        dma_step::UNMAP => DmaAction::Unmap,
        dma_step::SYNC_FOR_CPU => DmaAction::SyncForCpu,
        dma_step::SYNC_FOR_DEVICE => DmaAction::SyncForDevice,
        dma_step::ALLOC => DmaAction::AllocCoherent,
        _ => DmaAction::FreeCoherent,
    }
}

fn direction(kernel_value: u16) -> DmaDirection {
    match kernel_value {
        1 => DmaDirection::ToDevice,
        2 => DmaDirection::FromDevice,
        _ => DmaDirection::Both,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(domain: &str) -> Device {
        let buses = tempfile::tempdir().unwrap();
        let group = buses.path().join("pci/devices/0000:00:03.0/iommu_group");
        fs::create_dir_all(&group).unwrap();
        fs::write(group.join("type"), domain).unwrap();
        Device::look_up(buses.path(), 0, "0000:00:03.0")
    }

    fn record(step: u16, bus_address: u64, paddr: u64, size: u64) -> DmaRecord {
        DmaRecord { step, bus_address, paddr, size, ..DmaRecord::default() }
    }

    #[test]
    fn a_bounced_buffer_is_where_the_device_finds_it() {
        let map = record(dma_step::MAP, 0x7000, 0x1_2345_6000, 512);
        assert_eq!(device("identity\n").locate(&map), Some(0x7000));
    }

    #[test]
    fn a_bus_address_behind_an_iommu_is_known_only_while_mapped() {
        let mut device = device("DMA-FQ\n");
        let sync = |offset: u64| record(dma_step::SYNC_FOR_CPU, 0xf000 + offset, u64::MAX, 64);
        let unmap = record(dma_step::UNMAP, 0xf000, DmaRecord::UNKNOWN, 512);
        assert_eq!(device.locate(&unmap), None);
        assert_eq!(device.locate(&record(dma_step::MAP, 0xf000, 0x5000, 512)), Some(0x5000));
        assert_eq!(device.locate(&sync(448)), Some(0x5000 + 448));
        assert_eq!(device.locate(&sync(449)), None);
        assert_eq!(device.locate(&unmap), Some(0x5000));
        assert_eq!(device.locate(&sync(0)), None);
    }

    #[test]
    fn an_unmap_that_is_reported_late_ends_the_older_buffer() {
        let mut device = device("DMA\n");
        let unmap = record(dma_step::UNMAP, 0xf000, DmaRecord::UNKNOWN, 512);
        device.locate(&record(dma_step::MAP, 0xf000, 0x5000, 512));
        device.locate(&record(dma_step::MAP, 0xf000, 0x9000, 512));
        assert_eq!([device.locate(&unmap), device.locate(&unmap)], [Some(0x5000), Some(0x9000)]);
    }
}
