//! A page's pieces, which its former frame may share until they change.
//!
//! A process that exits unmaps every page while its objects still live. Copying them all for the
//! frames would double the memory.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::pieces::Pieces;

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Pieces", into = "Pieces")]
pub(super) enum SharedPieces {
    Own(Pieces),
    Shared(Arc<Pieces>),
}

impl SharedPieces {
    /// Makes later clones cheap.
    pub fn share(&mut self) {
        if let Self::Own(own) = self {
            *self = Self::Shared(Arc::new(mem::take(own)));
        }
    }
}

impl From<Pieces> for SharedPieces {
    fn from(pieces: Pieces) -> Self {
        Self::Own(pieces)
    }
}

impl From<SharedPieces> for Pieces {
    fn from(pieces: SharedPieces) -> Self {
        match pieces {
            SharedPieces::Own(own) => own,
            SharedPieces::Shared(shared) => Arc::unwrap_or_clone(shared),
        }
    }
}

impl Deref for SharedPieces {
    type Target = Pieces;

    #[inline]
    fn deref(&self) -> &Pieces {
        match self {
            Self::Own(own) => own,
            Self::Shared(shared) => shared,
        }
    }
}

impl DerefMut for SharedPieces {
    #[inline]
    fn deref_mut(&mut self) -> &mut Pieces {
        match self {
            Self::Own(own) => own,
            Self::Shared(shared) => Arc::make_mut(shared),
        }
    }
}
