use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use hmtt_protocol::event::ProgramEvent;

use super::daemon::{COUNT, SIZE, build, trace};
use crate::support::{Case, Need, cases, source};

pub fn cases() -> Vec<Case> {
    cases![
        a_site_lies_outside_the_wrapper_and_has_its_line,
        a_library_is_not_taken_for_the_one_that_lay_there_before,
        each_of_very_many_stacks_is_the_right_one,
        stacks_of_debians_programs_agree_with_backtrace: [Need::Program("sqlite3")],
    ]
}

fn a_site_lies_outside_the_wrapper_and_has_its_line(folder: &Path) {
    let text = fs::read_to_string(source("hmtt-api/tests/programs/sites.c")).unwrap();
    let line = text.lines().position(|line| line.ends_with("// the site")).unwrap() as u32 + 1;
    for flags in [["-fomit-frame-pointer", "-pie"], ["-O0", "-no-pie"]] {
        let recording = trace(folder, &mut Command::new(build(folder, "sites.c", &flags)));
        let stacks: HashSet<_> =
            recording.objects(SIZE).iter().map(|object| object.stack).collect();
        let [stack] = Vec::from_iter(stacks)[..] else { panic!("one stack is expected") };
        let (file, found) = recording.site(stack).source.as_ref().unwrap();
        assert!(file.ends_with("/sites.c") && *found == line, "{file}:{found}");
        let functions = recording.stacks[&stack].0.iter().map(|frame| frame.function.as_deref());
        let functions: Vec<&str> = functions.take(5).flatten().collect();
        assert_eq!(functions, ["xmalloc", "load_table", "with_alloca", "realigned", "main"]);
    }
}

fn a_library_is_not_taken_for_the_one_that_lay_there_before(folder: &Path) {
    for name in ["first", "other"] {
        let library = build(folder, "plugin.c", &["-shared", "-fPIC", &format!("-DNAME={name}")]);
        fs::rename(library, folder.join(name)).unwrap();
    }
    let mut command = Command::new(build(folder, "loader.c", &[]));
    let recording = trace(folder, command.args(["./first", "./other"]).current_dir(folder));
    let objects = recording.objects(SIZE);
    let callers =
        objects.iter().map(|object| recording.stacks[&object.stack].0[1].function.as_deref());
    assert!(callers.eq([[Some("first"); COUNT], [Some("other"); COUNT]].concat()));
    assert_eq!(
        recording.site(objects[0].stack).address,
        recording.site(objects[COUNT].stack).address
    );
}

fn each_of_very_many_stacks_is_the_right_one(folder: &Path) {
    let mut command = Command::new(build(folder, "many_stacks.c", &["-g0"]));
    let recording = trace(folder, command.env("HMTT_STACK_DEPTH", "40"));
    let mut checked = 0;
    for (_, event) in &recording.events {
        if let ProgramEvent::Alloc { size: size @ 10_000.., stack, .. } = event {
            let bits = recording.stacks[stack].0[..16]
                .iter()
                .map(|it| it.function.as_deref() == Some("one"));
            assert_eq!(bits.fold(0, |path, bit| path << 1 | u64::from(bit)), size - 10_000);
            checked += 1;
        }
    }
    assert_eq!(checked, 72 * COUNT);
}

fn stacks_of_debians_programs_agree_with_backtrace(folder: &Path) {
    let oracle = build(folder, "backtrace.c", &["-shared", "-fPIC", "-fno-builtin"]);
    let query = "create table t(a, b); create index i on t(b); \
                 with recursive n(i) as (select 1 union all select i + 1 from n where i < 2000) \
                 insert into t select i, hex(i * i) from n; select count(*) from t x join t y using (b)";
    for words in
        [["sqlite3", ":memory:", query], ["/usr/bin/python3", "-c", "import json, decimal"]]
    {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).env("PYTHONMALLOC", "malloc").env("HMTT_SITES", "native");
        let recording =
            trace(folder, command.env("LD_PRELOAD", &oracle).env("STACKS", folder.join("stacks")));
        let ours: HashSet<Vec<u64>> = recording
            .events
            .iter()
            .filter_map(|(_, event)| {
                let ProgramEvent::Alloc { vaddr, size, stack, .. } = event else { return None };
                // An inlined call repeats its frame's address, but so does recursion.
                let mut frames: Vec<u64> =
                    recording.stacks[stack].0.iter().map(|it| it.address.0).collect();
                frames.dedup();
                Some([vec![vaddr.0, *size], frames].concat())
            })
            .collect();

        let mut deep = 0;
        for line in fs::read_to_string(folder.join("stacks")).unwrap().lines() {
            let mut theirs: Vec<u64> =
                line.split(' ').map(|it| u64::from_str_radix(it, 16).unwrap()).collect();
            deep += usize::from(theirs.len() == 2 + 16);
            theirs.dedup();
            assert!(ours.contains(&theirs), "{}: {line}", words[0]);
        }
        assert!(deep > 10, "{}: only {deep} stacks are 16 deep", words[0]);
    }
}
