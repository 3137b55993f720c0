//! The virtio device: takes requests from queues in the guest's memory, and puts the answers back.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::thread;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use virtio_queue::{Queue, QueueT};
use vm_memory::{FileOffset, GuestAddress, GuestMemoryMmap};

use super::Unwritten;
use super::server::Server;
use super::vhost::{self, Message, QueueAddresses, Region};
use crate::host::is_readable;

/// Indirect descriptors, the protocol's own features, and virtio 1. Without event indexes, the guest
/// rings for every request.
const FEATURES: [u32; 2] = [1 << 28 | 1 << 30, 1];
const MAX_QUEUE_SIZE: u16 = 1024;

pub struct Device {
    server: Server,
    memory: GuestMemoryMmap,
    regions: Vec<Region>,
    /// The first only tells of files that the guest has forgotten.
    channels: [Channel; 2],
}

struct Channel {
    queue: Queue,
    /// Event counters: the guest has requests; the guest is to be interrupted.
    kick: Option<File>,
    call: Option<File>,
}

impl Device {
    pub fn new(server: Server) -> Self {
        let queue = || Queue::new(MAX_QUEUE_SIZE).expect("a power of two");
        let channels = [(); 2].map(|()| Channel { queue: queue(), kick: None, call: None });
        Self { server, memory: GuestMemoryMmap::new(), regions: Vec::new(), channels }
    }

    /// Until QEMU has gone.
    pub fn run(mut self, qemu: &UnixStream, lockstep: Option<UnixStream>) -> io::Result<Unwritten> {
        loop {
            self.wait(qemu, lockstep.as_ref())?;
            // Seen first and served last, as a request depends on all that QEMU sent before it.
            let plugin = lockstep.as_ref().filter(is_readable);
            while is_readable(&qemu) {
                match Message::receive(qemu) {
                    Ok(Some(message)) => self.obey(message, qemu)?,
                    Err(cause) if cause.kind() != io::ErrorKind::ConnectionReset => {
                        return Err(cause);
                    }
                    _ => return Ok(self.server.unwritten()),
                }
            }
            if lockstep.is_none() || plugin.is_some() {
                for channel in &mut self.channels {
                    channel.serve(&self.memory, &mut self.server)?;
                }
            }
            if let Some(mut plugin) = plugin {
                while self.has_interrupt_in_flight() && !is_readable(&qemu) {
                    thread::yield_now();
                }
                // This fails only as QEMU ends.
                let _ = plugin.read_exact(&mut [0]).and_then(|()| plugin.write_all(&[0]));
            }
        }
    }

    /// In lockstep, only the plugin says when to serve: the guest must be standing still.
    fn wait(&self, qemu: &UnixStream, lockstep: Option<&UnixStream>) -> io::Result<()> {
        let mut sources = vec![qemu.as_fd()];
        match lockstep {
            Some(plugin) => sources.push(plugin.as_fd()),
            None => sources.extend(self.channels.iter().flat_map(|it| &it.kick).map(AsFd::as_fd)),
        }
        let mut all: Vec<_> =
            sources.into_iter().map(|it| PollFd::new(it, PollFlags::POLLIN)).collect();
        match poll(&mut all, PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(cause) => Err(cause.into()),
        }
    }

    fn has_interrupt_in_flight(&self) -> bool {
        self.channels.iter().flat_map(|channel| &channel.call).any(is_readable)
    }

    fn obey(&mut self, mut message: Message, qemu: &UnixStream) -> io::Result<()> {
        match message.request {
            vhost::GET_FEATURES => return message.reply(qemu, FEATURES),
            // There are none, but QEMU 7.2 shares no memory with a device that it cannot ask.
            vhost::GET_PROTOCOL_FEATURES => return message.reply(qemu, [0; 2]),
            vhost::SET_FEATURES
            | vhost::SET_PROTOCOL_FEATURES
            | vhost::SET_OWNER
            | vhost::SET_ERROR_CALL
            | vhost::ENABLE_QUEUE => return Ok(()),
            vhost::SET_MEMORY => return self.map_memory(message),
            _ => {}
        }
        let [index, value] = message.field::<[u32; 2]>(0)?;
        // The bits above the first byte are flags.
        let channel = self.channels.get_mut(usize::from(index as u8)).ok_or(Errno::EINVAL)?;
        let queue = &mut channel.queue;
        match message.request {
            vhost::SET_QUEUE_SIZE => queue.set_size(value as u16),
            vhost::SET_QUEUE_POSITION => {
                queue.set_next_avail(value as u16);
                queue.set_next_used(value as u16);
            }
            vhost::SET_QUEUE_ADDRESSES => place(queue, &message.field(0)?, &self.regions)?,
            vhost::SET_CALL => channel.call = message.files.pop(),
            vhost::SET_KICK => {
                channel.kick = message.files.pop();
                queue.set_ready(true);
            }
            vhost::STOP_QUEUE => {
                channel.kick = None;
                // QEMU may be ending, and not listen.
                let _ = message.reply(qemu, [index, queue.next_avail().into()]);
            }
            other => return Err(io::Error::other(format!("QEMU sent the request {other}"))),
        }
        Ok(())
    }

    fn map_memory(&mut self, message: Message) -> io::Result<()> {
        // A count and padding come first.
        let region = |number| message.field(8 + number * size_of::<Region>());
        self.regions = (0..message.files.len()).map(region).collect::<Result<_, _>>()?;
        let ranges = self.regions.iter().zip(message.files).map(|(region, file)| {
            let file = Some(FileOffset::new(file, region.file_offset));
            (GuestAddress(region.guest_address), region.size as usize, file)
        });
        let mut ranges: Vec<_> = ranges.collect();
        ranges.sort_by_key(|&(start, ..)| start);
        self.memory = GuestMemoryMmap::from_ranges_with_files(ranges).map_err(io::Error::other)?;
        Ok(())
    }
}

fn place(queue: &mut Queue, at: &QueueAddresses, regions: &[Region]) -> io::Result<()> {
    let in_guest = |address: u64| {
        let found = regions.iter().find_map(|region| {
            let offset = address.checked_sub(region.qemu_address).filter(|&at| at < region.size)?;
            Some(GuestAddress(region.guest_address + offset))
        });
        found.ok_or_else(|| io::Error::other(format!("queue {} lies outside memory", at.queue)))
    };
    queue.try_set_desc_table_address(in_guest(at.descriptors)?).map_err(io::Error::other)?;
    queue.try_set_avail_ring_address(in_guest(at.available)?).map_err(io::Error::other)?;
    queue.try_set_used_ring_address(in_guest(at.used)?).map_err(io::Error::other)
}

impl Channel {
    fn serve(&mut self, memory: &GuestMemoryMmap, server: &mut Server) -> io::Result<()> {
        let Some(mut kick) = self.kick.as_ref().filter(is_readable) else { return Ok(()) };
        // QEMU takes the counter back as it ends, and may have emptied it first.
        let _ = kick.read(&mut [0; 8]);
        while let Some(chain) = self.queue.pop_descriptor_chain(memory) {
            let mut reader = chain.clone().reader(memory).map_err(io::Error::other)?;
            let mut request = vec![0; reader.available_bytes()];
            reader.read_exact(&mut request)?;
            let (head, answer) = (chain.head_index(), server.answer(&request));
            chain.writer(memory).map_err(io::Error::other)?.write_all(&answer)?;
            self.queue.add_used(memory, head, answer.len() as u32).map_err(io::Error::other)?;
            if let Some(call) = &mut self.call {
                call.write_all(&1u64.to_ne_bytes())?;
            }
        }
        Ok(())
    }
}
