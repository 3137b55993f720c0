//! Each process's heap objects, by the calls of its allocator.

use std::collections::BTreeMap;

use hmtt_protocol::{LINE_SIZE, VirtAddr};
use hmtt_vm_abi::{Definition, HeapObject};
use rustc_hash::FxHashMap;

use super::legend::Legend;

#[derive(Clone, Copy)]
struct Block {
    size: u64,
    calls: u32,
    /// Once a record has named it.
    number: Option<u32>,
}

#[derive(Default)]
pub struct Heaps {
    /// By process and start. One whose allocator has not been seen has no entry.
    blocks: FxHashMap<u32, BTreeMap<u64, Block>>,
    calls: FxHashMap<Vec<u16>, u32>,
}

impl Heaps {
    pub fn allocate(
        &mut self,
        process: u32,
        (start, size): (VirtAddr, u64),
        calls: Vec<u16>,
        legend: &mut Legend,
    ) {
        let define = |calls: &Vec<u16>| legend.define(&Definition::Calls(calls.clone()));
        let calls = *self.calls.entry(calls).or_insert_with_key(define);
        self.blocks
            .entry(process)
            .or_default()
            .insert(start.0, Block { size, calls, number: None });
    }

    pub fn free(&mut self, process: u32, start: VirtAddr) {
        self.blocks.entry(process).and_modify(|blocks| _ = blocks.remove(&start.0));
    }

    pub fn inherit(&mut self, parent: u32, child: u32) {
        let copy = self.blocks.get(&parent).cloned();
        self.blocks.extend(copy.map(|blocks| (child, blocks)));
    }

    pub fn end(&mut self, process: u32) {
        self.blocks.remove(&process);
    }

    /// A prefetch has no byte.
    pub fn at(
        &mut self,
        process: u32,
        address: VirtAddr,
        has_byte: bool,
        legend: &mut Legend,
    ) -> HeapObject {
        let Some(blocks) = self.blocks.get_mut(&process) else { return HeapObject::Unseen };
        let line = address.0 & !(LINE_SIZE - 1);
        let bytes = if has_byte { address.0..address.0 + 1 } else { line..line + LINE_SIZE };
        let (mut numbers, mut fills_line) = (Vec::new(), false);
        let before = blocks.range_mut(..bytes.end).rev();
        for (&start, block) in
            before.take_while(|(start, it)| **start + it.size.max(1) > bytes.start)
        {
            let Block { size, calls, .. } = *block;
            let define = || legend.define(&Definition::Object { start, size, calls });
            numbers.extend((size > 0).then(|| *block.number.get_or_insert_with(define)));
            fills_line |= start <= line && line + LINE_SIZE <= start + size;
        }
        match numbers[..] {
            [] => HeapObject::None,
            [number] if fills_line => HeapObject::FillsTheLine(number),
            [number] if has_byte => HeapObject::AtTheByte(number),
            _ => HeapObject::InTheLine(legend.define(&Definition::Line(numbers))),
        }
    }
}
