//! Events as bytes, in a capture and on the wire.
//!
//! An event is its length and then its fields in postcard, which numbers variants and fields by
//! position. The length lets a reader skip the fields and kinds that a later release has added.
//! Fields that an earlier release did not write are read as zero bytes, which is how postcard
//! spells `None`, 0, `false`, an empty list and an enum's first variant.

use alloc::vec::Vec;

use postcard::{Error, Result, de_flavors, ser_flavors};
use serde::Deserialize;

use super::envelope::{Body, Event};
use super::ids::NameId;
use super::kernel::{LossCause, Purpose};
use crate::{Mark, MarkerWindow, Nanos, PhysAddr, SpaceId, VirtAddr};

/// So many bytes may be missing from an event's end. Without a limit, a list could be endless.
const MAX_MISSING: u8 = 64;

/// All of an event but its body.
type Head = (Nanos, Nanos, u32, u32, Option<Mark>);
/// The numbers of the variants in `Body` and in the enum inside it.
type Kind = (u8, u8);

const SESSION: Kind = (0, 0);
const MAPPING: Kind = (0, 6);
const KERNEL_MEMORY: Kind = (0, 11);
const KERNEL_LOSS: Kind = (0, 12);
const NAME_RANGE: Kind = (1, 4);
const PROGRAM_LOSS: Kind = (1, 16);

impl Event {
    /// Appends the event to `bytes`, with its time counted from `since`.
    pub fn encode(&self, since: Nanos, bytes: &mut Vec<u8>) -> Result<()> {
        let Self { time, span, pid, tid, mark, body } = self;
        let fields = (time.0.wrapping_sub(since.0), span, pid, tid, mark, body);
        let start = bytes.len();
        bytes.push(0);
        postcard::serialize_with_flavor(&fields, Bytewise(bytes))?;
        match bytes.len() - start - 1 {
            length @ ..0x80 => bytes[start] = length as u8,
            length => {
                let mut room = [0; 10];
                let length = postcard::to_slice(&length, &mut room)?;
                bytes.splice(start..=start, length.iter().copied());
            }
        }
        Ok(())
    }

    /// Takes an event from the front of `bytes`. Its time was counted from `since`.
    #[inline]
    pub fn decode(bytes: &mut &[u8], since: Nanos) -> Result<Self> {
        let (length, rest) = postcard::take_from_bytes(bytes)?;
        let (own, rest) = rest.split_at_checked(length).ok_or(Error::DeserializeUnexpectedEnd)?;
        let (head, body) = postcard::take_from_bytes(own)?;
        *bytes = rest;
        match padded(body) {
            Ok(body) => Ok(Self::join(head, body, since)),
            Err(cause) => Ok(Self::join(head, unknown(body).ok_or(cause)?, since)),
        }
    }

    /// Like `decode`, for capture format 1, whose events have no length.
    #[inline]
    pub fn decode_format_1(bytes: &mut &[u8], since: Nanos) -> Result<Self> {
        let (head, rest) = postcard::take_from_bytes(bytes)?;
        // Each kind that has gained fields since is listed with those that it had.
        let (body, rest) = match postcard::take_from_bytes(rest)?.0 {
            SESSION => {
                grown::<([&str; 2], u16, i64, &str, Vec<&str>, bool, Option<MarkerWindow>)>(rest)?
            }
            MAPPING => grown::<(SpaceId, VirtAddr, u64, &str, u64, [bool; 3])>(rest)?,
            KERNEL_MEMORY => grown::<(PhysAddr, u64, Purpose)>(rest)?,
            KERNEL_LOSS => grown::<(Option<SpaceId>, LossCause, u64)>(rest)?,
            NAME_RANGE => grown::<(VirtAddr, u64, NameId)>(rest)?,
            PROGRAM_LOSS => grown::<u64>(rest)?,
            _ => postcard::take_from_bytes(rest)?,
        };
        *bytes = rest;
        Ok(Self::join(head, body, since))
    }

    #[inline]
    fn join((time, span, pid, tid, mark): Head, body: Body, since: Nanos) -> Self {
        Self { time: Nanos(since.0.wrapping_add(time.0)), span, pid, tid, mark, body }
    }
}

/// Takes a body that was written when its kind had only `Fields`.
#[cold]
fn grown<'a, Fields: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(Body, &'a [u8])> {
    let (_, rest) = postcard::take_from_bytes::<(Kind, Fields)>(bytes)?;
    Ok((padded(&bytes[..bytes.len() - rest.len()])?, rest))
}

/// What stands for a body that cannot be read, if that is because its kind is new.
#[cold]
fn unknown(body: &[u8]) -> Option<Body> {
    let ((family, kind), fields) = postcard::take_from_bytes(body).ok()?;
    // Every known kind can be read without any of its fields.
    let is_new = padded(&body[..body.len() - fields.len()]).is_err();
    is_new.then_some(Body::Unknown { family, kind })
}

#[inline]
fn padded(bytes: &[u8]) -> Result<Body> {
    Body::deserialize(&mut postcard::Deserializer::from_flavor(Padded { bytes, missing: 0 }))
}

/// Bytes that zeros follow.
struct Padded<'a> {
    bytes: &'a [u8],
    missing: u8,
}

impl<'a> de_flavors::Flavor<'a> for Padded<'a> {
    type Remainder = ();
    type Source = &'a [u8];

    #[inline(always)]
    fn pop(&mut self) -> Result<u8> {
        match self.bytes.split_off_first() {
            Some(&byte) => Ok(byte),
            None if self.missing == MAX_MISSING => Err(Error::DeserializeUnexpectedEnd),
            None => {
                self.missing += 1;
                Ok(0)
            }
        }
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.bytes.len())
    }

    fn try_take_n(&mut self, count: usize) -> Result<&'a [u8]> {
        self.bytes.split_off(..count).ok_or(Error::DeserializeUnexpectedEnd)
    }

    fn finalize(self) -> Result<()> {
        Ok(())
    }
}

/// Most fields take a byte or two, for which a call of `memcpy` would cost more than the copy.
struct Bytewise<'a>(&'a mut Vec<u8>);

impl ser_flavors::Flavor for Bytewise<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn finalize(self) -> Result<()> {
        Ok(())
    }
}
