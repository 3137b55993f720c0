//! Reads the `/tmp/perf-PID.map` in which node and others list the code that they compile.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use hmtt_protocol::event::{Body, Code, Compiled, CompiledPiece, Event, KernelEvent, ProgramEvent};
use hmtt_protocol::{SpaceId, VirtAddr};
use rangemap::RangeSet;

use crate::open_regular;

const LARGEST: u64 = 256 << 20;
const LONGEST_NAME: usize = 1024;
/// With their longest names, so many still fit an event.
const MOST_PIECES: usize = 1 << 11;

pub struct PerfMaps {
    /// A list that was last changed earlier is another run's. In seconds since 1970.
    since: i64,
    /// The pid of each address space that has had code outside files, and where.
    spaces: BTreeMap<u32, (u32, RangeSet<u64>)>,
}

impl PerfMaps {
    pub fn new(since: i64) -> Self {
        Self { since, spaces: BTreeMap::new() }
    }

    #[inline]
    pub fn see(&mut self, event: &Event) {
        if let Body::Kernel(KernelEvent::Mapping { space, vaddr, size, mapping }) = &event.body
            && mapping.executable
            && !mapping.name.starts_with('/')
            && !mapping.name.starts_with("[v")
            && let range = (vaddr.0..vaddr.0.saturating_add(*size))
            && !range.is_empty()
        {
            self.spaces.entry(space.0).or_insert((event.pid, RangeSet::new())).1.insert(range);
        }
    }

    /// To be called once the processes have written all.
    pub fn read(self) -> Vec<ProgramEvent> {
        let mut events = Vec::new();
        for (space, (pid, code)) in self.spaces {
            let (path, mut bytes) = (format!("/tmp/perf-{pid}.map"), Vec::new());
            let is_recent = |file: &Metadata| file.ctime() >= self.since;
            let Some(file) = open_regular(path.as_ref(), is_recent) else { continue };
            let is_small = file.metadata().is_ok_and(|it| it.len() <= LARGEST);
            if !is_small || file.take(LARGEST).read_to_end(&mut bytes).is_err() {
                let flaw = format!("{path} is over 256 MiB or unreadable, so it names no code.");
                events
                    .push(ProgramEvent::Code(Code { flaw: Some(flaw), ..Code::default() }.into()));
                continue;
            }
            // The pid may have been another process's, whose code lay elsewhere.
            let text = String::from_utf8_lossy(&bytes);
            let own = Vec::from_iter(entries(&text).filter(|(start, ..)| code.contains(start)));
            events.extend(own.chunks(MOST_PIECES).map(|some| event(SpaceId(space), some)));
        }
        events
    }
}

/// Each line has a start and a size in hexadecimal, and a name. A last line that is still being
/// written has no end.
fn entries(text: &str) -> impl Iterator<Item = (u64, u64, &str)> {
    fn number(line: &str) -> Option<(u64, &str)> {
        let (word, rest) = line.trim_start().split_once([' ', '\t'])?;
        let digits = word.trim_start_matches("0x").trim_start_matches("0X");
        Some((u64::from_str_radix(digits, 16).ok()?, rest))
    }
    text.trim_start_matches('\u{feff}').split_inclusive('\n').filter_map(|line| {
        let (start, rest) = number(line.strip_suffix('\n')?)?;
        let (size, name) = number(rest).map(|(size, name)| (size, name.trim()))?;
        (!name.is_empty()).then(|| (start, size, &name[..name.floor_char_boundary(LONGEST_NAME)]))
    })
}

fn event(space: SpaceId, entries: &[(u64, u64, &str)]) -> ProgramEvent {
    let piece = |(&(start, size, _), symbol)| CompiledPiece {
        vaddr: VirtAddr(start),
        size,
        symbol,
        function: symbol,
        source: None,
    };
    ProgramEvent::Compiled(Box::new(Compiled {
        space: Some(space),
        texts: entries.iter().map(|(.., name)| (*name).into()).collect(),
        pieces: entries.iter().zip(0..).map(piece).collect(),
    }))
}

#[cfg(test)]
mod tests {
    use super::entries;

    #[test]
    fn lists_are_read_as_each_runtime_writes_them() {
        let text = "\u{feff}7f00 1a JS:*walk /a b.js:3:14\r\n\n# a title\n\
                    0x00007F40\t0X0000000000000020   long Walk.sum(long[][])\n7f80 10 \n7fc0 8 cut";
        let expected =
            [(0x7f00, 26, "JS:*walk /a b.js:3:14"), (0x7f40, 32, "long Walk.sum(long[][])")];
        assert_eq!(Vec::from_iter(entries(text)), expected);
    }

    #[test]
    fn any_text_gives_only_names_of_its_own() {
        let mut random = fastrand::Rng::with_seed(19);
        let words = ["0x", "f", "ffffffffffffffff", " ", "\t", "\n", "\r", "é", "-"];
        for _ in 0..2000 {
            let text = String::from_iter((0..30).map(|_| random.choice(words).unwrap()));
            assert!(entries(&text).all(|(.., name)| text.contains(name) && !name.contains('\n')));
        }
    }
}
