use std::fs;
use std::io::Write;
use std::path::Path;

use hmtt_capture::classic::{self, Layout, Options};
use hmtt_capture::{Capture, import};
use hmtt_protocol::event::{Body, ProgramEvent};
use hmtt_protocol::{BusRecord, Cycles, Op, PhysAddr, VirtAddr};
use tempfile::tempdir;

use crate::classic_files::{DDR3_TAGS, DDR4_TAGS, Files, Owner, Variant};
use crate::contents::Contents;

const VARIANTS: [Variant; 2] = [Variant::A, Variant::B];

fn read(files: &Files) -> Contents {
    let folder = tempdir().unwrap();
    Contents::of(&Capture::open(files.save(folder.path())).unwrap())
}

fn assert_exact(files: &Files, capture: &Capture) {
    let contents = Contents::of(capture);
    assert!((contents.plain_records(), contents.owners()) == files.answers());
    assert_eq!((contents.lost_records, contents.lost_events), (0, 0));
}

/// How many accesses have a wrong owner, and how many lack the one they had.
fn mistakes(files: &Files, contents: &Contents) -> (usize, usize) {
    let (found, (_, right)) = (contents.owners(), files.answers());
    assert_eq!(found.len(), right.len());
    let differ: Vec<Owner> =
        found.into_iter().zip(right).filter(|p| p.0 != p.1).map(|p| p.0).collect();
    let wrong = differ.iter().flatten().count();
    (wrong, differ.len() - wrong)
}

fn notes(capture: &Capture) -> String {
    capture.manifest().notes.join("\n")
}

fn refusal(path: &Path) -> String {
    Capture::open(path).err().unwrap().to_string()
}

#[test]
fn both_variants_and_layouts_are_read_exactly_in_place_and_imported() {
    for (variant, name, tags) in [(Variant::A, "ddr3", DDR3_TAGS), (Variant::B, "DDR4", DDR4_TAGS)]
    {
        let (folder, files) = (tempdir().unwrap(), Files::random(variant, tags, 1, 140_000));
        let (trace, output) = (files.save(folder.path()), folder.path().join("out"));
        let options = Options { layout: name.parse().unwrap(), cycle_ns: None };
        let in_place = Capture::open_with(&trace, &options).unwrap();
        assert_exact(&files, &in_place);
        assert_eq!(notes(&in_place), "");
        import(&[trace], &output, &options, &|_| ()).unwrap();
        assert_exact(&files, &Capture::open(output).unwrap());
    }
}

