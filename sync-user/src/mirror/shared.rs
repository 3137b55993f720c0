//! The page tables that processes share for a hugetlb file.
//!
//! The kernel only ever adds to such a table: before it removes a page, it takes the table from that
//! process. So a page that one user has been seen to gain, all have gained.

use std::collections::VecDeque;

use hmtt_hook_abi::{Cause, Observation, entry};
use hmtt_protocol::event::Event;
use hmtt_protocol::{Nanos, PAGE_SIZE};
use rustc_hash::FxHashMap;

use super::space::Space;
use crate::stamp::Stamp;

/// With the file and the offset in it, since the frame may be used again unseen.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    paddr: u64,
    file: u64,
    page_offset: u64,
}

/// A space, and the first address that the table translates in it.
pub type User = (u32, u64);

struct Table {
    /// The entries, without their rights.
    known: Vec<u64>,
    users: VecDeque<User>,
    last_look: Nanos,
}

#[derive(Default)]
pub struct SharedTables(FxHashMap<Key, Table>);

type Spaces = FxHashMap<u32, Space>;

impl Table {
    fn drop_former_users(&mut self, paddr: u64, spaces: &Spaces) {
        let directory = |(id, vaddr): &User| spaces.get(id)?.directory(*vaddr);
        self.users.retain(|user| directory(user) == Some(paddr));
    }
}

impl SharedTables {
    /// Passes on to the other users what the space `id` has just observed of a whole table.
    pub fn spread(
        &mut self,
        id: u32,
        stamp: Stamp,
        seen: &Observation,
        entries: &[u64],
        spaces: &mut Spaces,
        emit: &mut impl FnMut(Event),
    ) {
        let page_offset = seen.area.page_offset + (seen.vaddr - seen.area.start) / PAGE_SIZE;
        let key = Key { paddr: seen.tables[1], file: seen.area.name, page_offset };
        let table = self.0.entry(key).or_insert_with(|| Table {
            known: vec![0; entries.len()],
            users: VecDeque::new(),
            last_look: stamp.time,
        });
        table.drop_former_users(key.paddr, spaces);
        let since = std::mem::replace(&mut table.last_look, stamp.time);
        let is_sweep = seen.cause == Cause::Sweep as u16;
        let span = Nanos(if is_sweep { stamp.time.0.saturating_sub(since.0) } else { 0 });
        for (index, (known, &value)) in (0..).zip(table.known.iter_mut().zip(entries)) {
            if std::mem::replace(known, value & entry::ADDRESS) == value & entry::ADDRESS {
                continue;
            }
            for &(other, start) in table.users.iter().filter(|user| **user != (id, seen.vaddr)) {
                let Some(space) = spaces.get_mut(&other) else { continue };
                let stamp = space.in_order(Stamp { pid: space.pid, tid: 0, ..stamp });
                let stamp = Stamp { span: stamp.span.max(span), ..stamp };
                space.gain_huge_page(stamp, start + (index << entry::shift(2)), value, emit);
            }
        }
        if !table.users.contains(&(id, seen.vaddr)) {
            table.users.push_back((id, seen.vaddr));
        }
    }

    /// One user of each table, by turns, and when the table was last seen. No hook tells what a
    /// process that is not followed has added, nor always that the table was taken from a user.
    pub fn next_looks(&mut self, spaces: &Spaces) -> Vec<(User, Nanos)> {
        let mut looks = Vec::new();
        self.0.retain(|key, table| {
            table.drop_former_users(key.paddr, spaces);
            let Some(user) = table.users.pop_front() else { return false };
            table.users.push_back(user);
            looks.push((user, table.last_look));
            true
        });
        looks
    }
}
