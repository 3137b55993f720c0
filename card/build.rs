#[path = "../xtask/carry.rs"]
mod carry;

fn main() {
    carry::carry("hmtt-card-plugin", "HMTT_PLUGIN", &["card/plugin", "protocol/src"]);
}
