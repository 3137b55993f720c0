//! The rows of a table by object, which are few however many objects there are.
//!
//! An object has a row if it has a name or fills a page. The others share that of their site.

use hmtt_annotate::{Batch, Catalogue, Group, Key, Object, ObjectId, ProcessId, Rows};
use hmtt_protocol::PAGE_SIZE;
use rustc_hash::FxHashMap;

/// Beyond this many rows, further objects are counted with their site whatever their size.
const MOST_ROWS: usize = 1 << 16;
const RECENT_OBJECTS: usize = 1 << 12;
const RECENT_BLOCKS: usize = 1 << 16;
const BLOCK: usize = u64::BITS as usize;

/// Says of 64 consecutive objects which ones can go to their site's row without a closer look.
#[derive(Clone, Copy)]
struct Block {
    number: usize,
    process: ProcessId,
    /// A bit for each that is small, has no name, and was allocated by `process`.
    small: u64,
}

pub(super) struct ObjectRows {
    groups: Vec<Group>,
    numbers: FxHashMap<Group, u32>,
    sites: Rows,
    site_numbers: Vec<u32>,
    /// For each row by site, the row of its small objects, once it has had one.
    shared: Vec<Option<u32>>,
    recent_blocks: Vec<Option<Block>>,
    /// An object, whether its access was selected, and its row.
    recent_objects: Vec<Option<(ObjectId, bool, u32)>>,
    /// How many objects got their row by an access that was not selected, and by one that was.
    /// Apart, so that what the filters leave out cannot use up the rows.
    given: [usize; 2],
}

fn deserves_row(object: &Object) -> bool {
    object.name.is_some() || object.size >= PAGE_SIZE
}

impl Block {
    #[cold]
    fn read(number: usize, catalogue: &Catalogue) -> Self {
        let object = |index| catalogue.object(ObjectId::from_index(index));
        let (first, end) = (number * BLOCK, catalogue.object_count() as usize);
        let process = object(first).process;
        let objects = (first..end.min(first + BLOCK)).map(object);
        let small = objects.map(|object| object.process == process && !deserves_row(&object));
        let small = small.rev().fold(0, |bits, is_small| bits << 1 | u64::from(is_small));
        Self { number, process, small }
    }
}

impl ObjectRows {
    pub fn new() -> Self {
        Self {
            groups: Vec::new(),
            numbers: FxHashMap::default(),
            sites: Rows::new(Key::Site),
            site_numbers: Vec::new(),
            shared: Vec::new(),
            recent_blocks: vec![None; RECENT_BLOCKS],
            recent_objects: vec![None; RECENT_OBJECTS],
            given: [0; 2],
        }
    }

    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// Replaces `numbers` with the row of each access.
    pub fn number(&mut self, batch: &Batch, numbers: &mut Vec<u32>) {
        self.sites.number(batch, &mut self.site_numbers);
        self.shared.resize(self.sites.groups().len(), None);
        numbers.clear();
        numbers.extend((0..batch.records.len()).map(|position| self.row(batch, position)));
    }

    #[inline(always)]
    fn row(&mut self, batch: &Batch, position: usize) -> u32 {
        let site = self.site_numbers[position] as usize;
        if let Some(id) = batch.objects[position].object {
            let is_selected = batch.selected[position];
            if let Some((recent, was_selected, row)) =
                self.recent_objects[id.index() % RECENT_OBJECTS]
                && (recent, was_selected) == (id, is_selected)
            {
                return row;
            }
            if !self.is_small(id, batch.owner(batch.owners[position]).process, batch.catalogue) {
                let row = self.row_of_object(id, batch, position);
                self.recent_objects[id.index() % RECENT_OBJECTS] = Some((id, is_selected, row));
                return row;
            }
        }
        self.shared[site].unwrap_or_else(|| self.row_of_site(site))
    }

    #[inline(always)]
    fn is_small(&mut self, id: ObjectId, user: Option<ProcessId>, catalogue: &Catalogue) -> bool {
        let number = id.index() / BLOCK;
        let block = match &mut self.recent_blocks[number % RECENT_BLOCKS] {
            Some(block) if block.number == number => block,
            other => other.insert(Block::read(number, catalogue)),
        };
        Some(block.process) == user && block.small >> (id.index() % BLOCK) & 1 == 1
    }

    #[inline(never)]
    fn row_of_object(&mut self, id: ObjectId, batch: &Batch, position: usize) -> u32 {
        if let Some(&row) = self.numbers.get(&Group::Object(id)) {
            return row;
        }
        let (object, access) = (batch.catalogue.object(id), batch.access(position));
        let given = &mut self.given[usize::from(access.selected)];
        let has_row = deserves_row(&object) && *given < MOST_ROWS;
        *given += usize::from(has_row);
        self.row_of(match (access.site, access.mapping) {
            _ if has_row => Group::Object(id),
            (Some(site), _) => Group::SomeObject(object.process, site),
            (None, mapping) => mapping.map_or(Group::Unknown, Group::Mapping),
        })
    }

    #[cold]
    fn row_of_site(&mut self, site: usize) -> u32 {
        let row = self.row_of(match self.sites.groups()[site] {
            Group::Site(process, site) => Group::SomeObject(process, site),
            Group::SharedSite(site) => Group::SomeSharedObject(site),
            group => group,
        });
        *self.shared[site].insert(row)
    }

    fn row_of(&mut self, group: Group) -> u32 {
        *self.numbers.entry(group).or_insert_with(|| {
            self.groups.push(group);
            self.groups.len() as u32 - 1
        })
    }
}
