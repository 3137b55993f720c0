//! What `init.sh` has left us: a port to the host, and a folder.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};

use hmtt_protocol::event::Event;

use crate::job::messages::{self, News};

/// In memory.
pub const OWN_FOLDER: &str = "/dev/hmtt";

/// The sending side of the control port.
#[derive(Clone)]
pub struct Host(Arc<Mutex<File>>);

impl Host {
    pub fn new(port: File) -> Self {
        Self(Arc::new(Mutex::new(port)))
    }

    pub fn tell(&self, news: &News<&Event>) -> io::Result<()> {
        messages::send(&*self.0.lock().expect("no sender panics"), news)
    }
}
