//! Ends the buffers that a disk's driver never unmaps.
//!
//! Where an unmap would have nothing to do, NVMe's driver may leave it out. A task maps the pieces
//! of a request just before it issues it, and they are the CPU's again once that request is back.

use std::collections::hash_map::Entry;

use hmtt_hook_abi::activity::RequestRecord;
use hmtt_protocol::event::DmaDirection;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Piece {
    pub device: u32,
    pub direction: DmaDirection,
    pub paddr: u64,
    pub size: u64,
}

/// Several requests may have one piece, and an unmap does not say whose it ends.
#[derive(Default)]
struct Uses {
    mapped: u32,
    /// So many of those the driver has unmapped after all.
    unmapped: u32,
}

#[derive(Default)]
pub struct Requests {
    by_task: FxHashMap<u64, Vec<Piece>>,
    by_request: FxHashMap<u64, Vec<Piece>>,
    uses: FxHashMap<Piece, Uses>,
}

impl Requests {
    pub fn map(&mut self, task: u64, piece: Piece) {
        self.by_task.entry(task).or_default().push(piece);
        self.uses.entry(piece).or_default().mapped += 1;
    }

    pub fn unmap(&mut self, piece: Piece) {
        if let Some(uses) = self.uses.get_mut(&piece) {
            uses.unmapped = uses.mapped.min(uses.unmapped + 1);
        }
    }

    /// Calls `end` for each piece that the request has left mapped.
    pub fn decode(&mut self, record: &RequestRecord, mut end: impl FnMut(Piece)) {
        for piece in self.by_request.remove(&record.request).into_iter().flatten() {
            let Entry::Occupied(mut entry) = self.uses.entry(piece) else { continue };
            let uses = entry.get_mut();
            match uses.unmapped.checked_sub(1) {
                Some(fewer) => uses.unmapped = fewer,
                None => end(piece),
            }
            uses.mapped -= 1;
            if uses.mapped == 0 {
                entry.remove();
            }
        }
        if let Some(pieces) = self.by_task.remove(&record.issuer) {
            self.by_request.insert(record.request, pieces);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_ends_only_what_its_driver_has_not() {
        let piece =
            |paddr| Piece { device: 0, direction: DmaDirection::ToDevice, paddr, size: 512 };
        let mut requests = Requests::default();
        let step = |requests: &mut Requests, request, issuer| {
            let mut ended = Vec::new();
            requests.decode(&RequestRecord { request, issuer }, |piece| ended.push(piece.paddr));
            ended
        };
        requests.map(1, piece(0x1000));
        requests.map(2, piece(0x1000));
        requests.map(2, piece(0x5000));
        assert_eq!([step(&mut requests, 10, 1), step(&mut requests, 20, 2)], [[0; 0]; 2]);
        requests.unmap(piece(0x1000));
        assert_eq!(step(&mut requests, 10, 0), [0; 0]);
        assert_eq!(step(&mut requests, 20, 0), [0x1000, 0x5000]);
        assert!(requests.uses.is_empty() && requests.by_request.is_empty());
    }
}
