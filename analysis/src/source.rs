//! The traffic of each line of source code, and the data that it touches.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hmtt_annotate::{Error, Key, Report, Row, Trace, Trust};

pub struct Sources {
    /// By path.
    pub files: BTreeMap<String, SourceFile>,
    /// The accesses of code that has no line.
    pub without_line: u64,
    pub trust: Trust,
}

#[derive(Default)]
pub struct SourceFile {
    /// When the oldest program that has its lines was written, in nanoseconds since 1970.
    pub built_ns: Option<i64>,
    pub lines: BTreeMap<u32, SourceLine>,
}

#[derive(Default)]
pub struct SourceLine {
    pub reads: u64,
    pub writes: u64,
    /// For samples, the accesses that they stand for.
    pub weighted: Option<u64>,
    /// Each site, its field if it has one, and its accesses. The most come first.
    pub data: Vec<(String, Option<String>, u64)>,
    /// The reads whose use is known, and the sum of their shares.
    judged: (u64, f64),
}

impl SourceLine {
    pub fn accesses(&self) -> u64 {
        self.reads + self.writes
    }

    pub fn used(&self) -> Option<f64> {
        (self.judged.0 > 0).then(|| self.judged.1 / self.judged.0 as f64)
    }

    fn add(&mut self, row: Row) {
        self.reads += row.reads;
        self.writes += row.writes;
        if let Some(used) = row.used {
            self.judged = (self.judged.0 + row.reads, self.judged.1 + used * row.reads as f64);
        }
        if let Some(samples) = row.samples {
            let own = samples.weighted_reads.saturating_add(samples.weighted_writes);
            self.weighted = Some(self.weighted.unwrap_or(0).saturating_add(own));
        }
        let [_, (_, site), (_, field)] = &row.names[..] else { return };
        // Without a type, the field's name repeats the site's.
        let field =
            Some(field.strip_prefix(site).unwrap_or(field).trim()).filter(|it| !it.is_empty());
        match self.data.iter_mut().find(|known| known.0 == *site && known.1.as_deref() == field) {
            Some(known) => known.2 += row.reads + row.writes,
            None => self.data.push((site.clone(), field.map(String::from), row.reads + row.writes)),
        }
    }
}

impl Sources {
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let Report { rows, trust, .. } =
            trace.measured_report([Key::Line, Key::Site, Key::Field].into())?;
        let (catalogue, mut sources) =
            (trace.catalogue(), Self { files: BTreeMap::new(), without_line: 0, trust });
        for row in rows {
            let place = catalogue.place(catalogue.parts(row.group)[0]);
            let Some((program, (path, line))) = place.and_then(|it| Some((it.file, it.source?)))
            else {
                sources.without_line += row.reads + row.writes;
                continue;
            };
            let file = sources.files.entry(path).or_default();
            file.built_ns =
                file.built_ns.into_iter().chain(catalogue.file(program).modified_ns).min();
            file.lines.entry(line).or_default().add(row);
        }
        let lines = sources.files.values_mut().flat_map(|file| file.lines.values_mut());
        lines.for_each(|line| line.data.sort_by_key(|(.., accesses)| Reverse(*accesses)));
        Ok(sources)
    }

    /// The numbers of the `count` busiest lines, in order, by file. The busiest file comes first.
    pub fn busiest(&self, count: usize) -> Vec<(&str, Vec<u32>)> {
        let weight = |line: &SourceLine| line.weighted.unwrap_or(line.accesses());
        let all = self.files.iter().flat_map(|(path, file)| {
            file.lines
                .iter()
                .map(move |(&number, line)| (Reverse(weight(line)), path.as_str(), number))
        });
        let (mut all, mut files) = (Vec::from_iter(all), Vec::<(&str, Vec<u32>)>::new());
        all.sort();
        for (_, path, number) in all.into_iter().take(count) {
            match files.iter_mut().find(|(known, _)| *known == path) {
                Some((_, numbers)) => numbers.push(number),
                None => files.push((path, vec![number])),
            }
        }
        files.iter_mut().for_each(|(_, numbers)| numbers.sort_unstable());
        files
    }
}
