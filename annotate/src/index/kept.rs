//! An open index.

use std::io;

use hmtt_capture::Capture;
use hmtt_protocol::Frame;
use serde::de::DeserializeOwned;

use super::feed::Feed;
use super::folder::{self, Contents};
use super::frame_filter::FrameFilter;
use super::late_checkpoints::LateCheckpoints;
use super::repair::Repair;
use super::store::{Extent, Store};
use super::summary::Summary;
use crate::compile::Timed;
use crate::error::Error;

pub(crate) struct Index {
    pub summary: Summary,
    /// For a capture that may keep them.
    pub late_checkpoints: Option<LateCheckpoints>,
    store: Store,
    /// For one that was found in the capture.
    repair: Option<Repair>,
}

impl Index {
    pub fn open(capture: &Capture, checkpoint_spacing: Option<u64>) -> Result<Self, Error> {
        let late_checkpoints =
            folder::lasting_directory(capture).and_then(folder::late_checkpoints);
        if let Some(directory) = folder::lasting_directory(capture)
            && let Some(Contents { summary, store }) = folder::load(directory)
        {
            let repair = Some(Repair::new(directory.into(), checkpoint_spacing));
            return Ok(Self { summary, late_checkpoints, store, repair });
        }
        let Contents { summary, store } = folder::build(capture, false, checkpoint_spacing)?;
        Ok(Self { summary, late_checkpoints, store, repair: None })
    }

    fn damaged(&self) -> Error {
        match &self.repair {
            Some(repair) => Error::DamagedIndex(repair.folder()),
            None => Error::Index(io::Error::other("it cannot be read back")),
        }
    }

    pub fn get<T: DeserializeOwned>(&self, extent: Extent) -> Result<T, Error> {
        let repaired = || self.repair.as_ref()?.rebuilt(&self.summary)?.get(extent);
        self.store.get(extent).or_else(repaired).ok_or_else(|| self.damaged())
    }

    /// Reads them all, so it is left until they are needed.
    pub fn check_objects(&self) -> Result<(), Error> {
        let Some(repair) = &self.repair else { return Ok(()) };
        let is_whole =
            self.summary.catalogue.objects.seal().is_ok_and(|it| it == self.summary.objects);
        if is_whole || repair.rebuilt(&self.summary).is_some() {
            Ok(())
        } else {
            Err(self.damaged())
        }
    }

    /// The changes of the chunk with this number, or none if none is about `frame`.
    pub fn changes_about(&self, frame: Frame, chunk: usize) -> Result<Vec<Timed>, Error> {
        match self.get::<FrameFilter>(self.summary.filters[chunk])?.may_have(frame) {
            true => self.get(self.summary.changes[chunk].extent),
            false => Ok(Vec::new()),
        }
    }

    pub fn changes_from(&self, at: u64, has_objects: bool) -> Feed<'_> {
        Feed::new(&self.summary, at, has_objects, Box::new(|extent| self.get(extent).ok()))
    }

    /// Whether the feed has ended early.
    pub fn check(&self, feed: &Feed) -> Result<(), Error> {
        if feed.has_failed { Err(self.damaged()) } else { Ok(()) }
    }
}
