#[path = "../../xtask/carry.rs"]
mod carry;

fn main() {
    let sources = ["virtual-card/plugin", "virtual-card/abi", "machine/src", "protocol/src"];
    let plugin = carry::build("hmtt-vm-plugin", &sources);
    println!("cargo::rustc-env=HMTT_PLUGIN={}", plugin.with_extension("so").display());
}
