//! Takes chunks from the tap to the card, which mostly has a thread of its own.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use crate::stream::Chunk;

/// In words. A chunk stays in the second-level cache of either side, and is worth waking a thread.
const CHUNK: usize = 1 << 14;
const CHUNKS: usize = 16;
/// The block that fills a chunk has room for this many accesses before the chunk has to grow.
const SLACK: usize = 1 << 11;
/// After so many words, the card is asked whether a CPU's turn is over.
const TURN_CHECK: usize = 16;

pub trait Player: Send {
    /// Empties the chunk. Returns whether the turn of the CPU that runs is over.
    fn play(&mut self, chunk: &mut Chunk) -> bool;
}

/// How closely the card has to follow the guest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lag {
    /// It looks into the guest's memory.
    Block,
    /// It decides which CPU runs.
    Turn,
    Any,
}

pub struct Relay {
    pub chunk: Chunk,
    /// A chunk with so many words is due.
    pub limit: usize,
    way: Way,
}

enum Way {
    Direct(Box<dyn Player>),
    Thread { full: SyncSender<Chunk>, emptied: Receiver<Chunk>, card: JoinHandle<()> },
    Closed,
}

fn new_chunk() -> Chunk {
    Chunk { words: Vec::with_capacity(CHUNK + SLACK), notes: Vec::new() }
}

impl Relay {
    pub fn new(player: Box<dyn Player>, lag: Lag) -> Self {
        let (limit, way) = match lag {
            Lag::Block => (1, Way::Direct(player)),
            Lag::Turn => (TURN_CHECK, Way::Direct(player)),
            Lag::Any => (CHUNK, spawn(player)),
        };
        Self { chunk: new_chunk(), limit, way }
    }

    /// Waits for a slow card. Returns whether the turn of the CPU that runs is over.
    #[inline]
    pub fn hand_over(&mut self) -> bool {
        match &mut self.way {
            Way::Direct(player) => return player.play(&mut self.chunk),
            Way::Thread { full, emptied, .. } => {
                let next = emptied.try_recv().unwrap_or_else(|_| new_chunk());
                full.send(std::mem::replace(&mut self.chunk, next)).expect("a panic ends QEMU");
            }
            Way::Closed => self.chunk = Chunk::default(),
        }
        false
    }

    /// Returns once the card has played all, and is gone.
    pub fn close(&mut self) {
        self.hand_over();
        if let Way::Thread { full, card, .. } = std::mem::replace(&mut self.way, Way::Closed) {
            drop(full);
            _ = card.join();
        }
    }
}

fn spawn(mut player: Box<dyn Player>) -> Way {
    let ((full, chunks), (returns, emptied)) = (mpsc::sync_channel(CHUNKS), mpsc::channel());
    let card = thread::spawn(move || {
        // QEMU expects its signals on its own threads.
        // SAFETY: the set is filled before it is read.
        unsafe {
            let mut all = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
        }
        for mut chunk in chunks {
            player.play(&mut chunk);
            _ = returns.send(chunk);
        }
    });
    Way::Thread { full, emptied, card }
}
