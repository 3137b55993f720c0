//! Reads the rules file, keeping each value's place so that a refusal can name its line.

use std::path::Path;
use std::time::Duration;

use hmtt_files::quantity;
use hmtt_protocol::{PhysAddr, VirtAddr};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::rule::{Memory, Rule};
use super::set::{Limit, Rules};
use super::symbol::Symbol;
use super::who::Who;
use crate::error::Error;

const LARGEST_FILE: u64 = 1 << 20;
const MOST_RULES: usize = 1000;
const MEMORY_KEYS: [&str; 6] = ["physical", "virtual", "symbol", "object", "site", "sensitive"];

struct Problem {
    /// A byte offset.
    at: usize,
    cause: String,
}

type Result<T, E = Problem> = std::result::Result<T, E>;

impl Rules {
    /// A symbol's `file` is found from the folder of `path`.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let text = hmtt_files::read_text(path, LARGEST_FILE)
            .map_err(|cause| Error::File { path: path.into(), cause })?;
        parse(&text, path.parent().unwrap_or(Path::new(""))).map_err(|problem| {
            let before = text.get(..problem.at).unwrap_or(&text);
            let line = 1 + before.matches('\n').count();
            Error::Rules { path: path.into(), line, cause: problem.cause }
        })
    }
}

fn parse(text: &str, folder: &Path) -> Result<Rules> {
    let document = DeTable::parse(text).map_err(|error| Problem {
        at: error.span().map_or(0, |span| span.start),
        cause: format!("{}{}", error.message(), hmtt_files::typographic_hint(text, &error)),
    })?;
    let keys = ["rule", "repeat_after", "reload", "hammer", "late_dma"];
    let top = Section::new(0, document.get_ref(), &keys)?;
    let mut rules = Rules::default();
    for value in top.get("rule").map_or(Vec::new(), Value::items) {
        let rule = rule(value, folder)?;
        if rules.rules.len() == MOST_RULES {
            return Err(value.problem(format!("a file holds at most {MOST_RULES} rules")));
        }
        if rules.rules.iter().any(|earlier| earlier.name == rule.name) {
            return Err(value.problem(format!("an earlier rule is named {:?} too", rule.name)));
        }
        rules.rules.push(rule);
    }
    rules.repeat_after = top.or("repeat_after", Value::duration, rules.repeat_after)?;
    rules.reload = top.detector("reload", &["reads", "window"], |section| {
        let count = section.or("reads", Value::count, Rules::RELOAD.count)?;
        Ok(Limit { count, window: section.or("window", Value::window, Rules::RELOAD.window)? })
    })?;
    rules.hammer = top.detector("hammer", &["activations"], |section| {
        section.or("activations", Value::count, Rules::HAMMER)
    })?;
    rules.late_dma = top.detector("late_dma", &["window"], |section| {
        section.or("window", Value::window, Rules::LATE_DMA)
    })?;
    Ok(rules)
}

fn rule(value: Value, folder: &Path) -> Result<Rule> {
    let keys = ["name", "process", "size", "file", "read", "write"];
    let section = value.section(&[&MEMORY_KEYS[..], &keys].concat())?;
    let name = section.need("name", "a rule")?.text()?;
    let memory = memory(&section, folder)?;
    let process = section.get("process").map(Value::process).transpose()?;
    let allowed = |key| {
        let list = match memory {
            Memory::Physical(..) => section.need(key, "physical memory, having no owner,")?,
            _ => match section.get(key) {
                Some(list) => list,
                None => return Ok(vec![Who::Owner]),
            },
        };
        list.allowed(key == "write", matches!(memory, Memory::Physical(..)))
    };
    Ok(Rule { read: allowed("read")?, write: allowed("write")?, name, memory, process })
}

fn memory(section: &Section, folder: &Path) -> Result<Memory> {
    let given: Vec<_> =
        MEMORY_KEYS.iter().filter_map(|key| Some((*key, section.get(key)?))).collect();
    let [(key, value)] = given[..] else {
        let cause = format!("a rule needs exactly one of {}", MEMORY_KEYS.join(", "));
        return Err(Problem { at: section.at, cause });
    };
    let misplaced = [
        ("size", !matches!(key, "physical" | "virtual")),
        ("file", key != "symbol"),
        ("process", key == "physical"),
    ];
    for (other, _) in misplaced.into_iter().filter(|(_, misplaced)| *misplaced) {
        if let Some(value) = section.get(other) {
            return Err(value.problem(format!("`{other}` has no meaning beside `{key}`")));
        }
    }
    let range = || {
        let size = section.need("size", "a range")?;
        match (value.read(quantity::address)?, size.read(quantity::size)?) {
            (start, bytes) if bytes > 0 && start.checked_add(bytes).is_some() => Ok((start, bytes)),
            _ => Err(size.problem("the range is empty, or ends beyond the last address")),
        }
    };
    Ok(match key {
        "physical" => range().map(|(start, size)| Memory::Physical(PhysAddr(start), size))?,
        "virtual" => {
            section.need("process", "a virtual range")?;
            range().map(|(start, size)| Memory::Virtual(VirtAddr(start), size))?
        }
        "symbol" => {
            let path = folder.join(section.need("file", "a symbol")?.text()?);
            Memory::Symbol(value.read(|name| Symbol::find(&path, name))?)
        }
        "object" => Memory::Object(value.text()?),
        "site" => Memory::Site(value.text()?),
        _ => Memory::Sensitive(value.text()?),
    })
}

