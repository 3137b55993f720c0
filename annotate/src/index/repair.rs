//! Damage that shows only while a kept index is read, since opening one checks just its summary.
//!
//! The index is built anew there and then. The pass goes on with the summary that it has, and takes
//! each damaged value from the same place in the new index.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::thread;

use hmtt_capture::Capture;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;

use super::folder::{self, Contents, FOLDER};
use super::store::{Extent, Store};
use super::summary::Summary;

pub(super) struct Repair {
    /// The capture's.
    directory: PathBuf,
    checkpoint_spacing: Option<u64>,
    rebuilt: OnceLock<Option<Rebuilt>>,
}

pub(super) struct Rebuilt {
    store: Store,
    /// From the old index's to the new one's.
    extents: FxHashMap<Extent, Extent>,
}

impl Rebuilt {
    pub fn get<T: DeserializeOwned>(&self, old: Extent) -> Option<T> {
        self.store.get(*self.extents.get(&old)?)
    }
}

impl Repair {
    pub fn new(directory: PathBuf, checkpoint_spacing: Option<u64>) -> Self {
        Self { directory, checkpoint_spacing, rebuilt: OnceLock::new() }
    }

    pub fn folder(&self) -> PathBuf {
        self.directory.join(FOLDER)
    }

    /// Also replaces the objects of `old`. `None` if the new index cannot stand in for the old one.
    pub fn rebuilt(&self, old: &Summary) -> Option<&Rebuilt> {
        let rebuild = || {
            log::warn!("the index in {} is damaged, and is built anew", self.folder().display());
            let Contents { summary: new, store } = self.build()?;
            // The capture itself may have decayed since the old one was built.
            if (new.objects, &new.trust, new.places()) != (old.objects, &old.trust, old.places()) {
                return None;
            }
            let extents = old.extents().zip(new.extents()).collect();
            old.catalogue.objects.replace(new.catalogue.objects);
            Some(Rebuilt { store, extents })
        };
        self.rebuilt.get_or_init(rebuild).as_ref()
    }

    /// On threads of its own: those of the pass may all be waiting for it.
    fn build(&self) -> Option<Contents> {
        folder::remove(&self.folder());
        let threads = rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads());
        let (capture, pool) = (Capture::open(&self.directory).ok()?, threads.build().ok()?);
        let build = || folder::build(&capture, true, self.checkpoint_spacing).ok();
        thread::scope(|scope| scope.spawn(|| pool.install(build)).join()).ok()?
    }
}

impl Summary {
    /// What each of its values is about.
    fn places(&self) -> [Vec<[u64; 2]>; 3] {
        [
            self.changes.iter().map(|chunk| [chunk.first, chunk.last]).collect(),
            self.placements.iter().map(|(block, chunk)| [*block as u64, chunk.first]).collect(),
            self.checkpoints
                .iter()
                .map(|checkpoint| [checkpoint.block as u64, checkpoint.at])
                .collect(),
        ]
    }

    fn extents(&self) -> impl Iterator<Item = Extent> {
        let chunks = self.changes.iter().chain(self.placements.iter().map(|(_, chunk)| chunk));
        let checkpoints = self.checkpoints.iter().flat_map(|it| [it.state, it.objects]);
        chunks.map(|chunk| chunk.extent).chain(self.filters.iter().copied()).chain(checkpoints)
    }
}
