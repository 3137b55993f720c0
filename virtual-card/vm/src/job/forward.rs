//! The host's end of the standard streams.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{getpgrp, tcgetpgrp};

use super::messages::{self, CHUNK_SIZE, InputChunk, Output, OutputChunk};

pub fn input(port: UnixStream) -> io::Result<()> {
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut buffer = vec![0; CHUNK_SIZE];
    loop {
        let _ = poll(&mut [PollFd::new(input.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
        // Reading the terminal from the background would stop us, though the program never asked.
        if tcgetpgrp(&input).is_ok_and(|foreground| foreground != getpgrp()) {
            sleep(Duration::from_millis(200));
            continue;
        }
        match input.read(&mut buffer) {
            Ok(count @ 1..) => {
                messages::send(&port, &InputChunk::Some(buffer[..count].to_vec().into()))?
            }
            _ => return messages::send(&port, &InputChunk::None),
        }
    }
}

/// Calls `closed` for a stream that takes no more.
pub fn output(port: UnixStream, closed: impl Fn(Output, io::Error)) -> io::Result<()> {
    let mut port = BufReader::new(port);
    let mut open = vec![Output::Standard, Output::Error];
    while let Some((stream, bytes)) = messages::receive::<OutputChunk>(&mut port)? {
        let write = |file: &mut dyn Write| file.write_all(&bytes).and_then(|()| file.flush());
        let written = match stream {
            _ if !open.contains(&stream) => continue,
            Output::Standard => write(&mut io::stdout()),
            Output::Error => write(&mut io::stderr()),
        };
        if let Err(error) = written {
            open.retain(|&other| other != stream);
            closed(stream, error);
        }
    }
    Ok(())
}
