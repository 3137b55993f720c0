//! `hmtt source`

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use hmtt_analysis::source::{SourceFile, SourceLine, Sources};
use hmtt_symbols::SourceText;

use crate::input::{self, Input};
use crate::terminal::{self, count, percent, print_line};

const MOST_DATA: usize = 3;

/// Show the busiest source lines, with their traffic and the data that they touch
#[derive(clap::Args)]
#[command(mut_arg("capture", |capture| capture.index(1)))]
pub struct Args {
    /// Only this source file, which is read from here if it has moved
    #[arg(index = 2, value_name = "FILE")]
    file: Option<PathBuf>,
    /// How many lines to show; 0 for all that have traffic [default: 10; all of FILE]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// How many lines to show before and after each
    #[arg(long, value_name = "N", default_value_t = 2)]
    context: u32,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut trace = args.input.open()?;
    let mut sources = input::with_progress(&mut trace, Sources::of)?;
    input::warn_of_missing_names(trace.catalogue());
    let moved =
        args.file.as_deref().map(|file| keep_only(file, &mut sources)).transpose()?.flatten();
    let top = args.top.or(args.file.is_none().then_some(10)).filter(|&top| top > 0);
    for (path, numbers) in sources.busiest(top.unwrap_or(usize::MAX)) {
        let file = &sources.files[path];
        let text = read(moved.unwrap_or(Path::new(path)), file.built_ns)?;
        print_lines(file, &numbers, &text, (args.context, sources.trust.accesses))?;
        print_line("")?;
    }
    if sources.files.is_empty() {
        print_line(
            "No access has a source line: build with -g, or see `hmtt report --by symbol`.",
        )?;
    } else {
        let share = percent(sources.without_line, sources.trust.accesses);
        print_line(&format!(
            "Without a source line: {share}, which `hmtt report --by symbol` shows."
        ))?;
    }
    input::print_trust(&sources.trust)?;
    Ok(ExitCode::SUCCESS)
}

/// Returns `file` if it stands in for the one at the recorded path.
fn keep_only<'a>(file: &'a Path, sources: &mut Sources) -> Result<Option<&'a Path>> {
    let real = file.canonicalize().ok();
    let is_it = |path: &str| {
        Path::new(path).ends_with(file)
            || real.is_some() && Path::new(path).canonicalize().ok() == real
    };
    let has_its_name = |path: &str| Path::new(path).file_name() == file.file_name();
    let paths = || sources.files.keys().map(String::as_str);
    let (is_recorded, namesakes) =
        (paths().any(is_it), Vec::from_iter(paths().filter(|it| has_its_name(it))));
    let known = || {
        Vec::from_iter(sources.busiest(usize::MAX).into_iter().take(10).map(|it| it.0)).join(", ")
    };
    match namesakes[..] {
        _ if is_recorded => {}
        [_] if real.is_some() => {}
        [] if sources.files.is_empty() => bail!("no access has a source line: build with -g"),
        [] => {
            bail!("no access has a line of {}; the busiest files are {}", file.display(), known())
        }
        _ => bail!(
            "{} is none of the recorded {}: name one of those",
            file.display(),
            namesakes.join(", ")
        ),
    }
    sources.files.retain(|path, _| if is_recorded { is_it(path) } else { has_its_name(path) });
    let is_gone =
        sources.files.len() == 1 && sources.files.keys().all(|path| !Path::new(path).exists());
    Ok((real.is_some() && (is_gone || !is_recorded)).then_some(file))
}

/// Prints the file's heading, and returns its lines, if they can be had.
fn read(path: &Path, built_ns: Option<i64>) -> io::Result<Vec<String>> {
    let SourceText { lines, flaw } = SourceText::read(path, built_ns);
    let shown = path.display();
    print_line(&flaw.map_or(shown.to_string(), |flaw| format!("{shown} {flaw}")))?;
    Ok(lines)
}

fn print_lines(
    file: &SourceFile,
    numbers: &[u32],
    text: &[String],
    (context, all): (u32, u64),
) -> io::Result<()> {
    let has = |figure: fn(&SourceLine) -> bool| file.lines.values().any(figure);
    let (has_used, has_weights) = (has(|it| it.used().is_some()), has(|it| it.weighted.is_some()));
    let figures = |line: &SourceLine| {
        let counts = [count(line.reads), count(line.writes), percent(line.accesses(), all)];
        let used = has_used.then(|| line.used().map(terminal::share).unwrap_or_default());
        Vec::from_iter(counts.into_iter().chain(used).chain(line.weighted.map(count)))
    };
    let mut header = vec!["reads", "writes", "share"];
    header.extend(has_used.then_some("used").into_iter().chain(has_weights.then_some("weighted")));
    let blank = || vec![String::new(); header.len()];

    let (mut rows, mut next) = (Vec::new(), 1);
    for &busy in numbers {
        let (first, last) = match text.len() as u32 {
            length if busy <= length => {
                (busy.saturating_sub(context), busy.saturating_add(context).min(length))
            }
            _ => (busy, busy),
        };
        if first > next && !rows.is_empty() {
            rows.push(Vec::new());
        }
        for number in first.max(next)..=last {
            let (line, code) = (file.lines.get(&number), text.get(number as usize - 1));
            let own = [number.to_string(), format!("| {}", code.map_or("", String::as_str))];
            rows.push([line.map_or_else(blank, figures), own.into()].concat());
            let data = line
                .filter(|_| numbers.binary_search(&number).is_ok())
                .map(data)
                .unwrap_or_default();
            rows.extend(data.into_iter().map(|text| [blank(), vec![String::new(), text]].concat()));
        }
        next = next.max(last.saturating_add(1));
    }
    header.extend(["line", ""]);
    terminal::print_table(&header, &rows)
}

fn data(line: &SourceLine) -> Vec<String> {
    let notable =
        line.data.iter().take(MOST_DATA).filter(|(.., accesses)| accesses * 100 >= line.accesses());
    let text = |(site, field, accesses): &(String, Option<String>, u64)| {
        let share = percent(*accesses, line.accesses());
        match field {
            Some(offset) if offset.starts_with('+') => format!("^ {share} {site} {offset}"),
            Some(field) => format!("^ {share} {field} of {site}"),
            None => format!("^ {share} {site}"),
        }
    };
    notable.map(text).collect()
}
