//! Takes the modules of stacks from a guest's daemon to the host's [`Symbolizer`](super::Symbolizer).
//!
//! The host mostly has the same file at the same path. A copy costs the guest memory traffic, so
//! one is sent only of a file that is deleted, replaced, or in the guest alone.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use hmtt_protocol::event::{Event, StackId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Identity, Module, Version, open_regular, origins};

const LARGEST_COPY: u64 = 256 << 20;
const PIECE: u64 = 64 << 10;

/// From the guest, before the events that it is about.
#[derive(Serialize, Deserialize)]
pub struct Parcel(Content);

#[derive(Serialize, Deserialize)]
enum Content {
    /// The next module. They are numbered from 0.
    Offer {
        identity: Identity,
        path: OsString,
        wants_answer: bool,
    },
    /// Of the module that was offered last.
    Piece(Vec<u8>),
    /// The pieces make up the whole file.
    Whole,
    Stacks(Vec<(StackId, Vec<Option<usize>>)>),
}

/// The guest's end of the link.
pub trait Link {
    fn post(&mut self, parcel: Parcel) -> io::Result<()>;

    /// Waits for what [`Import::take`] has answered.
    fn host_has_it(&mut self) -> io::Result<bool>;
}

pub struct Export {
    numbers: FxHashMap<Identity, usize>,
    may_ask: bool,
}

impl Export {
    /// An answer comes at the host's pace, which a repeatable run must not depend on. Unless we
    /// `may_ask`, the small files in writable folders are all sent, and no others.
    pub fn new(may_ask: bool) -> Self {
        Self { numbers: FxHashMap::default(), may_ask }
    }

    pub fn announce(&mut self, events: &[Event], link: &mut impl Link) -> io::Result<()> {
        let mut stacks = Vec::new();
        for (stack, modules) in origins::take(events) {
            let numbers =
                modules.iter().map(|it| it.as_ref().map(|it| self.number(it, link)).transpose());
            stacks.push((stack, numbers.collect::<io::Result<_>>()?));
        }
        if stacks.is_empty() { Ok(()) } else { link.post(Parcel(Content::Stacks(stacks))) }
    }

    fn number(&mut self, module: &Module, link: &mut impl Link) -> io::Result<usize> {
        if let Some(number) = self.numbers.get(&module.identity) {
            return Ok(*number);
        }
        let (number, size) = (self.numbers.len(), module.identity.version.size);
        self.numbers.insert(module.identity.clone(), number);
        let (identity, path) = (module.identity.clone(), module.path.clone().into());
        link.post(Parcel(Content::Offer { identity, path, wants_answer: self.may_ask }))?;
        let is_wanted = if self.may_ask { !link.host_has_it()? } else { module.is_copy() };
        if is_wanted && size <= LARGEST_COPY {
            let sent = module.read(|contents| {
                let mut pieces =
                    (0..size).step_by(PIECE as usize).map(|at| contents.read(at, PIECE));
                Some(pieces.try_for_each(|piece| link.post(Parcel(Content::Piece(piece)))))
            });
            if sent.transpose()?.is_some() {
                link.post(Parcel(Content::Whole))?;
            }
        }
        Ok(number)
    }
}

#[derive(Default)]
pub struct Import {
    modules: Vec<Option<Arc<Module>>>,
    /// The last module, if it is missing here, and its bytes so far.
    missing: Option<(Identity, OsString, Vec<u8>)>,
}

impl Import {
    /// Answers an offer with whether this machine has that file.
    pub fn take(&mut self, parcel: Parcel) -> Option<bool> {
        match parcel.0 {
            Content::Offer { identity, path, wants_answer } => {
                let module = find(&identity, &path);
                self.missing = module.is_none().then(|| (identity, path, Vec::new()));
                self.modules.push(module);
                return wants_answer.then_some(self.missing.is_none());
            }
            Content::Piece(piece) => self.missing.as_mut()?.2.extend(piece),
            Content::Whole => {
                let (identity, path, bytes) = self.missing.take()?;
                *self.modules.last_mut()? = Some(Module::copied(identity, path.into(), bytes));
            }
            Content::Stacks(stacks) => {
                let module = |number: Option<usize>| self.modules.get(number?)?.clone();
                for (stack, numbers) in stacks {
                    origins::attach(stack, numbers.into_iter().map(module).collect());
                }
            }
        }
        None
    }
}

fn find(wanted: &Identity, path: &OsString) -> Option<Arc<Module>> {
    // The guest numbers inodes in its own way.
    let is_it = |found: Version| Version { inode: wanted.version.inode, ..found } == wanted.version;
    let file = open_regular(path.as_ref(), |file| is_it(file.into()))?;
    Module::hold(file, path.into(), None).filter(|it| it.identity.build_id == wanted.build_id)
}
