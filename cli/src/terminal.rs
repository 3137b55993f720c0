//! Tables, JSON, progress and messages. Users' text is escaped here before a terminal sees it.

use std::io::{self, Write};
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use hmtt_files::is_unprintable;
pub use hmtt_files::printable;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Shows our own messages; `HMTT_LOG=debug` adds detail, and `HMTT_LOG=warn` leaves only trouble.
pub fn init_logging() {
    let wish = std::env::var("HMTT_LOG").unwrap_or("info".into());
    // The libraries' detail would bury ours.
    let filters = match wish.parse::<log::LevelFilter>() {
        Ok(level) => format!("{},hmtt={level}", level.min(log::LevelFilter::Error)),
        Err(_) => wish,
    };
    env_logger::Builder::new()
        .parse_filters(&filters)
        .format(|out, record| {
            let label = match record.level() {
                log::Level::Error => "error: ",
                log::Level::Warn => "warning: ",
                _ => "",
            };
            let lines: Vec<String> = record.args().to_string().lines().map(printable).collect();
            writeln!(out, "hmtt: {label}{}", lines.join("\n  "))
        })
        .init();
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Unlike `println!`, reports a closed pipe instead of panicking.
pub fn print_line(line: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(line))
}

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    let mut text = serde_json::to_vec_pretty(value)?;
    escape_json(&mut text, 0);
    text.push(b'\n');
    io::stdout().write_all(&text)
}

/// On one line, without its end.
pub fn append_json(text: &mut Vec<u8>, value: &impl serde::Serialize) -> io::Result<()> {
    let start = text.len();
    serde_json::to_writer(&mut *text, value)?;
    escape_json(text, start);
    Ok(())
}

pub fn json_line(value: &impl serde::Serialize) -> io::Result<String> {
    let mut text = Vec::new();
    append_json(&mut text, value)?;
    Ok(String::from_utf8_lossy(&text).into_owned() + "\n")
}

/// serde_json escapes only what lies below a space. The rest can stand nowhere but in a string.
fn escape_json(text: &mut Vec<u8>, start: usize) {
    if text[start..].iter().max().is_none_or(|&byte| byte <= b'~') {
        return;
    }
    let json = text.split_off(start);
    for character in String::from_utf8_lossy(&json).chars() {
        if character > '~' && is_unprintable(character) {
            text.extend(format!("\\u{:04x}", u32::from(character)).bytes());
        } else {
            text.extend(character.encode_utf8(&mut [0; 4]).bytes());
        }
    }
}

/// Columns whose cells all start like a number are aligned to the right.
pub fn print_table(header: &[&str], rows: &[Vec<String>]) -> io::Result<()> {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header.iter().map(|title| printable(title)));
    table.add_rows(rows.iter().map(|row| row.iter().map(|cell| printable(cell))));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        let mut cells = rows.iter().filter_map(|row| row.get(index)?.chars().next());
        if cells.all(|first| first.is_ascii_digit() || matches!(first, '-' | '+')) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    writeln!(io::stdout(), "{}", table.trim_fmt())
}

/// `1234567` as `1,234,567`.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn milliseconds(ns: u64) -> String {
    format!("{:.3} ms", ns as f64 / 1e6)
}

pub fn percent(part: u64, whole: u64) -> String {
    if whole == 0 { "-".into() } else { format!("{:.2}%", 100.0 * part as f64 / whole as f64) }
}

/// `0.125` as `12.5%`.
pub fn share(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// A bar, or a spinner while the length is unknown. Drawn only on a terminal, and gone once dropped.
pub fn progress(message: &'static str, length: Option<u64>) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "{msg} {wide_bar} {percent}%, {eta} left"),
        None => (ProgressBar::new_spinner(), "{spinner} {msg} ({elapsed})"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    let bar = bar.with_style(style).with_message(message).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

pub fn bytes(size: u64) -> String {
    indicatif::BinaryBytes(size).to_string().replace(".00", "")
}
