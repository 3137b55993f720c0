//! Plays a program that writes whatever it likes into its ring.

use std::fs::File;
use std::io::IoSliceMut;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::{self, Command};

use anyhow::{Context, Result, bail};
use hmtt_protocol::Nanos;
use hmtt_ring_abi::{Grant, Header, Request, VERSION};
use hmtt_sync_user::Source;
use hmtt_sync_user::program::{Programs, Settings};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

pub fn drain(words: &[u8]) -> Result<()> {
    let mut programs = Programs::listen(Settings { buffer: 0, ..Settings::default() })?;
    let ring = ask_for_ring(&mut programs).expect("the daemon grants a ring");
    ring.write_all_at(words, size_of::<Header>() as u64)?;
    ring.write_all_at(&(words.len() as u32 / 8).to_ne_bytes(), offset_of!(Header, head) as u64)?;
    programs.finish(Nanos(0), &mut Vec::new());
    Ok(())
}

fn ask_for_ring(programs: &mut Programs) -> Result<File> {
    let mut command = Command::new("unused");
    programs.prepare(&mut command);
    let name = command.get_envs().find_map(|(_, name)| name).context("no socket is named")?;
    let own = SocketAddr::from_abstract_name(format!("hmtt-fuzz-{}", process::id()))?;
    let socket = UnixDatagram::bind_addr(&own)?;
    let wish = u64::from(Request::RING) | u64::from(process::id()) << 32;
    let request = [VERSION, wish, 0].map(u64::to_le_bytes);
    socket
        .send_to_addr(request.as_flattened(), &SocketAddr::from_abstract_name(name.as_bytes())?)?;
    programs.poll(Nanos(0), &mut Vec::new());

    let (mut grant, mut control) = ([0; size_of::<Grant>()], nix::cmsg_space!(i32));
    let mut parts = [IoSliceMut::new(&mut grant)];
    let flags = MsgFlags::MSG_DONTWAIT;
    let answer = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), flags)?;
    let Some(ControlMessageOwned::ScmRights(files)) = answer.cmsgs()?.next() else {
        bail!("no file came with the answer");
    };
    // SAFETY: the descriptor has just arrived, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(files[0]) })
}
