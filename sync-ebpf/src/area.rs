//! Finds the VMA around an address.

use hmtt_hook_abi::Area;

use crate::kernel::{self, DONE, field, read};
use crate::path::hmtt_area_name;
use crate::shared::layout;

const GROWS_DOWN: u64 = 0x100;
const TREE_HEIGHT: u32 = 12;
/// Where a pointer to a node has the node's type. These are macros, which BTF does not have.
const TYPE_SHIFT: u64 = 3;
const TYPE_MASK: u64 = 15;

struct Search {
    address: u64,
    /// A tagged node of the maple tree, and in the end a VMA or 0.
    entry: u64,
    /// The last address that `entry` covers.
    last: u64,
}

/// Describes the VMA that holds `address`, and returns where it ends. In a gap, returns where that
/// ends.
///
/// `bpf_find_vma` would need a task and the `mmap_lock`, which most hooks' callers hold. Without
/// the lock the tree may be rewritten under the search, so the result is checked.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_describe(mm: u64, address: u64, area: *mut Area) -> u64 {
    let Some(area) = kernel::lent(area) else { return 0 };
    let mut search = Search { address, entry: field!(mm, mm_tree_root), last: u64::MAX };
    kernel::repeat(TREE_HEIGHT, &mut search, descend);
    kernel::clear(area);
    let vma = search.entry;
    if vma == 0 {
        return search.last.saturating_add(1);
    }
    let (start, end) = (field!(vma, vma_start), field!(vma, vma_end));
    if field!(vma, vma_mm) != mm || !(start..end).contains(&address) {
        return 0;
    }
    (area.start, area.end) = (start, end);
    area.page_offset = field!(vma, vma_pgoff);
    let flags = field!(vma, vma_flags);
    area.flags = flags & (Area::WRITE | Area::EXECUTE | Area::MAY_SHARE | Area::HUGETLB);
    area.name = if field!(vma, vma_ops) != 0 {
        hmtt_area_name(vma)
    } else if start < field!(mm, mm_brk) && end > field!(mm, mm_start_brk) {
        Area::HEAP
    } else if flags & GROWS_DOWN != 0 {
        Area::STACK
    } else {
        Area::ANONYMOUS
    };
    end
}

extern "C" fn descend(_: u32, search: &mut Search) -> u64 {
    if search.entry == 0 {
        return DONE;
    }
    let node_type = (search.entry >> TYPE_SHIFT) & TYPE_MASK;
    let (pivots, slots) = match node_type == layout!(maple_with_gaps) {
        true => (layout!(maple_gap_pivots), layout!(maple_gap_slots)),
        false => (layout!(maple_pivots), layout!(maple_slots)),
    };
    // The slots follow the pivots.
    let count = (slots - pivots) / 8;
    let pivots = (search.entry & !(layout!(maple_node_size) - 1)) + pivots;
    let slot = hmtt_first_pivot(pivots, search.address).min(count);
    search.entry = read(pivots + 8 * (count + slot));
    if search.entry == 0 && slot < count {
        search.last = read(pivots + 8 * slot);
    }
    kernel::done_if(node_type == layout!(maple_leaf))
}

/// The position of the first of 15 pivots that is not below `address`. A zero ends the node.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hmtt_first_pivot(pivots: u64, address: u64) -> u64 {
    let below = address.saturating_sub(1);
    let pivots = read::<[u64; 15]>(pivots);
    pivots.iter().position(|pivot| pivot.wrapping_sub(1) >= below).unwrap_or(15) as u64
}
