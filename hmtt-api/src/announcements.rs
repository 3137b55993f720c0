//! The calls that need no stack: regions, names, tags, messages and orders to the card.

use std::marker::PhantomData;
use std::ptr;

use hmtt_protocol::Signal;
use hmtt_runtime::{Kind, is_off, record};

#[inline]
pub(crate) fn announce(kind: Kind, words: &[u64], text: &[u8]) {
    #[inline(never)]
    fn write(kind: Kind, words: &[u64], text: &[u8]) {
        record(|thread| thread.announce(kind, words, text));
    }
    if !is_off() {
        write(kind, words, text);
    }
}

/// Whether a daemon takes this thread's events, in case a name is costly to make.
#[inline]
pub fn is_recording() -> bool {
    #[inline(never)]
    fn attach() -> bool {
        record(|_| ()).is_some()
    }
    !is_off() && attach()
}

/// A region of this thread's time, which ends when this is dropped.
#[derive(Debug)]
#[must_use = "the region ends when this is dropped"]
pub struct Region(PhantomData<*const ()>);

/// Begins a region. Regions nest, and dropping any guard ends the innermost.
#[inline]
pub fn region(name: &str) -> Region {
    announce(Kind::RegionBegin, &[], name.as_bytes());
    Region(PhantomData)
}

impl Drop for Region {
    #[inline]
    fn drop(&mut self) {
        announce(Kind::RegionEnd, &[], &[]);
    }
}

/// Names the bytes of `value`, until they are freed or named again. For the elements of a `Vec`,
/// pass its slice.
#[inline]
pub fn name<T: ?Sized>(value: &T, name: &str) {
    name_range(ptr::from_ref(value).cast::<u8>(), size_of_val(value), name);
}

/// Names `size` bytes from `start`, until they are freed or named again.
#[inline]
pub fn name_range<T>(start: *const T, size: usize, name: &str) {
    announce(Kind::NameRange, &[start.addr() as u64, size as u64], name.as_bytes());
}

/// Has `hmtt watch` report each access to `size` bytes from `start`.
#[inline]
pub fn sensitive<T>(start: *const T, size: usize, name: &str) {
    announce(Kind::Sensitive, &[start.addr() as u64, size as u64], name.as_bytes());
}

/// Puts a value of the program's choice in the trace, at this exact place among the accesses.
#[inline]
pub fn tag(value: u64) {
    announce(Kind::Tag, &[value], &[]);
}

/// Records that a message is about to be sent. Its receiver gives the same channel and number.
#[inline]
pub fn send(channel: &str, message: u64, bytes: u64) {
    announce(Kind::Send, &[message, bytes], channel.as_bytes());
}

/// Records that a message has arrived, from this machine or another.
#[inline]
pub fn receive(channel: &str, message: u64, bytes: u64) {
    announce(Kind::Receive, &[message, bytes], channel.as_bytes());
}

/// Has the card record accesses again after [`card_pause`].
#[inline]
pub fn card_start() {
    if is_recording() {
        announce(Kind::CardStart, &[], &[]);
        Signal::Record.send();
    }
}

/// Has the card leave out all accesses until [`card_start`]. Events are still recorded.
#[inline]
pub fn card_pause() {
    if is_recording() {
        Signal::Pause.send();
        announce(Kind::CardPause, &[], &[]);
    }
}

/// Has the card leave out all accesses for the rest of the capture.
#[inline]
pub fn card_stop() {
    if is_recording() {
        Signal::Stop.send();
        announce(Kind::CardStop, &[], &[]);
    }
}
