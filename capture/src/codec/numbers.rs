//! Numbers in as few bytes as they need.

/// The most bytes that one takes.
pub(super) const MAX_NUMBER: usize = 10;

/// As LEB128: seven bits a byte, the lowest first.
#[inline(always)]
pub(super) fn put(column: &mut Vec<u8>, number: u64) {
    put_all(column, [number]);
}

#[inline(always)]
pub(super) fn put_all<const N: usize>(column: &mut Vec<u8>, numbers: [u64; N]) {
    column.reserve(N * MAX_NUMBER);
    let (start, mut length) = (column.as_mut_ptr(), column.len());
    let mut push = |byte| {
        // SAFETY: there is room for the longest numbers.
        unsafe { start.add(length).write(byte) };
        length += 1;
    };
    for mut number in numbers {
        while number >= 0x80 {
            push(number as u8 | 0x80);
            number >>= 7;
        }
        push(number as u8);
    }
    // SAFETY: all bytes up to there have been written.
    unsafe { column.set_len(length) };
}

#[inline(always)]
pub(super) fn take(column: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for position in 0..MAX_NUMBER {
        let byte = *column.split_off_first()?;
        number |= u64::from(byte & 0x7f) << (7 * position);
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// The way from `last` to `next`, as a number that is small if they are near. `last` moves on.
#[inline(always)]
pub(super) fn step_to(last: &mut u64, next: u64) -> u64 {
    let difference = next.wrapping_sub(std::mem::replace(last, next)).cast_signed();
    (difference << 1 ^ difference >> 63).cast_unsigned()
}

/// Undoes [`step_to`].
#[inline(always)]
pub(super) fn step_by(last: &mut u64, step: u64) -> u64 {
    *last = last.wrapping_add(step >> 1 ^ (step & 1).wrapping_neg());
    *last
}
