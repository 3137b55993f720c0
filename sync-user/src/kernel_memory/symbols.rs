//! The kernel's symbols, from `/proc/kallsyms`, which gives no sizes.

use std::ops::Range;

use hmtt_protocol::PhysAddr;
use hmtt_protocol::event::KernelVariables;

/// So many make one event.
const VARIABLES_AT_ONCE: usize = 2048;

pub struct Symbol<'a> {
    pub address: u64,
    pub is_code: bool,
    /// Without what the compiler adds to the name of a copy or of a static variable.
    pub name: &'a str,
}

/// In order. Empty where the kernel hides its addresses.
pub struct Symbols<'a>(pub Vec<Symbol<'a>>);

impl<'a> Symbols<'a> {
    pub fn parse(list: &'a str) -> Self {
        let symbol = |line: &'a str| {
            let mut words = line.split_ascii_whitespace();
            let address = u64::from_str_radix(words.next()?, 16).ok()?;
            let is_code = matches!(words.next()?, "t" | "T");
            let name = words.next()?.split('.').next().filter(|it| !it.starts_with("__pfx_"))?;
            Some(Symbol { address, is_code, name })
        };
        let mut all = Vec::from_iter(list.lines().filter_map(symbol));
        all.sort_by_key(|symbol| symbol.address);
        Self(if all.last().is_some_and(|last| last.address != 0) { all } else { Vec::new() })
    }

    pub fn address(&self, name: &str) -> Option<u64> {
        Some(self.0.iter().find(|symbol| symbol.name == name)?.address)
    }

    /// Those at these addresses, of which a copy lies at each of `bases`. Each reaches up to the next.
    pub fn variables(
        &self,
        kind: &str,
        range: Range<u64>,
        bases: &[PhysAddr],
    ) -> Vec<KernelVariables> {
        let within = Vec::from_iter(self.0.iter().filter(|symbol| range.contains(&symbol.address)));
        let places = within.chunk_by(|one, next| one.address == next.address).map(|same| {
            let name = same.iter().map(|it| it.name).find(|name| !marks_a_section(name));
            (same[0].address, name.unwrap_or_default())
        });
        let places = Vec::from_iter(places);
        let ends = places.iter().skip(1).map(|(start, _)| *start).chain([range.end]);
        let sized =
            Vec::from_iter(places.iter().zip(ends).map(|(&(start, name), end)| (start, end, name)));
        let event = |part: &[(u64, u64, &str)]| KernelVariables {
            kind: kind.into(),
            bases: bases.iter().map(|base| PhysAddr(base.0 + (part[0].0 - range.start))).collect(),
            sizes: part.iter().map(|(start, end, _)| (end - start) as u32).collect(),
            names: Vec::from_iter(part.iter().map(|(.., name)| *name)).join(" "),
        };
        sized.chunks(VARIABLES_AT_ONCE).map(event).collect()
    }
}

/// The linker's own symbols, behind which lies data that has none.
fn marks_a_section(name: &str) -> bool {
    let starts = ["__start_", "__stop_", "__end_", "__bss_", "__per_cpu_start", "_sdata", "_edata"];
    starts.iter().any(|start| name.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_reaches_up_to_the_next_and_a_section_mark_names_none() {
        let list = "1000 D _sdata\n1000 D first\n1040 d count.3\n1048 D __start_tables\n1100 B last\n1200 B beyond\n";
        let [found] = &Symbols::parse(list).variables("k", 0x1000..0x1180, &[PhysAddr(64)])[..]
        else {
            panic!()
        };
        assert_eq!(
            (&*found.names, &found.sizes[..]),
            ("first count  last", &[64, 8, 0xb8, 0x80][..])
        );
        assert!(Symbols::parse("0000 D hidden\n0000 T too\n").0.is_empty());
    }
}
