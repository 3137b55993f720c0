//! Small, dense numbers for the rows of a table, so that hot loops index instead of hashing.

use hmtt_capture::AccessKind;
use rustc_hash::FxHashMap;

use super::batch::Batch;
use super::code::Places;
use super::fields::Fields;
use super::keys::{Key, Keys};
use crate::lines::page_start;
use crate::names::{Group, ObjectId, OwnerId, SiteId};

const RECENT_BITS: u32 = 11;
/// Most objects of a long trace never reach the bus, so only these first ones get a place unasked.
const MOST_LISTED_OBJECTS: usize = 1 << 22;
const NO_ROW: u32 = u32::MAX;

/// All that decides an access's row.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Features {
    /// The owner, the operation, and the site with whether the object is unsure. Never 0.
    common: u64,
    /// The page, the object or the instruction, as the key requires.
    particular: u64,
}

#[inline(always)]
pub(super) fn common_features<const SITE: bool>(batch: &Batch, position: usize) -> u64 {
    let owner = u64::from(OwnerId::to_raw(Some(batch.owners[position])));
    let mut common = owner << 34 | batch.records[position].op() as u64;
    if SITE {
        let answer = &batch.objects[position];
        common |= u64::from(SiteId::to_raw(answer.site)) << 2 | u64::from(answer.is_unsure) << 1;
    }
    common
}

/// The number that a row of the keys so far and one of the next have together, and the other way round.
type Pairs = (FxHashMap<[u32; 2], u32>, Vec<[u32; 2]>);

/// It serves one thread of one pass. To add up several, go by their [`groups`](Self::groups).
pub struct Rows {
    parts: Vec<RowsOfKey>,
    /// For each key after the first.
    pairs: Vec<Pairs>,
    joined: Vec<Group>,
    numbers: Vec<u32>,
}

impl Rows {
    /// The pass must have what [`Keys::needs`] says.
    pub fn new(keys: impl Into<Keys>) -> Self {
        let parts = Vec::from_iter(keys.into().iter().map(|&key| RowsOfKey::new(key)));
        Self {
            pairs: vec![Default::default(); parts.len() - 1],
            parts,
            joined: Vec::new(),
            numbers: Vec::new(),
        }
    }

    /// By number.
    pub fn groups(&self) -> &[Group] {
        if let [only] = &self.parts[..] { &only.groups } else { &self.joined }
    }

    /// Replaces `numbers` with the row of each access, whether it is selected or not.
    pub fn number(&mut self, batch: &Batch, numbers: &mut Vec<u32>) {
        self.parts[0].number(batch, numbers);
        for (part, (known, list)) in self.parts[1..].iter_mut().zip(&mut self.pairs) {
            part.number(batch, &mut self.numbers);
            for (number, &own) in numbers.iter_mut().zip(&self.numbers) {
                *number = *known.entry([*number, own]).or_insert_with_key(|&pair| {
                    list.push(pair);
                    list.len() as u32 - 1
                });
            }
        }
        for number in self.joined.len()..self.pairs.last().map_or(0, |(_, list)| list.len()) {
            self.joined.push(batch.catalogue.join(self.parts_of(number)));
        }
    }

    fn parts_of(&self, mut number: usize) -> Vec<Group> {
        let mut groups = Vec::new();
        for (part, (_, list)) in self.parts[1..].iter().zip(&self.pairs).rev() {
            let [earlier, own] = list[number];
            groups.push(part.groups[own as usize]);
            number = earlier as usize;
        }
        groups.push(self.parts[0].groups[number]);
        groups.reverse();
        groups
    }
}

pub(super) struct RowsOfKey {
    key: Key,
    pub groups: Vec<Group>,
    numbers: FxHashMap<Group, u32>,
    /// By the object's index.
    objects: Vec<u32>,
    /// Each with the state's epoch, if the key depends on that.
    recent: Box<[(Features, u64, u32); 1 << RECENT_BITS]>,
    places: Places,
    fields: Fields,
}

impl RowsOfKey {
    pub fn new(key: Key) -> Self {
        let recent = Box::new([(Features::default(), 0, NO_ROW); 1 << RECENT_BITS]);
        let (groups, numbers, objects, places, fields) = Default::default();
        Self { key, groups, numbers, objects, recent, places, fields }
    }

    fn number(&mut self, batch: &Batch, numbers: &mut Vec<u32>) {
        numbers.clear();
        let epoch = batch.view.0.epoch;
        match self.key {
            Key::Process | Key::Mapping | Key::Source | Key::Cgroup | Key::Program => {
                self.number_by::<false>(batch, numbers, 0, |_| 0);
            }
            Key::Thread | Key::Region | Key::Function => {
                self.number_by::<false>(batch, numbers, epoch, |_| 0);
            }
            Key::Line | Key::Symbol => {
                let is_device = |at| batch.details.kind(at) == Some(AccessKind::Device);
                let word =
                    |at| batch.details.instruction_word(at).unwrap_or_else(|| is_device(at).into());
                self.number_by::<false>(batch, numbers, epoch, word);
            }
            Key::Page => {
                self.number_by::<false>(batch, numbers, 0, |at| page_start(batch.pages[at].0))
            }
            Key::Site => self.number_by::<true>(batch, numbers, 0, |_| 0),
            Key::Object => self.number_by_object(batch, numbers),
            Key::Field => {
                numbers.extend((0..batch.records.len()).map(|at| self.look_up(batch, at)))
            }
        }
        if self.key.needs_objects() {
            for &position in batch.with_variables {
                if let Some(variable) = batch.kernel_variable(position) {
                    numbers[position] = self.number_of(Group::KernelVariable(variable));
                }
            }
        }
    }

    #[inline(always)]
    fn number_by<const SITE: bool>(
        &mut self,
        batch: &Batch,
        numbers: &mut Vec<u32>,
        epoch: u64,
        particular: impl Fn(usize) -> u64,
    ) {
        let positions = 0..batch.records.len();
        numbers.extend(positions.map(|at| self.row::<SITE>(batch, at, epoch, particular(at))));
    }

    fn number_by_object(&mut self, batch: &Batch, numbers: &mut Vec<u32>) {
        // A loop of its own, so that the loads wait for memory side by side.
        let listed = |object: ObjectId| self.objects.get(object.index()).copied();
        numbers.extend(batch.objects.iter().map(|it| it.object.and_then(listed).unwrap_or(NO_ROW)));
        for (at, number) in numbers.iter_mut().enumerate().filter(|(_, it)| **it == NO_ROW) {
            *number = self.row::<true>(batch, at, 0, ObjectId::to_raw(batch.objects[at].object));
        }
    }

    #[inline(always)]
    fn row<const SITE: bool>(
        &mut self,
        batch: &Batch,
        position: usize,
        epoch: u64,
        particular: u64,
    ) -> u32 {
        let common = common_features::<SITE>(batch, position);
        let own = Features { common, particular };
        let hash = (common ^ particular.rotate_left(11)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = (hash >> (u64::BITS - RECENT_BITS)) as usize;
        if (self.recent[slot].0, self.recent[slot].1) != (own, epoch) {
            self.recent[slot] = (own, epoch, self.look_up(batch, position));
        }
        self.recent[slot].2
    }

    #[inline(never)]
    pub fn look_up(&mut self, batch: &Batch, position: usize) -> u32 {
        let group = match self.key {
            Key::Line | Key::Symbol => self.places.group(batch, position, self.key),
            Key::Field => self.fields.group(batch, position),
            key => batch.access(position).group(key),
        };
        self.number_of(group)
    }

    pub fn number_of(&mut self, group: Group) -> u32 {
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
