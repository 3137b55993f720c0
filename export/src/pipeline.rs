//! Encodes accesses on several threads, and writes them in order.
//!
//! The calling thread annotates, and copies the selected accesses into chunks of one size. A thread
//! of the pool encodes a chunk, waits until the chunk before it has been written, and writes its
//! own. So the bytes do not depend on the number of threads.

use std::collections::VecDeque;
use std::io;
use std::mem;
use std::sync::mpsc::{self, Receiver};

use hmtt_annotate::{Batch, Needs, Trace, Trust};

use crate::error::{Error, Result};

/// Consecutive accesses on their way to the output. It is used again once it has been written.
pub trait Chunk: Send {
    /// How many accesses each has, but the last.
    const SIZE: usize;

    /// Copies what it needs. This is the one step that no other thread can share.
    fn add(&mut self, batch: &Batch, positions: &[usize]);

    /// Turns what has been added into what is written, and forgets it.
    fn encode(&mut self) -> Result<()>;
}

pub fn run<C: Chunk>(
    trace: &Trace,
    needs: Needs,
    new: impl Fn() -> C,
    mut write: impl FnMut(&mut C) -> Result<()> + Send,
) -> Result<Trust> {
    // A thread of the pool that waited for the others could leave none to do the work.
    if trace.threads() == 1 || rayon::current_thread_index().is_some() {
        return fill(trace, needs, new(), |chunk| chunk.encode().and_then(|()| write(chunk)));
    }
    // Whoever receives `write` has the turn. The first error ends the chain, and is the first that
    // `finish` meets.
    let (first, mut turn) = mpsc::channel();
    _ = first.send(write);
    let broken = || Error::Write(io::Error::other("an earlier part has failed"));
    let finish = |chunk: Receiver<Result<C>>| chunk.recv().map_err(|_| broken())?;
    rayon::in_place_scope_fifo(|scope| {
        let mut under_way = VecDeque::new();
        let trust = fill(trace, needs, new(), |chunk| {
            let is_full = under_way.len() > trace.threads();
            let oldest = under_way.pop_front_if(|_| is_full);
            let mut chunk = mem::replace(chunk, oldest.map_or_else(|| Ok(new()), finish)?);
            let ((next, next_turn), (done, outcome)) = (mpsc::channel(), mpsc::channel());
            let own_turn = mem::replace(&mut turn, next_turn);
            under_way.push_back(outcome);
            scope.spawn_fifo(move |_| {
                let written = chunk.encode().and_then(|()| {
                    let mut write = own_turn.recv().map_err(|_| broken())?;
                    write(&mut chunk).map(|()| _ = next.send(write))
                });
                _ = done.send(written.map(|()| chunk));
            });
            Ok(())
        })?;
        under_way.into_iter().try_for_each(|chunk| finish(chunk).map(drop))?;
        Ok(trust)
    })
}

/// `pass_on` gets each chunk when it is complete, and leaves an empty one in its place.
fn fill<C: Chunk>(
    trace: &Trace,
    needs: Needs,
    mut chunk: C,
    mut pass_on: impl FnMut(&mut C) -> Result<()>,
) -> Result<Trust> {
    let (mut room, mut positions) = (C::SIZE, Vec::new());
    let trust = trace.visit(needs, |batch| {
        positions.clear();
        positions.extend((0..batch.selected.len()).filter(|&at| batch.selected[at]));
        let mut rest = &positions[..];
        while let Some(fitting) = rest.split_off(..room.min(rest.len())).filter(|it| !it.is_empty())
        {
            chunk.add(batch, fitting);
            room -= fitting.len();
            if room == 0 {
                pass_on(&mut chunk)?;
                room = C::SIZE;
            }
        }
        Ok::<_, Error>(())
    })?;
    if room < C::SIZE {
        pass_on(&mut chunk)?;
    }
    Ok(trust)
}
