//! The bytes of the hooks' records and maps, as the structs of `hmtt_hook_abi`.

use std::ffi::CStr;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const WHOLE: &str = "the hooks that are built in write whole records, which the ring aligns";

/// Lets aya copy a `T` to and from the kernel.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: the bounds say that `T` has no padding, and that any bytes are a value of it.
unsafe impl<T: FromBytes + IntoBytes + Copy + 'static> aya::Pod for Plain<T> {}

/// Splits a struct off the front of a record.
#[inline]
pub fn split<T: FromBytes + Immutable + KnownLayout>(bytes: &[u8]) -> (&T, &[u8]) {
    T::ref_from_prefix(bytes).expect(WHOLE)
}

/// The page-table entries that end a record.
#[inline]
pub fn entries(bytes: &[u8]) -> &[u64] {
    FromBytes::ref_from_bytes(bytes).expect(WHOLE)
}

pub fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
}
