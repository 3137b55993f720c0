//! Small, dense numbers for the rows of a breakdown, so that hot loops index instead of hashing.

use hmtt_annotate::{Access, Catalogue, Group, Key, ObjectId, ProcessId};
use hmtt_protocol::PAGE_SIZE;
use rustc_hash::FxHashMap;

use crate::tally::slot;

/// Beyond this many owners, further objects are counted with the others from their site.
pub(super) const MOST_OWNERS: usize = 1 << 16;
const RECENT_OBJECTS: usize = 1 << 12;

/// An object, a mapping, a kind of kernel memory, or a class of access that has none of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Owner(pub u32);

/// A process, or a class of access that has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Process(pub u32);

impl Owner {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Process {
    pub const UNKNOWN: Self = Self(0);
    pub const KERNEL: Self = Self(1);
    pub const AMBIGUOUS: Self = Self(2);
    const FIRST: usize = 3;

    pub fn of(id: Option<ProcessId>) -> Self {
        id.map_or(Self::UNKNOWN, |id| Self((id.index() + Self::FIRST) as u32))
    }

    #[inline]
    pub fn id(self) -> Option<ProcessId> {
        self.index().checked_sub(Self::FIRST).map(ProcessId::from_index)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

type Known = (Owner, Process);

pub(super) struct Owners<'a> {
    catalogue: &'a Catalogue,
    /// By owner.
    pub groups: Vec<(Group, Process)>,
    numbers: FxHashMap<Group, Known>,
    by_mapping: Vec<Option<Known>>,
    recent_objects: Box<[Option<(ObjectId, Known)>; RECENT_OBJECTS]>,
}

impl<'a> Owners<'a> {
    pub fn new(catalogue: &'a Catalogue) -> Self {
        let mut owners = Self {
            catalogue,
            groups: Vec::new(),
            numbers: FxHashMap::default(),
            by_mapping: Vec::new(),
            recent_objects: Box::new([None; RECENT_OBJECTS]),
        };
        owners.number(Group::Unknown);
        owners
    }

    #[inline(always)]
    pub fn of(&mut self, access: &Access) -> Known {
        let group = access.group(Key::Object);
        let known = match group {
            Group::Mapping(mapping) | Group::Kernel(mapping) => {
                self.by_mapping.get(mapping.index()).copied().flatten()
            }
            Group::Object(object) => self.recent_objects[object.index() % RECENT_OBJECTS]
                .and_then(|(recent, known)| (recent == object).then_some(known)),
            Group::Unknown => Some(Known::default()),
            _ => None,
        };
        known.unwrap_or_else(|| self.look_up(access))
    }

    #[inline(never)]
    fn look_up(&mut self, access: &Access) -> Known {
        match access.group(Key::Object) {
            group @ (Group::Mapping(mapping) | Group::Kernel(mapping)) => {
                let known = self.number(group);
                *slot(&mut self.by_mapping, mapping.index()).insert(known)
            }
            group @ Group::Object(id) => {
                let object = self.catalogue.object(id);
                let notable = object.name.is_some() || object.size >= PAGE_SIZE;
                let has_row = self.groups.len() < MOST_OWNERS || self.numbers.contains_key(&group);
                let known = self.number(match (access.site, access.mapping) {
                    _ if notable && has_row => group,
                    (Some(site), _) => Group::SomeObject(object.process, site),
                    (None, mapping) => mapping.map_or(Group::Unknown, Group::Mapping),
                });
                self.recent_objects[id.index() % RECENT_OBJECTS] = Some((id, known));
                known
            }
            group => self.number(group),
        }
    }

    fn number(&mut self, group: Group) -> Known {
        *self.numbers.entry(group).or_insert_with(|| {
            let process = match group {
                Group::Kernel(_) => Process::KERNEL,
                Group::Ambiguous => Process::AMBIGUOUS,
                _ => Process::of(self.catalogue.group_process(group)),
            };
            self.groups.push((group, process));
            (Owner(self.groups.len() as u32 - 1), process)
        })
    }
}
