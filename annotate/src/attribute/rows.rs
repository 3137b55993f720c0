//! Small, dense numbers for the rows of a table, so that hot loops index instead of hashing.

use rustc_hash::FxHashMap;

use super::batch::Batch;
use super::group::{Group, Key};
use crate::lines::page_start;
use crate::names::{ObjectId, OwnerId, SiteId};

const RECENT_BITS: u32 = 11;
/// Most objects of a long trace never reach the bus, so only these first ones get a place unasked.
const MOST_LISTED_OBJECTS: usize = 1 << 22;
const NO_ROW: u32 = u32::MAX;

/// All that decides an access's row.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Features {
    /// The owner, the site, the operation, and whether the object is unsure. Never 0.
    common: u64,
    /// The page, the object or the state's epoch, as the key requires.
    particular: u64,
}

/// It serves one thread of one pass. To add up several, go by their [`groups`](Self::groups).
pub struct Rows {
    key: Key,
    groups: Vec<Group>,
    numbers: FxHashMap<Group, u32>,
    /// By the object's index.
    objects: Vec<u32>,
    recent: Box<[(Features, u32); 1 << RECENT_BITS]>,
}

impl Rows {
    pub fn new(key: Key) -> Self {
        let recent = Box::new([(Features::default(), NO_ROW); 1 << RECENT_BITS]);
        Self { key, groups: Vec::new(), numbers: FxHashMap::default(), objects: Vec::new(), recent }
    }

    /// By number.
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// Replaces `numbers` with the row of each access, whether it is selected or not.
    pub fn number(&mut self, batch: &Batch, numbers: &mut Vec<u32>) {
        numbers.clear();
        match self.key {
            Key::Process | Key::Mapping | Key::Source | Key::Cgroup => {
                self.number_by::<false>(batch, numbers, |_| 0);
            }
            Key::Thread | Key::Region | Key::Function => {
                self.number_by::<false>(batch, numbers, |_| batch.view.0.epoch);
            }
            Key::Page => {
                self.number_by::<false>(batch, numbers, |at| page_start(batch.pages[at].0))
            }
            Key::Site => self.number_by::<true>(batch, numbers, |_| 0),
            Key::Object => self.number_by_object(batch, numbers),
        }
    }

    #[inline(always)]
    fn number_by<const SITE: bool>(
        &mut self,
        batch: &Batch,
        numbers: &mut Vec<u32>,
        particular: impl Fn(usize) -> u64,
    ) {
        let positions = 0..batch.records.len();
        numbers.extend(positions.map(|at| self.row::<SITE>(batch, at, particular(at))));
    }

    fn number_by_object(&mut self, batch: &Batch, numbers: &mut Vec<u32>) {
        // A loop of its own, so that the loads wait for memory side by side.
        let listed = |object: ObjectId| self.objects.get(object.index()).copied();
        numbers.extend(batch.objects.iter().map(|it| it.object.and_then(listed).unwrap_or(NO_ROW)));
        for (at, number) in numbers.iter_mut().enumerate().filter(|(_, it)| **it == NO_ROW) {
            *number = self.row::<true>(batch, at, ObjectId::to_raw(batch.objects[at].object));
        }
    }

    #[inline(always)]
    fn row<const SITE: bool>(&mut self, batch: &Batch, position: usize, particular: u64) -> u32 {
        let owner = u64::from(OwnerId::to_raw(Some(batch.owners[position])));
        let mut common = owner << 34 | batch.records[position].op() as u64;
        if SITE {
            let answer = &batch.objects[position];
            common |=
                u64::from(SiteId::to_raw(answer.site)) << 2 | u64::from(answer.is_unsure) << 1;
        }
        let own = Features { common, particular };
        let hash = (common ^ particular.rotate_left(11)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = (hash >> (u64::BITS - RECENT_BITS)) as usize;
        if self.recent[slot].0 != own {
            self.recent[slot] = (own, self.look_up(batch, position));
        }
        self.recent[slot].1
    }

    #[inline(never)]
    fn look_up(&mut self, batch: &Batch, position: usize) -> u32 {
        let group = batch.access(position).group(self.key);
        let number = match group {
            Group::Object(object) if object.index() < MOST_LISTED_OBJECTS => {
                self.objects.resize(self.objects.len().max(object.index() + 1), NO_ROW);
                &mut self.objects[object.index()]
            }
            _ => self.numbers.entry(group).or_insert(NO_ROW),
        };
        if *number == NO_ROW {
            *number = self.groups.len() as u32;
            self.groups.push(group);
        }
        *number
    }
}
