//! The guest's end of the standard streams: a terminal where the host has one, or else a pipe.

use std::fs::File;
use std::io::{self, BufReader, PipeReader, PipeWriter, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::process::Command;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{self, LocalFlags, OutputFlags, SetArg};

use crate::job::description::{Input, Job};
use crate::job::messages::{self, CHUNK_SIZE, InputChunk, Output, OutputChunk};

/// What the output's thread reads from its pipe: the number of a stream to close, or this.
const FINISH: u8 = u8::MAX;
const CONTROL_D: u8 = 4;
/// More than a pipe holds, so all that the program wrote is passed on; but not all that a process
/// which it left behind goes on writing.
const LAST_CHUNKS: usize = 1024;

pub struct Pumps {
    output: JoinHandle<io::Result<()>>,
    closer: Closer,
}

#[derive(Clone)]
pub struct Closer(Arc<PipeWriter>);

impl Closer {
    pub fn close(&self, stream: Output) {
        let _ = (&*self.0).write_all(&[stream as u8]);
    }
}

impl Pumps {
    pub fn closer(&self) -> Closer {
        self.closer.clone()
    }

    /// Passes on what the program has written, without waiting for processes that outlive it.
    pub fn finish(self) -> io::Result<()> {
        (&*self.closer.0).write_all(&[FINISH])?;
        self.output.join().expect("the pump does not panic")
    }
}

pub fn connect(job: &Job, command: &mut Command, port: File) -> io::Result<Pumps> {
    let streams = &job.streams;
    let mut terminal: Option<(OwnedFd, OwnedFd)> = None;
    // Our end, then the program's.
    let mut channel = |is_terminal: bool, to_program: bool| -> io::Result<(File, OwnedFd)> {
        let (ours, theirs): (OwnedFd, OwnedFd) = if is_terminal {
            let ends = terminal.take().map_or_else(|| open_terminal(streams.terminal_size), Ok)?;
            let (ours, theirs) = terminal.insert(ends);
            (ours.try_clone()?, theirs.try_clone()?)
        } else {
            let (reader, writer) = io::pipe()?;
            if to_program { (writer.into(), reader.into()) } else { (reader.into(), writer.into()) }
        };
        // Or the user could not open /dev/stdout.
        fchown(&theirs, Some(job.user.uid), Some(job.user.gid))?;
        Ok((ours.into(), theirs))
    };

    if let Input::File { path, offset } = &streams.input {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(*offset))?;
        command.stdin(file);
    } else {
        let is_terminal = streams.input == Input::Terminal;
        let ((ours, theirs), port) = (channel(is_terminal, true)?, port.try_clone()?);
        command.stdin(theirs);
        thread::spawn(move || pump_input(port, ours, is_terminal));
    }
    let (ours, theirs) = channel(streams.output_is_terminal, false)?;
    let mut outputs = vec![(Output::Standard, ours)];
    if streams.error_is_output || streams.error_is_terminal && streams.output_is_terminal {
        command.stderr(theirs.try_clone()?);
    } else {
        let (ours, theirs) = channel(streams.error_is_terminal, false)?;
        outputs.push((Output::Error, ours));
        command.stderr(theirs);
    }
    command.stdout(theirs);

    let (requests, closer) = io::pipe()?;
    let output = thread::spawn(move || pump_output(outputs, requests, &port));
    Ok(Pumps { output, closer: Closer(Arc::new(closer)) })
}

/// The host's terminal echoes, edits lines and ends them, so this one must not.
fn open_terminal((ws_row, ws_col): (u16, u16)) -> io::Result<(OwnedFd, OwnedFd)> {
    let pair = openpty(&Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
    let mut settings = termios::tcgetattr(&pair.slave)?;
    settings.local_flags.remove(LocalFlags::ECHO);
    settings.output_flags.remove(OutputFlags::OPOST);
    termios::tcsetattr(&pair.slave, SetArg::TCSANOW, &settings)?;
    // Unlike the originals, the copies close on `exec`.
    Ok((pair.master.try_clone()?, pair.slave.try_clone()?))
}

fn pump_input(port: File, mut program: File, is_terminal: bool) -> io::Result<()> {
    let mut port = BufReader::new(port);
    while let Some(bytes) = messages::receive::<InputChunk>(&mut port)? {
        program.write_all(&bytes)?;
    }
    if is_terminal { program.write_all(&[CONTROL_D]) } else { Ok(()) }
}

fn pump_output(
    mut outputs: Vec<(Output, File)>,
    mut requests: PipeReader,
    port: &File,
) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK_SIZE];
    let mut rounds_left = None;
    while rounds_left != Some(0) {
        let files = outputs.iter().map(|(_, file)| file.as_fd()).chain([requests.as_fd()]);
        let mut files: Vec<PollFd> = files.map(|f| PollFd::new(f, PollFlags::POLLIN)).collect();
        let wait = if rounds_left.is_some() { PollTimeout::ZERO } else { PollTimeout::NONE };
        if poll(&mut files, wait) == Ok(0) {
            break;
        }
        let mut ready: Vec<bool> = files.iter().map(|file| file.any() == Some(true)).collect();
        let has_request = ready.pop() == Some(true);
        for index in (0..ready.len()).rev().filter(|&index| ready[index]) {
            let (stream, file) = &mut outputs[index];
            match file.read(&mut buffer) {
                Ok(count @ 1..) => messages::send(
                    port,
                    &Some((*stream, serde_bytes::Bytes::new(&buffer[..count]))),
                )?,
                _ => drop(outputs.remove(index)),
            }
        }
        rounds_left = rounds_left.map(|rounds: usize| rounds - 1);
        if has_request {
            let mut request = [0];
            requests.read_exact(&mut request)?;
            outputs.retain(|(stream, _)| *stream as u8 != request[0]);
            rounds_left = rounds_left.or((request[0] == FINISH).then_some(LAST_CHUNKS));
        }
    }
    messages::send(port, &OutputChunk::None)
}
