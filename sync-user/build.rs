#[path = "../xtask/carry.rs"]
mod carry;

fn main() {
    let sources = ["hmtt-api/preload", "protocol/src"];
    carry::carry("hmtt-preload", "HMTT_SHIM", &sources);
}