#[test]
fn a_layout_file_moves_the_windows() {
    let (folder, files) = (tempdir().unwrap(), Files::random(Variant::A, 28 << 30, 2, 500));
    let layout = folder.path().join("lab.toml");
    fs::write(&layout, "\u{feff}# ours\r\nKernel-Tags = \"28 GiB\"\r\ncycle_ns = 1.25\r\n")
        .unwrap();
    let options = Options { layout: layout.to_str().unwrap().parse().unwrap(), cycle_ns: None };
    let capture = Capture::open_with(files.save(folder.path()), &options).unwrap();
    assert_exact(&files, &capture);
    assert_eq!(capture.manifest().cycle_ns, 1.25);

    let long = format!("cycle_ns = 2{}hole_size = 0", "\n".repeat(1 << 20));
    for (text, cause) in [("kernel_tag = 0x1000", "kernel_tag: unknown key"), (&long, "1 MiB")] {
        fs::write(&layout, text).unwrap();
        let error = layout.to_str().unwrap().parse::<Layout>().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_layout_that_finds_no_tags_names_the_option() {
    let folder = tempdir().unwrap();
    let trace = Files::random(Variant::A, DDR4_TAGS, 3, 500).save(folder.path());
    assert!(refusal(&trace).contains("--layout"));
    let output = folder.path().join("out");
    assert!(import(&[trace], &output, &Options::default(), &|_| ()).is_err() && !output.exists());
}

#[test]
fn a_trace_without_its_log_has_accesses_and_no_owners() {
    let (folder, files) = (tempdir().unwrap(), Files::random(Variant::A, DDR3_TAGS, 4, 500));
    let trace = files.save(folder.path());
    fs::remove_file(folder.path().join("x.kt")).unwrap();
    let capture = Capture::open(trace).unwrap();
    let contents = Contents::of(&capture);
    assert_eq!(contents.plain_records(), files.answers().0);
    assert!(contents.owners().iter().all(Option::is_none) && notes(&capture).contains("no .kt"));
}

#[test]
fn gzip_xz_and_zstd_give_the_same_as_plain_files() {
    let files = Files::random(Variant::B, DDR3_TAGS, 5, 3000);
    for extension in ["gz", "xz", "zst"] {
        let folder = tempdir().unwrap();
        for (name, bytes) in [("x.trace", files.trace_bytes()), ("x.kt", files.log_bytes())] {
            let file = fs::File::create(folder.path().join(format!("{name}.{extension}"))).unwrap();
            let mut encoder: Box<dyn Write> = match extension {
                "gz" => Box::new(flate2::write::GzEncoder::new(file, Default::default())),
                "xz" => Box::new(liblzma::write::XzEncoder::new(file, 1).auto_finish()),
                _ => Box::new(zstd::Encoder::new(file, 1).unwrap().auto_finish()),
            };
            encoder.write_all(&bytes).unwrap();
        }
        let trace = folder.path().join(format!("x.trace.{extension}"));
        assert_exact(&files, &Capture::open(&trace).unwrap());

        let bytes = fs::read(&trace).unwrap();
        fs::write(&trace, &bytes[..bytes.len() - 100]).unwrap();
        match Capture::open(&trace) {
            Ok(capture) => assert!(notes(&capture).contains("cut short")),
            Err(error) => assert!(error.to_string().contains("cut short"), "{error}"),
        }
    }
}

#[test]
fn a_partial_last_record_is_a_note() {
    let (folder, files) = (tempdir().unwrap(), Files::random(Variant::A, DDR3_TAGS, 6, 200));
    let trace = files.save(folder.path());
    fs::write(&trace, [files.trace_bytes(), vec![9; 4]].concat()).unwrap();
    let capture = Capture::open(trace).unwrap();
    assert_exact(&files, &capture);
    assert!(notes(&capture).contains("partial record (4 of 6"));
}

#[test]
fn huge_pages_page_tables_and_user_tags_are_followed() {
    let mut files = Files::new(Variant::A, DDR3_TAGS);
    files.tag(2);
    files.change(0x44, 0, 9, 0x300, 0x20_0000);
    files.change(0xed, 5, 9, 0, 0x77);
    files.access(0x2_001f_f040, 1, true, Some((9, 0x601f_f040)));
    files.put(0x6_4400_0000 + 5 * 64, 1, true);
    files.change(0xfc, 1, 9, 0x6_0001, 0x20_0001);
    files.access(0x2_0000_1000, 1, true, None);
    files.access(0x2_0000_2000, 1, true, Some((9, 0x6000_2000)));
    files.change(0x44, 0, 9, 0x301, 0x20_0200);
    files.change(0x55, 1, 9, 0x301, 0x20_0200);
    files.change(0xfd, 6, 9, 0, 0x77);
    files.access(0x2_0020_0000, 1, false, None);
    files.tag(3);

    let contents = read(&files);
    assert_eq!((contents.plain_records(), contents.owners()), files.answers());
    let tag = Body::Program(ProgramEvent::Tag { value: 5 });
    let event = contents.plain_events().into_iter().find(|event| event.body == tag).unwrap();
    assert_eq!((event.mark.unwrap().sequence, contents.lost_events), (1, 0));
}

#[test]
fn lost_records_are_counted_and_give_no_wrong_owner() {
    for (seed, variant) in (0..60).zip(VARIANTS.into_iter().cycle()) {
        let (mut files, mut random) =
            (Files::random(variant, DDR3_TAGS, seed, 4000), fastrand::Rng::with_seed(seed));
        let (mut records, mut tags) = (0, 0);
        for start in [4000, 2500, 1000] {
            let (start, count) = (start + random.usize(..300), random.usize(1..120));
            records += count as u64;
            tags += files.trace.drain(start..start + count).filter(|r| r.is_tag).count() as u64;
        }
        let contents = read(&files);
        assert_eq!((contents.lost_records, contents.lost_events), (records, tags), "{seed}");
        assert_eq!(mistakes(&files, &contents), (0, 0), "{seed}");
    }
}

#[test]
fn a_splice_longer_than_the_tags_numbers_is_matched_anew() {
    for (seed, variant) in (0..40).zip(VARIANTS.into_iter().cycle()) {
        let mut files = Files::random(variant, DDR3_TAGS, seed, 8000);
        let mut tags = 0;
        for start in [5000, 1000] {
            let cut = start..start + 601 + 36 * seed as usize;
            tags += files.trace.drain(cut).filter(|record| record.is_tag).count() as u64;
        }
        let contents = read(&files);
        assert_eq!((mistakes(&files, &contents), contents.lost_events), ((0, 0), tags), "{seed}");
    }
}

#[test]
fn a_record_missing_from_the_log_is_counted_and_disturbs_little() {
    for (seed, variant) in (0..60).zip(VARIANTS.into_iter().cycle()) {
        let mut files = Files::random(variant, DDR3_TAGS, seed, 6000);
        files.live.remove(100 + 7 * seed as usize);
        let contents = read(&files);
        let (wrong, unknown) = mistakes(&files, &contents);
        assert_eq!(contents.lost_events, 1, "{seed}");
        // One frame is affected, until its next owner is gone. That is about twelve accesses.
        assert!(wrong < 40 && unknown < 60, "{seed}: {wrong} wrong, {unknown} unknown");
    }
}

#[test]
fn damaged_files_never_panic() {
    let (folder, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(7));
    let mut opened = 0;
    for (seed, variant) in (0..150).zip(VARIANTS.into_iter().cycle()) {
        let trace = Files::random(variant, DDR3_TAGS, seed, 400).save(folder.path());
        for file in [trace.clone(), trace.with_extension("kt")] {
            let mut bytes = fs::read(&file).unwrap();
            for _ in 0..random.usize(..12) {
                let at = random.usize(..bytes.len());
                if random.u8(..) < 16 { _ = bytes.remove(at) } else { bytes[at] = random.u8(..) }
            }
            fs::write(file, bytes).unwrap();
        }
        opened += Capture::open(trace).map_or(0, |c| Contents::of(&c).records.len().min(1));
    }
    assert!(opened > 100);
}

#[test]
fn what_the_writer_writes_is_read_back() {
    let folder = tempdir().unwrap();
    let trace = folder.path().join("x.trace");
    let access = |cycle, address| BusRecord::new(Cycles(cycle), PhysAddr(address), Op::Write);
    let accesses =
        [access(5, 0x1_0000_1040), access(9000, 0x1_0000_1080), access(9000, 0x1_0000_0000)];
    let (vaddr, paddr) = (VirtAddr(0x5000), PhysAddr(0x1_0000_0000));
    let mut writer = classic::Writer::create(&trace, Layout::DDR3).unwrap();
    writer.access(accesses[0]).unwrap();
    writer.map(8, vaddr, paddr, 8192).unwrap();
    writer.access(accesses[1]).unwrap();
    writer.lose(3);
    writer.unmap(8, vaddr, paddr, 4096).unwrap();
    writer.access(accesses[2]).unwrap();
    assert!(writer.access(access(9001, 3 << 30)).unwrap_err().to_string().contains("--layout"));
    writer.finish().unwrap();

    let contents = Contents::of(&Capture::open(trace).unwrap());
    assert_eq!((contents.plain_records(), contents.lost_records), (accesses.into(), 3));
    assert_eq!(contents.owners(), [None, Some((8, 0x6080)), None]);
}
