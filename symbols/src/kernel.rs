//! The kernel's functions, from a list like `/proc/kallsyms`, which gives no sizes.

use hmtt_protocol::PAGE_SIZE;

struct Entry<'a> {
    address: u64,
    is_code: bool,
    name: &'a str,
    module: Option<&'a str>,
}

pub struct KernelSymbols<'a>(Vec<Entry<'a>>);

impl<'a> KernelSymbols<'a> {
    pub fn parse(list: &'a str) -> Self {
        let entry = |line: &'a str| {
            let mut words = line.split_ascii_whitespace();
            let address = u64::from_str_radix(words.next()?, 16).ok().filter(|it| *it != 0)?;
            let is_code = matches!(words.next()?, "t" | "T" | "w" | "W");
            let name = words.next()?;
            Some(Entry {
                address,
                is_code: is_code && !name.ends_with("_etext"),
                name,
                module: words.next(),
            })
        };
        let mut entries: Vec<_> = list.lines().filter_map(entry).collect();
        // The first at an address is the kernel's own choice among its names.
        entries.sort_by_key(|entry| entry.address);
        entries.dedup_by_key(|entry| entry.address);
        Self(entries)
    }

    pub fn function_at(&self, address: u64) -> Option<&'a str> {
        let next = self.0.partition_point(|entry| entry.address <= address);
        let (entry, next) = (self.0[..next].last()?, self.0.get(next));
        // What follows a module's last function may be code that was loaded later.
        let is_followed = next.is_some_and(|it| it.module == entry.module && it.is_code);
        let is_near = address / PAGE_SIZE == entry.address / PAGE_SIZE;
        let is_bounded = is_followed && address - entry.address < 16 * PAGE_SIZE;
        (entry.is_code && (is_bounded || is_near)).then_some(entry.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_ends_where_the_next_begins_or_with_its_page() {
        let list = "ffff0000 T first\nffff0000 T alias\nffff2000 t second\nffff2100 T _etext\n\
                    fffff000 t last\t[disk]\n0000 T hidden\n";
        let symbols = KernelSymbols::parse(list);
        let names = [0xffff_1fff, 0xffff_20ff, 0xffff_2100, 0xffff_f010, 0x1_0000_0000, 5];
        let expected = [Some("first"), Some("second"), None, Some("last"), None, None];
        assert_eq!(names.map(|address| symbols.function_at(address)), expected);
    }
}
