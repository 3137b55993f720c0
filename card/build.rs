#[path = "../xtask/carry.rs"]
mod carry;

fn main() {
    let plugin = carry::build("hmtt-card-plugin", &["card/plugin", "protocol/src"]);
    println!("cargo::rustc-env=HMTT_PLUGIN={}", plugin.with_extension("so").display());
}
