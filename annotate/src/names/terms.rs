//! Names that come up only as accesses are grouped, numbered for all the threads of a pass.

use std::hash::Hash;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::ids::TermId;

/// The numbers follow the order in which threads come, so nothing may be sorted by them.
pub(crate) struct Terms<T>(Mutex<Numbered<T>>);

struct Numbered<T> {
    list: Vec<Arc<T>>,
    ids: FxHashMap<Arc<T>, TermId>,
}

impl<T> Default for Terms<T> {
    fn default() -> Self {
        Self(Mutex::new(Numbered { list: Vec::new(), ids: FxHashMap::default() }))
    }
}

impl<T: Eq + Hash> Terms<T> {
    pub fn id(&self, term: T) -> TermId {
        let Numbered { list, ids } = &mut *self.0.lock().expect("no holder panics");
        *ids.entry(Arc::new(term)).or_insert_with_key(|term| {
            list.push(term.clone());
            TermId::from_index(list.len() - 1)
        })
    }

    pub fn get(&self, id: TermId) -> Arc<T> {
        self.0.lock().expect("no holder panics").list[id.index()].clone()
    }
}
