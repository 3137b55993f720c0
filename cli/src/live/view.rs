//! The terminal view, in the manner of `top`.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use hmtt_protocol::LINE_SIZE;
use hmtt_watch::{News, Status, Traffic};
use ratatui::crossterm::event::{self, KeyCode, KeyModifiers};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::prelude::{Layout, Line, Stylize, Text};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Sparkline, Table};
use ratatui::{DefaultTerminal, Frame};

use super::{Log, backlog, losses, pauses};
use crate::terminal::{count, percent, printable};

const FRAME_EVERY: Duration = Duration::from_millis(100);
/// Intervals and messages that are kept for the screen.
const KEPT: usize = 512;

pub struct View {
    title: String,
    /// Bytes a second in each interval. In both lists the newest comes first.
    bandwidth: VecDeque<u64>,
    messages: VecDeque<Line<'static>>,
}

impl View {
    pub fn new(capture: &Path) -> Self {
        let title = printable(&capture.display().to_string());
        Self { title, bandwidth: VecDeque::new(), messages: VecDeque::new() }
    }

    /// Returns when the user quits, or when the watcher fails.
    pub fn show(self, news: &Receiver<News>, log: &mut Log, stop: &AtomicBool) -> io::Result<()> {
        let outcome = ratatui::try_init().and_then(|screen| self.run(screen, news, log, stop));
        outcome.and(ratatui::try_restore())
    }

    fn run(
        mut self,
        mut screen: DefaultTerminal,
        news: &Receiver<News>,
        log: &mut Log,
        stop: &AtomicBool,
    ) -> io::Result<()> {
        while !stop.load(Ordering::Relaxed) && !wants_to_quit()? {
            screen.draw(|frame| self.draw(frame, &log.status))?;
            let next_frame = Instant::now() + FRAME_EVERY;
            while let Some(left) = next_frame.checked_duration_since(Instant::now()) {
                match news.recv_timeout(left) {
                    Ok(news) => log.take(&news).map(|()| self.take(news))?,
                    Err(RecvTimeoutError::Disconnected) if !log.status.ended => return Ok(()),
                    Err(RecvTimeoutError::Disconnected) => std::thread::sleep(left),
                    Err(RecvTimeoutError::Timeout) => {}
                }
            }
        }
        Ok(())
    }

    fn take(&mut self, news: News) {
        match news {
            News::Status(status) if status.interval_ns == 0 => {}
            News::Status(status) => {
                self.bandwidth.push_front(rate(status.total.recent, status.interval_ns) as u64);
            }
            News::Warning(warning) => self.messages.push_front(printable(&warning).yellow().into()),
            News::Alert(alert) => {
                let (time, doubt) =
                    (alert.time_ns as f64 / 1e9, if alert.certain { "" } else { "?" });
                let text = format!(
                    "{time:11.6} s  {:>12}  {}{doubt}",
                    alert.paddr.to_string(),
                    alert.message
                );
                self.messages.push_front(printable(&text).red().into());
            }
        }
        self.bandwidth.truncate(KEPT);
        self.messages.truncate(KEPT);
    }

    fn draw(&self, frame: &mut Frame, status: &Status) {
        let parts = [Length(3), Length(4), Fill(2), Fill(3), Fill(2)];
        let [head, history, processes, objects, alerts] =
            Layout::vertical(parts).areas(frame.area());
        frame.render_widget(self.heading(status), head);
        let shown = self.bandwidth.iter().take(history.width.into());
        let peak = shown.clone().max().copied().unwrap_or(0);
        let title = format!("Bandwidth, up to {:.1} MB/s", peak as f64 / 1e6);
        let sparkline = Sparkline::default().data(shown.rev()).block(section(title));
        frame.render_widget(sparkline.cyan(), history);
        frame.render_widget(table("Process", &status.processes, status), processes);
        frame.render_widget(table("Object", &status.objects, status), objects);
        let title =
            format!("Alerts: {}, repeats: {}", count(status.alerts), count(status.silenced));
        let messages = Text::from_iter(self.messages.iter().take(alerts.height.into()).cloned());
        frame.render_widget(Paragraph::new(messages).block(section(title)), alerts);
    }

    fn heading(&self, status: &Status) -> Text<'static> {
        let state = match status {
            Status { ended: true, .. } => "ended",
            Status { live: true, .. } => "live",
            Status { time_ns: 0, .. } => "starting",
            _ => "replay",
        };
        let time = status.time_ns as f64 / 1e9;
        let ([reads, writes], interval) = period(&status.total, status);
        let [read, written] = [reads, writes].map(|lines| rate([lines, 0], interval) / 1e6);
        let accesses = count(status.total.all.iter().sum());
        let paused = pauses(status).map_or(String::new(), |text| format!("; {text}"));
        let troubles: Vec<_> =
            status.behind.map(backlog).into_iter().chain(losses(status)).collect();
        Text::from_iter([
            Line::from(format!("hmtt watch {}: {state}, at {time:.3} s (q quits)", self.title))
                .bold(),
            format!("read {read:.1} MB/s, written {written:.1} MB/s, {accesses} accesses{paused}")
                .into(),
            if troubles.is_empty() {
                "nothing lost".into()
            } else {
                troubles.join("; ").yellow().into()
            },
        ])
    }
}

fn wants_to_quit() -> io::Result<bool> {
    while event::poll(Duration::ZERO)? {
        let key = event::read()?.as_key_press_event().map(|key| (key.code, key.modifiers));
        if let Some(
            (KeyCode::Char('q' | 'Q') | KeyCode::Esc, _)
            | (KeyCode::Char('c'), KeyModifiers::CONTROL),
        ) = key
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The counts and length of the latest interval, or at the end of the whole trace.
fn period(traffic: &Traffic, status: &Status) -> ([u64; 2], u64) {
    if status.ended {
        (traffic.all, status.counted_ns)
    } else {
        (traffic.recent, status.interval_ns)
    }
}

/// In bytes a second of the trace's time.
fn rate([reads, writes]: [u64; 2], nanoseconds: u64) -> f64 {
    ((reads + writes) * LINE_SIZE) as f64 * 1e9 / nanoseconds.max(1) as f64
}

fn section(title: String) -> Block<'static> {
    Block::new().borders(Borders::TOP).title(title + " ")
}

fn table(name: &'static str, rows: &[Traffic], status: &Status) -> Table<'static> {
    let row = |name: String, numbers: [String; 5]| {
        let numbers = numbers.map(|number| Line::from(number).right_aligned());
        Row::new([Line::from(name)].into_iter().chain(numbers))
    };
    let total = period(&status.total, status).0.iter().sum();
    let rows = rows.iter().map(|traffic| {
        let (counts, interval) = period(traffic, status);
        let numbers = [
            traffic.pid.map_or("-".into(), |pid| pid.to_string()),
            format!("{:.1}", rate(counts, interval) / 1e6),
            percent(counts.iter().sum(), total),
            count(traffic.all[0]),
            count(traffic.all[1]),
        ];
        row(printable(&traffic.name), numbers)
    });
    let header = row(name.into(), ["Pid", "MB/s", "Share", "Reads", "Writes"].map(String::from));
    let widths = [Fill(1), Length(7), Length(8), Length(7), Length(14), Length(14)];
    Table::new(rows, widths).header(header.reversed())
}
