//! Numbers as text, several times faster than `write!`.

#[inline]
pub fn decimal(line: &mut Vec<u8>, number: u64) {
    line.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// As `{:#x}`.
#[inline]
pub fn hexadecimal(line: &mut Vec<u8>, number: u64) {
    let length = (number | 1).ilog2() as usize / 4 + 1;
    let leading = number << (64 - 4 * length);
    let digits: [u8; 16] = std::array::from_fn(|place| {
        b"0123456789abcdef"[(leading >> (60 - 4 * place) & 15) as usize]
    });
    // A copy of fixed size needs no call.
    line.extend_from_slice(b"0x");
    line.extend_from_slice(&digits);
    line.truncate(line.len() - (16 - length));
}

#[cfg(test)]
mod tests {
    #[test]
    fn hexadecimal_equals_the_standard_formatting() {
        let mut random = fastrand::Rng::with_seed(1);
        for number in (0..64).map(|shift| random.u64(..) >> shift).chain([0, 15, 16, u64::MAX]) {
            let mut line = Vec::new();
            super::hexadecimal(&mut line, number);
            assert_eq!(line, format!("{number:#x}").as_bytes());
        }
    }
}
