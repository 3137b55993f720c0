#[path = "../xtask/carry.rs"]
mod carry;

fn main() {
    let sources = ["hmtt-api/preload", "hmtt-api/runtime", "protocol/src"];
    carry::carry("hmtt-preload", "HMTT_SHIM", &sources);
}
