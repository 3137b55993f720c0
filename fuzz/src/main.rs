//! Bytes come in, and go to the parser that `HMTT_FUZZ` names. A refusal is fine, and a panic is a
//! finding. Built without libFuzzer, it writes first inputs to a folder: `parsers FOLDER [FILE…]`,
//! and then tries the files.
#![cfg_attr(fuzzing, no_main)]

mod binary;
mod ring;
#[cfg(not(fuzzing))]
mod seeds;

use std::{env, fs};

use anyhow::Result;
use hmtt_analysis::meter::Log;
use hmtt_capture::classic::Layout;
use hmtt_machine::dram::Dram;
use hmtt_watch::Rules;

fn parse(bytes: &[u8]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let file = || fs::write(folder.join("file"), bytes).map(|()| folder.join("file"));
    let text = || String::from_utf8_lossy(bytes);
    match env::var("HMTT_FUZZ").expect("HMTT_FUZZ names a target").as_str() {
        "capture" => binary::capture(bytes, folder)?,
        "classic" => binary::classic(bytes, folder)?,
        "perf" => binary::annotate(&file()?)?,
        "wire" => binary::wire(bytes, folder)?,
        "shim_ring" => ring::drain(bytes)?,
        "rules" => drop(Rules::load(&file()?)?.describe()),
        "dram" => drop((
            Dram::parse("file", &text()),
            hmtt_machine::Spec::parse("file", &text()),
            file()?.to_string_lossy().parse::<Layout>(),
        )),
        "meter" => drop(Log::parse(&text(), None)),
        other => panic!("there is no target {other}"),
    }
    Ok(())
}

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(parse(bytes)));

#[cfg(not(fuzzing))]
fn main() -> Result<()> {
    let mut paths = env::args_os().skip(1).map(std::path::PathBuf::from);
    seeds::write(&anyhow::Context::context(paths.next(), "usage: parsers FOLDER [FILE…]")?)?;
    for path in paths {
        println!("{}: {:?}", path.display(), parse(&fs::read(&path)?));
    }
    Ok(())
}
