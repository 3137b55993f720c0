//! The rows that an access has by all the usual keys at once, for the price of one.

use hmtt_capture::AccessKind;
use hmtt_protocol::event::{Elements, StackId};
use rustc_hash::FxHashMap;

use super::batch::Batch;
use super::fields::Fields;
use super::keys::Key;
use super::needs::Needs;
use super::rows::{RowsOfKey, common_features};
use crate::names::{Catalogue, Field, Group, Object, ObjectId, Path, Source};

const RECENT_BITS: u32 = 14;

/// What some accesses have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Crossing {
    /// For each of [`Crossings::KEYS`], a place in [`Crossings::groups`]. An object that is not
    /// told apart has the row of its site.
    pub rows: [u32; Crossings::KEYS.len()],
    /// Of the object's allocation.
    pub stack: Option<StackId>,
    /// A place in [`Crossings::fields`].
    pub field: Option<u32>,
    /// Whether it is a process's own access to its data, as far as the capture tells.
    pub is_programs: bool,
    /// Whether the row by object is that of a site.
    pub is_pooled: bool,
}

/// All that decides a crossing. Zeros match no access.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Features {
    common: u64,
    instruction: u64,
    /// The object, or its stack if it is not told apart.
    object: u64,
    /// The offset in a typed element, the kind of access, and the state's epoch.
    rest: u64,
}

/// Which objects are told apart: the named and the largest. There may be billions of the others.
#[derive(Clone, Copy)]
pub struct LargeObjects(u32);

impl LargeObjects {
    pub fn at_most(most: u64, catalogue: &Catalogue) -> Self {
        let mut counts = [0; u64::BITS as usize + 1];
        let all = (0..catalogue.object_count() as usize).map(ObjectId::from_index);
        all.for_each(|id| counts[Self::class(&catalogue.object(id)) as usize] += 1);
        Self((0..counts.len()).take_while(|it| counts[*it..].iter().sum::<u64>() > most).count()
            as u32)
    }

    #[inline(always)]
    fn class(object: &Object) -> u32 {
        if object.name.is_some() { u64::BITS } else { object.size.max(1).ilog2() }
    }

    #[inline(always)]
    fn has(self, object: &Object) -> bool {
        Self::class(object) >= self.0
    }
}

/// It serves one thread of one pass.
pub struct Crossings {
    large: LargeObjects,
    keys: [RowsOfKey; Self::KEYS.len()],
    list: Vec<Crossing>,
    numbers: FxHashMap<Crossing, u32>,
    members: Fields,
    fields: Vec<Field>,
    field_numbers: FxHashMap<Path, Option<u32>>,
    recent: Box<[(Features, u32)]>,
    objects: Vec<Option<Object>>,
}

impl Crossings {
    pub const KEYS: [Key; 6] =
        [Key::Process, Key::Mapping, Key::Site, Key::Object, Key::Region, Key::Line];
    pub const PROCESS: usize = 0;
    pub const SITE: usize = 2;
    pub const OBJECT: usize = 3;
    pub const LINE: usize = 5;
    pub const NEEDS: Needs = Needs { code: true, ..Needs::OBJECTS };

    pub fn new(large: LargeObjects) -> Self {
        let (list, numbers, members, fields, field_numbers, objects) = Default::default();
        let (keys, recent) =
            (Self::KEYS.map(RowsOfKey::new), vec![Default::default(); 1 << RECENT_BITS].into());
        Self { large, keys, list, numbers, members, fields, field_numbers, recent, objects }
    }

    /// By number.
    pub fn list(&self) -> &[Crossing] {
        &self.list
    }

