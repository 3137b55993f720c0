//! Reads a record's little-endian fields in turn. Each read is `None` past the record's end.

/// The longest path that the kernel reports.
const MAX_TEXT: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub &'a [u8]);

impl Fields<'_> {
    pub fn word(&mut self) -> Option<u64> {
        self.take().map(u64::from_le_bytes)
    }

    pub fn half(&mut self) -> Option<u32> {
        self.take().map(u32::from_le_bytes)
    }

    pub fn word_at(self, index: usize) -> Option<u64> {
        self.0.as_chunks().0.get(index).copied().map(u64::from_le_bytes)
    }

    /// The last word is 1.
    pub fn word_from_end(self, index: usize) -> Option<u64> {
        self.word_at((self.0.len() / 8).checked_sub(index)?)
    }

    pub fn skip(&mut self, count: u64, size: u64) -> Option<()> {
        self.0.split_off(..count.checked_mul(size)? as usize).map(drop)
    }

    /// The rest, up to its first NUL.
    pub fn text(self) -> String {
        let length = self.0.iter().take(MAX_TEXT).take_while(|&&byte| byte != 0).count();
        String::from_utf8_lossy(&self.0[..length]).into_owned()
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }
}
