//! Shows how far `hmtt run` has come.

use std::time::{Duration, Instant};

use hmtt_vm::{Course, Progress};
use indicatif::ProgressBar;

use crate::terminal;

/// Where no spinner can be drawn, a line comes after so long, and then ever more seldom.
const FIRST_LINE: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

pub struct Meter {
    spinner: Option<ProgressBar>,
    began: Instant,
    next_line: Duration,
}

impl Meter {
    pub fn new() -> Self {
        Self { spinner: None, began: Instant::now(), next_line: FIRST_LINE }
    }

    pub fn show(&mut self, progress: Progress) {
        match (progress, self.spinner.as_ref().filter(|it| !it.is_hidden())) {
            (Progress::StartingGuest, _) => {
                self.spinner = Some(terminal::progress("starting the guest", None));
            }
            (Progress::ProgramStarted { shares_terminal }, _) => {
                self.began = Instant::now();
                // The program's output would be mixed up with the spinner.
                self.spinner.take_if(|_| shares_terminal);
            }
            (Progress::GuestEnded, _) => self.spinner = None,
            (Progress::Running(records, course), Some(spinner)) => {
                spinner.set_message(describe(records, course));
            }
            (Progress::Running(records, course), None) => {
                let elapsed = self.began.elapsed();
                if elapsed >= self.next_line {
                    self.next_line = elapsed + elapsed.min(LONGEST_SILENCE);
                    log::info!("after {} s: {}", elapsed.as_secs(), describe(records, course));
                }
            }
        }
    }
}

fn describe(records: u64, course: Course) -> String {
    let doing = if course.is_recording() { "tracing" } else { "skipping" };
    let (time, records) = (course.guest_time().as_secs_f64(), terminal::count(records));
    format!("{doing} at {time:.2} s of the guest's time, {records} bus records")
}