    /// Of the key that has this place in [`Self::KEYS`].
    pub fn groups(&self, key: usize) -> &[Group] {
        &self.keys[key].groups
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// Replaces `numbers` with the crossing of each access, whether it is selected or not.
    pub fn number(&mut self, batch: &Batch, numbers: &mut Vec<u32>) {
        // A loop of its own, so that the loads wait for memory side by side.
        self.objects.clear();
        let objects = batch.objects[..batch.records.len()].iter();
        self.objects.extend(objects.map(|it| Some(batch.catalogue.object(it.object?))));
        numbers.clear();
        let mut typed = (None, None);
        for position in 0..batch.records.len() {
            let own = self.features(batch, position, &mut typed);
            let mixed = own.common ^ own.instruction.rotate_left(11) ^ own.object.rotate_left(23);
            let hash = (mixed ^ own.rest.rotate_left(41)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let slot = (hash >> (u64::BITS - RECENT_BITS)) as usize;
            if self.recent[slot].0 != own {
                self.recent[slot] = (own, self.look_up(batch, position));
            }
            numbers.push(self.recent[slot].1);
        }
        for &position in batch.with_variables {
            if let Some(variable) = batch.kernel_variable(position) {
                let mut crossing = self.list[numbers[position] as usize];
                for key in [Self::SITE, Self::OBJECT] {
                    crossing.rows[key] = self.keys[key].number_of(Group::KernelVariable(variable));
                }
                numbers[position] = self.number_of(crossing);
            }
        }
    }

    /// `typed` is the last stack, and what its objects hold.
    #[inline(always)]
    fn features<'a>(
        &self,
        batch: &Batch<'a>,
        position: usize,
        typed: &mut (Option<StackId>, Option<&'a Elements>),
    ) -> Features {
        let kind = batch.details.kind(position);
        let mut own = Features {
            common: common_features::<true>(batch, position),
            instruction: batch.details.instruction_word(position).unwrap_or(0),
            object: 0,
            rest: batch.view.0.epoch << 32
                | u64::from(kind == Some(AccessKind::Device))
                | u64::from(kind == Some(AccessKind::Walk)) << 1
                | u64::from(batch.fetches_code(position)) << 2,
        };
        let Some(object) = &self.objects[position] else { return own };
        own.object = match self.large.has(object) {
            true => ObjectId::to_raw(batch.objects[position].object) << 1,
            false => object.stack.map_or(0, |stack| u64::from(stack.0) + 1) << 1 | 1,
        };
        let types = &batch.catalogue.types;
        if typed.0 != object.stack && batch.catalogue.has_types() {
            *typed = (object.stack, object.stack.and_then(|stack| types.elements.get(&stack)));
        }
        if let (Some(elements), Some(byte)) =
            (typed.1.filter(|_| !object.is_part), batch.details.byte(position))
        {
            let line = batch.pages[position].0 | batch.records[position].address().page_offset();
            let offset = (line + u64::from(byte)).wrapping_sub(object.vaddr.0);
            let offset = types.within(elements, object.size, offset).map_or(0, |it| it + 1);
            own.rest ^= offset << 3;
            // It has run into the epoch, so nothing else may match.
            if offset >= 1 << 29 {
                own.object = (batch.first + position as u64) << 1 | 1 << 63;
            }
        }
        own
    }

    #[inline(never)]
    fn look_up(&mut self, batch: &Batch, position: usize) -> u32 {
        let access = batch.access(position);
        let object = self.objects[position]
            .filter(|_| matches!(access.group(Key::Object), Group::Object(_)));
        let is_pooled = object.is_some_and(|it| !self.large.has(&it));
        let rows = std::array::from_fn(|key| match key {
            Self::OBJECT if is_pooled => self.keys[key].number_of(access.group(Key::Site)),
            _ => self.keys[key].look_up(batch, position),
        });
        let field = self.members.member(batch, position).and_then(|path| {
            *self.field_numbers.entry(path).or_insert_with_key(|path| {
                self.fields.push(batch.catalogue.types.describe(path)?);
                Some(self.fields.len() as u32 - 1)
            })
        });
        self.number_of(Crossing {
            rows,
            stack: object.and_then(|it| it.stack),
            field,
            is_programs: batch.is_data(position)
                && access.source == Source::Cpu
                && batch.is_in_kernel(position) != Some(true)
                && !batch.fetches_code(position)
                && self.keys[Self::LINE].groups[rows[Self::LINE] as usize] != Group::Tracer,
            is_pooled,
        })
    }

    fn number_of(&mut self, crossing: Crossing) -> u32 {
        *self.numbers.entry(crossing).or_insert_with(|| {
            self.list.push(crossing);
            self.list.len() as u32 - 1
        })
    }
}
