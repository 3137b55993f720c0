use std::path::Path;
use std::{env, fs};

#[test]
fn the_header_declares_what_the_library_defines() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let bindings = cbindgen::Builder::new().with_config(config).with_src(root.join("src/c.rs"));
    let mut generated = Vec::new();
    bindings.generate().unwrap().write(&mut generated);
    let header = root.join("include/hmtt.h");
    if env::var_os("HMTT_REGENERATE").is_some() {
        fs::write(&header, &generated).unwrap();
    }
    assert_eq!(fs::read_to_string(header).unwrap(), String::from_utf8(generated).unwrap());
}
