//! Which CPU runs.
//!
//! From 10.0, a QEMU whose CPUs take turns writes the number of the CPU that translates a block into
//! that block, and so gives callbacks the wrong number when another CPU runs it. But translated code
//! keeps the address of its CPU's state in `rbp`, and QEMU's own routines, such as that for `iret`,
//! still give the right number. So the address tells CPUs apart, and each `iret` names one.

/// What a block's callback knows of the CPU that runs it.
#[derive(Clone, Copy)]
pub struct Runner {
    /// The same whenever that CPU runs, and for no other.
    pub key: usize,
    pub said_number: u32,
}

pub struct Cpus {
    pub are_misnamed: bool,
    /// By number, the key that an `iret` has shown.
    keys: Vec<Option<usize>>,
}

impl Cpus {
    pub fn new(count: usize, are_misnamed: bool) -> Self {
        Self { are_misnamed, keys: vec![None; count] }
    }

    /// A CPU's first `iret` comes long before the program starts. Until then QEMU's word must do.
    pub fn number(&self, runner: Runner) -> u32 {
        let known = self.keys.iter().position(|key| *key == Some(runner.key));
        known.map_or(runner.said_number, |number| number as u32)
    }

    /// Returns whether that is news.
    pub fn name(&mut self, key: usize, number: u32) -> bool {
        if self.keys[number as usize] == Some(key) {
            return false;
        }
        let is_new = self.keys[number as usize].is_none() && !self.keys.contains(&Some(key));
        assert!(is_new, "the CPUs of this QEMU cannot be told apart: use --cpus 1");
        self.keys[number as usize] = Some(key);
        true
    }
}