/// A table whose keys are all known, in any letter case and with `-` for `_`.
struct Section<'a> {
    at: usize,
    entries: Vec<(String, Value<'a>)>,
}

impl<'a> Section<'a> {
    fn new(at: usize, table: &'a DeTable<'a>, known: &[&str]) -> Result<Self> {
        let mut section = Self { at, entries: Vec::new() };
        for (typed, value) in table {
            let key = typed.get_ref().to_lowercase().replace('-', "_");
            let cause = if !known.contains(&key.as_str()) {
                format!("`{}` is unknown here; the keys are {}", typed.get_ref(), known.join(", "))
            } else if section.get(&key).is_some() {
                format!("`{key}` is spelled in two ways; use one")
            } else {
                section.entries.push((key, Value(value)));
                continue;
            };
            return Err(Problem { at: typed.span().start, cause });
        }
        Ok(section)
    }

    fn get(&self, key: &str) -> Option<Value<'a>> {
        self.entries.iter().find(|(name, _)| name == key).map(|(_, value)| *value)
    }

    fn need(&self, key: &str, what: &str) -> Result<Value<'a>> {
        self.get(key).ok_or_else(|| Problem { at: self.at, cause: format!("{what} needs `{key}`") })
    }

    fn or<T>(&self, key: &str, read: fn(Value<'a>) -> Result<T>, default: T) -> Result<T> {
        self.get(key).map_or(Ok(default), read)
    }

    fn detector<T>(
        &self,
        name: &str,
        keys: &[&str],
        read: impl Fn(&Self) -> Result<T>,
    ) -> Result<Option<T>> {
        let empty = Self { at: 0, entries: Vec::new() };
        let keys = [&["enabled"], keys].concat();
        let section = self.get(name).map_or(Ok(empty), |value| value.section(&keys))?;
        let limits = read(&section)?;
        Ok(section.or("enabled", Value::switch, true)?.then_some(limits))
    }
}

#[derive(Clone, Copy)]
struct Value<'a>(&'a Spanned<DeValue<'a>>);

impl<'a> Value<'a> {
    fn problem(self, cause: impl ToString) -> Problem {
        Problem { at: self.0.span().start, cause: cause.to_string() }
    }

    fn section(self, known: &[&str]) -> Result<Section<'a>> {
        match self.0.get_ref() {
            DeValue::Table(table) => Section::new(self.0.span().start, table, known),
            _ => Err(self.problem(format!("expected a table with the keys {}", known.join(", ")))),
        }
    }

    /// A single value counts as a list of one.
    fn items(self) -> Vec<Self> {
        match self.0.get_ref() {
            DeValue::Array(items) => items.iter().map(Self).collect(),
            _ => vec![self],
        }
    }

    /// Numbers and words are read alike with and without quotes.
    fn text(self) -> Result<String> {
        match self.0.get_ref() {
            DeValue::String(text) if !text.trim().is_empty() => Ok(text.trim().into()),
            DeValue::String(_) => Err(self.problem("the text is empty")),
            DeValue::Integer(number) => u64::from_str_radix(number.as_str(), number.radix())
                .map(|number| number.to_string())
                .map_err(|_| self.problem("the number is negative or too large")),
            DeValue::Float(number) => Ok(number.as_str().into()),
            DeValue::Boolean(truth) => Ok(truth.to_string()),
            other => Err(self.problem(format!("expected one value, not a {}", other.type_str()))),
        }
    }

    fn read<T, E: ToString>(self, parse: impl Fn(&str) -> std::result::Result<T, E>) -> Result<T> {
        parse(&self.text()?).map_err(|cause| self.problem(cause))
    }

    fn duration(self) -> Result<Duration> {
        self.read(quantity::duration)
    }

    fn window(self) -> Result<Duration> {
        let long_enough = Some(self.duration()?).filter(|time| *time >= Duration::from_micros(100));
        long_enough.ok_or_else(|| self.problem("a window lasts at least 100us"))
    }

    fn count(self) -> Result<u32> {
        self.read(|text| match text.replace('_', "").parse::<f64>() {
            Ok(count) if count.fract() == 0.0 && (2.0..=1e9).contains(&count) => Ok(count as u32),
            _ => {
                Err(format!("{text:?} is not a whole number from 2 to 1000000000, in plain digits"))
            }
        })
    }

    fn switch(self) -> Result<bool> {
        self.read(|text| match text.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(format!("{text:?} is neither true nor false")),
        })
    }

    fn process(self) -> Result<Who> {
        match self.read(Who::parse)? {
            who @ (Who::Process(_) | Who::Pid(_)) => Ok(who),
            other => Err(self.problem(format!("`process` is a name or a process id, not {other}"))),
        }
    }

    fn allowed(self, writes: bool, ownerless: bool) -> Result<Vec<Who>> {
        let nobody =
            |item: &Self| item.text().is_ok_and(|text| text.eq_ignore_ascii_case("nobody"));
        let entry = |item: Self| match item.read(Who::parse)? {
            who if writes && who.is_momentary() => Err(item.problem(format!(
                "`write` cannot name {who}: a write reaches the bus when its line is evicted, \
                 so only its process is known"
            ))),
            Who::Owner if ownerless => Err(item.problem("physical memory has no owner")),
            who => Ok(who),
        };
        self.items().into_iter().filter(|item| !nobody(item)).map(entry).collect()
    }
}
