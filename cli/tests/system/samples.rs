//! The details of samples, as perf lists them and as a capture holds them.

use std::path::Path;

use hmtt_capture::{Capture, Detail, Details, RecordDetails};
use hmtt_protocol::VirtAddr;

/// `listed` is the output of `perf script -F cpu,misc,period,addr,ip`.
pub fn listed_details(listed: &str) -> Vec<RecordDetails> {
    let details = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let [cpu, mode, period, address, ip] = words[..] else { panic!("{line}") };
        let hex = |word| u64::from_str_radix(word, 16).unwrap();
        RecordDetails {
            cpu: cpu.trim_matches(['[', ']']).parse().ok(),
            instruction: Some(VirtAddr(hex(ip))),
            in_kernel: Some(mode == "K"),
            byte: Some((hex(address) % 64) as u8),
            weight: period.parse().ok(),
            ..RecordDetails::default()
        }
    };
    listed.lines().map(details).collect()
}

/// Only those that the listing has.
pub fn stored_details(capture: &Path) -> Vec<RecordDetails> {
    let capture = Capture::open(capture).unwrap();
    let (mut all, mut details) = (Vec::new(), Details::default());
    for (number, block) in capture.bus_blocks().iter().enumerate() {
        capture.reader().details(number, &Detail::ALL[..8], &mut details).unwrap();
        all.extend((0..block.count as usize).map(|position| details.get(position)));
    }
    all
}
