//! The daemon, and the card's signals, around the traced program.

use std::io;
use std::process::{Child, Command};

use anyhow::Result;
use hmtt_protocol::MarkerWindow;
use hmtt_protocol::event::{Event, EventSink, SinkError};
use hmtt_protocol::plugin::{Signal, WINDOW};
use hmtt_sync_user::{Options, Recorder, Target, Window};

use super::Host;
use crate::guest::Tracing;
use crate::guest::link::News;

pub struct Tracer(Recorder);

pub fn attach(how: &Tracing, host: Host) -> Result<Tracer> {
    let mut options = Options::new(Target::System);
    let layout = MarkerWindow { channel_mask: how.channel_mask, ..WINDOW };
    options.window = Some(Window { layout, kernel_address: None });
    Signal::Arm.send();
    Ok(Tracer(Recorder::attach(options, Box::new(host))?))
}

impl Tracer {
    /// The inner error is the program's failure to start.
    pub fn spawn(&self, command: &mut Command) -> Result<io::Result<Child>> {
        Signal::Record.send();
        Ok(Ok(self.0.spawn(command)?))
    }

    pub fn finish(self) -> Result<()> {
        Signal::Stop.send();
        self.0.finish()?;
        Signal::End.send();
        Ok(())
    }
}

impl EventSink for Host {
    fn send(&mut self, events: &mut Vec<Event>) -> Result<(), SinkError> {
        Ok(self.tell(&News::Events(std::mem::take(events)))?)
    }

    fn finish(&mut self) -> Result<(), SinkError> {
        Ok(())
    }
}
