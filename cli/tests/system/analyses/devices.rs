//! The analysis of DMA.

use std::fs::File;

use super::*;

pub fn the_disk_moves_as_many_bytes_as_were_asked_for(folder: &Path) {
    File::create(folder.join("disk")).unwrap().set_len(4 << 20).unwrap();
    let result = Traced::new(folder, "dma", &["--disk", "disk"]).analyze(&[]);
    let (inbox, outbox) = (object(&result, "inbox"), object(&result, "outbox"));
    assert_eq!([&inbox["written_bytes"], &inbox["read_bytes"]], [2 << 20, 0]);
    assert_eq!([&outbox["written_bytes"], &outbox["read_bytes"]], [0, 1 << 20]);
    assert_eq!(inbox["first_touches"], 32);
    let incoming = row(&result["devices"], "direction", "from device");
    assert_eq!([&incoming["buffers"], &incoming["written_bytes"]], [32, 2 << 20]);
    assert_within(incoming, "mean_until_touch_ns", 2e6..=f64::MAX);
    assert_eq!(row(&result["devices"], "direction", "to device")["buffers"], 16);
}
