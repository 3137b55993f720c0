use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hmtt_capture::{Capture, CardKind, Detail, Details, Manifest, Writer, import};
use hmtt_protocol::event::{
    Birth, Body, Event, KernelEvent, LossCause, LossScope, MeasurementEvent, MemoryLevel, Origin,
};
use hmtt_protocol::{Nanos, Op, PhysAddr, SpaceId, VirtAddr};
use tempfile::tempdir;

use crate::classic_files::Owner;
use crate::contents::Contents;
use crate::perf_file::*;

/// The process and the address of each sample in user space, as its details give them.
fn owners(capture: &Capture) -> Vec<Owner> {
    let events = Contents::of(capture).plain_events().into_iter();
    let pids = HashMap::<_, _>::from_iter(events.filter_map(|event| match event.body {
        Body::Kernel(KernelEvent::ProcessStart { space, .. }) => Some((space.0, event.pid)),
        _ => None,
    }));
    let (mut owners, mut block) = (Vec::new(), Details::default());
    for number in 0..capture.bus_blocks().len() {
        capture.reader().details(number, Detail::ALL, &mut block).unwrap();
        owners.extend(block.sampled_space.iter().zip(&block.sampled_address).map(|sample| {
            let (space, address) = (sample.0.as_ref()?, sample.1.filter(|it| it.0 < 1 << 63)?);
            Some((pids[space], address.0))
        }));
    }
    owners
}

#[test]
fn samples_keep_their_owner_address_weight_and_level() {
    let folder = tempdir().unwrap();
    let capture = Capture::open(family(MEM | PHYS_ADDR | CALLCHAIN).save(folder.path())).unwrap();
    let contents = Contents::of(&capture);
    let records: Vec<_> =
        contents.plain_records().iter().map(|r| (r.cycle.0, r.address().0, r.op())).collect();
    assert_eq!(
        records,
        [(0, 0x77_040, Op::Read), (500, 0x77_080, Op::Read), (700, 0x1000, Op::Write)]
    );
    assert_eq!(owners(&capture), [Some((10, 0x12_048)), Some((11, 0x13_080)), None]);

    let (mut samples, mut mappings) = (Vec::new(), Vec::new());
    for event in contents.plain_events() {
        match event.body {
            Body::Measurement(MeasurementEvent::Sample { weight, level, .. }) => {
                samples.push((weight, level))
            }
            Body::Kernel(KernelEvent::Mapping { vaddr, size, mapping, .. }) => {
                mappings.push((event.pid, vaddr.0, size, mapping.name));
            }
            _ => {}
        }
    }
    assert_eq!(samples, [(225, MemoryLevel::L3), (400, MemoryLevel::Memory), (0, MemoryLevel::L1)]);
    assert_eq!(
        mappings,
        [(10, 0x12_000, 0x1000, "/data/table".into()), (11, 0x13_000, 0x5000, "[anon]".into())]
    );
    let Manifest { card, notes, .. } = capture.manifest();
    assert!(*card == CardKind::Samples && contents.lost_records == 4);
    assert!(notes[0].contains("3 samples") && notes[1].contains("left out: 1"), "{notes:?}");
}

fn details(file: &PerfFile) -> Details {
    let folder = tempdir().unwrap();
    let capture = Capture::open(file.save(folder.path())).unwrap();
    let (mut all, mut block) = (Details::default(), Details::default());
    for number in 0..capture.bus_blocks().len() {
        capture.reader().details(number, Detail::ALL, &mut block).unwrap();
        all.cpu.append(&mut block.cpu);
        all.instruction.append(&mut block.instruction);
        all.in_kernel.append(&mut block.in_kernel);
        all.byte.append(&mut block.byte);
        all.latency.append(&mut block.latency);
        all.level.append(&mut block.level);
        all.weight.append(&mut block.weight);
    }
    all
}

#[test]
fn what_a_sample_knows_is_stored_as_details() {
    let expected = Details {
        cpu: vec![Some(2), Some(3), Some(2)],
        instruction: vec![Some(VirtAddr(0x40_1000)); 3],
        in_kernel: vec![Some(false), Some(false), Some(true)],
        byte: vec![Some(8), Some(0), Some(0)],
        latency: vec![Some(225), Some(400), None],
        weight: vec![Some(1007), Some(1507), Some(1707)],
        level: [MemoryLevel::L3, MemoryLevel::Memory, MemoryLevel::L1].map(Some).into(),
        ..Details::default()
    };
    assert_eq!(details(&family(MEM | CPU | PERIOD | CALLCHAIN)), expected);
}

#[test]
fn a_sample_without_a_period_has_its_events_unless_that_is_a_frequency() {
    let mut file = family(MEM);
    let fixed = details(&file);
    assert_eq!((fixed.weight, fixed.cpu), (vec![Some(1000); 3], vec![]));
    // The event's `freq` flag.
    file.bytes[65] |= 1 << 2;
    assert_eq!(details(&file).weight, []);
}

#[test]
fn a_mapping_keeps_its_build_id() {
    let (folder, mut file) = (tempdir().unwrap(), PerfFile::new(MEM, false));
    file.mmap_with_build_id(10, 0x1000, [1, 2, 3, 4], "/bin/a");
    file.mmap(10, 0x2000, 0x1000, "/bin/b");
    file.sample(1000, 10, [0x1000, 0], L3_LOAD, 1);
    file.sample(1100, 10, [0x2000, 0], L3_LOAD, 1);
    let events = Contents::of(&Capture::open(file.save(folder.path())).unwrap()).plain_events();
    let ids = events.into_iter().filter_map(|event| match event.body {
        Body::Kernel(KernelEvent::Mapping { mapping, .. }) => Some(mapping.build_id),
        _ => None,
    });
    assert_eq!(ids.collect::<Vec<_>>(), [Some(vec![1, 2, 3, 4]), None]);
}

#[test]
fn no_page_and_no_switch_is_made_up_for_a_sample() {
    use KernelEvent::{KernelMemory, Map, Switch, Unmap};
    let folder = tempdir().unwrap();
    let capture = Capture::open(family(MEM | PHYS_ADDR).save(folder.path())).unwrap();
    let mut bodies = Contents::of(&capture).plain_events().into_iter().map(|event| event.body);
    let forged = bodies.find(|body| {
        matches!(
            body,
            Body::Kernel(Map { .. } | Unmap { .. } | Switch { .. } | KernelMemory { .. })
        )
    });
    assert_eq!(forged, None);
}

#[test]
fn samples_without_physical_addresses_keep_their_owners_and_say_so() {
    let folder = tempdir().unwrap();
    let capture = Capture::open(family(MEM).save(folder.path())).unwrap();
    let contents = Contents::of(&capture);
    assert_eq!(owners(&capture), [Some((10, 0x12_048)), Some((11, 0x13_080)), None]);
    assert!(contents.plain_records().iter().all(|record| record.address().0 >= 1 << 51));
    assert!(capture.manifest().notes[1].contains("--phys-data"));
}

#[test]
fn another_kind_of_recording_names_the_command_that_would_do() {
    let folder = tempdir().unwrap();
    let mut cycles = family(MEM);
    // The event's type.
    cycles.bytes[24] = 0;
    for file in [family(MEM & !ADDR), PerfFile::new(MEM, false), cycles] {
        let error = Capture::open(file.save(folder.path())).err().unwrap().to_string();
        assert!(error.contains("perf mem record --phys-data"), "{error}");
    }
}

/// Process 10 maps one page at time 900, and another in its place at 2000.
fn recorded(folder: &Path) -> PathBuf {
    recorded_with(folder, Vec::new())
}

fn recorded_with(folder: &Path, later: Vec<(u64, KernelEvent)>) -> PathBuf {
    let (space, vaddr, size) = (SpaceId(1), VirtAddr(0x12_000), 4096);
    let map = |frame| KernelEvent::Map {
        space,
        vaddr,
        paddr: PhysAddr(frame),
        size,
        huge: false,
        origin: Origin::Fresh,
    };
    let events = [
        (
            800,
            KernelEvent::ProcessStart {
                space,
                parent: 1,
                name: "x".into(),
                cause: Birth::Exec,
                tracer: false,
            },
        ),
        (900, map(0x5000)),
        (2000, KernelEvent::Unmap { space, vaddr, paddr: PhysAddr(0x5000), size }),
        (2000, map(0x6000)),
    ];
    let writer = Writer::create(folder.join("recorded"), Manifest::new(CardKind::None)).unwrap();
    for (time, event) in events.into_iter().chain(later) {
        let (time, body) = (Nanos(time), Body::Kernel(event));
        writer
            .events()
            .write(&[Event { time, span: Nanos(0), pid: 10, tid: 10, mark: None, body }])
            .unwrap();
    }
    writer.finish().unwrap();
    writer.directory().into()
}

#[test]
fn a_joined_capture_gives_samples_their_frames() {
    let folder = tempdir().unwrap();
    let mut file = PerfFile::new(MEM, true);
    [(1000, 10), (2100, 10), (2200, 99)]
        .into_iter()
        .for_each(|(time, pid)| file.sample(time, pid, [0x12_040, 0], L3_LOAD, 1));
    let output = folder.path().join("joined");
    import(
        &[file.save(folder.path()), recorded(folder.path())],
        &output,
        &Default::default(),
        &|_| (),
    )
    .unwrap();
    let capture = Capture::open(output).unwrap();
    let contents = Contents::of(&capture);
    let records: Vec<_> =
        contents.plain_records().iter().map(|r| (r.cycle.0, r.address().0)).collect();
    assert_eq!(records, [(200, 0x5040), (1300, 0x6040), (1400, 1 << 51 | 0x40)]);
    assert_eq!(owners(&capture), [10, 10, 99].map(|pid| Some((pid, 0x12_040))));
}

#[test]
fn a_joined_capture_gives_no_frames_between_a_loss_and_the_next_snapshot() {
    let stand_in = 1 << 51 | 0x40;
    for (space, scope, during) in [
        (None, LossScope::Memory, stand_in),
        (Some(SpaceId(1)), LossScope::Memory, stand_in),
        (Some(SpaceId(2)), LossScope::Memory, 0x6040),
        (None, LossScope::Switches, 0x6040),
    ] {
        let (folder, mut file) = (tempdir().unwrap(), PerfFile::new(MEM, true));
        for time in [2500, 3500, 4500] {
            file.sample(time, 10, [0x12_040, 0], L3_LOAD, 1);
        }
        let loss = KernelEvent::Loss { space, cause: LossCause::RingFull, count: 1, scope };
        let later = vec![(3000, loss), (4000, KernelEvent::Snapshot { space: SpaceId(1) })];
        let files = [file.save(folder.path()), recorded_with(folder.path(), later)];
        let output = folder.path().join("joined");
        import(&files, &output, &Default::default(), &|_| ()).unwrap();
        let records = Contents::of(&Capture::open(output).unwrap()).plain_records();
        let addresses: Vec<_> = records.iter().map(|record| record.address().0).collect();
        assert_eq!(addresses, [0x6040, during, 0x6040]);
    }
}

#[test]
fn a_join_is_refused_across_clocks_or_runs() {
    let folder = tempdir().unwrap();
    let (capture, mut other_run) = (recorded(folder.path()), PerfFile::new(MEM, true));
    other_run.sample(1000, 99, [0x1000, 0], L3_LOAD, 1);
    for (file, cause) in [(family(MEM), "-k CLOCK_MONOTONIC"), (other_run, "same run")] {
        let files = [capture.clone(), file.save(folder.path())];
        let error = import(&files, &folder.path().join("joined"), &Default::default(), &|_| ())
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_damaged_file_is_read_in_part_or_refused() {
    let (folder, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let mut opened = 0;
    for _ in 0..400 {
        let mut file = family(MEM | PHYS_ADDR | CALLCHAIN);
        let at = random.usize(8..file.bytes.len());
        if random.u8(..) < 64 {
            file.bytes.truncate(at)
        } else {
            file.bytes[at] = random.u8(..)
        }
        match Capture::open(file.save(folder.path())) {
            Ok(capture) => opened += owners(&capture).len().min(1),
            Err(error) => assert!(error.to_string().contains("perf.data: "), "{error}"),
        }
    }
    assert!(opened > 200);
}

#[test]
fn a_sample_on_another_frame_than_the_joined_capture_has_keeps_its_owner() {
    let (folder, mut file) = (tempdir().unwrap(), PerfFile::new(MEM | PHYS_ADDR, true));
    file.sample(1000, 10, [0x12_040, 0x9040], L3_LOAD, 1);
    file.sample(1100, 10, [0x12_080, 0x5080], L3_LOAD, 1);
    let (files, output) =
        ([file.save(folder.path()), recorded(folder.path())], folder.path().join("joined"));
    import(&files, &output, &Default::default(), &|_| ()).unwrap();
    assert_eq!(
        owners(&Capture::open(output).unwrap()),
        [Some((10, 0x12_040)), Some((10, 0x12_080))]
    );
}

#[test]
fn a_file_that_perf_did_not_finish_keeps_its_whole_samples() {
    let (folder, mut file) = (tempdir().unwrap(), family(MEM));
    file.bytes.truncate(file.bytes.len() - 5);
    let capture = Capture::open(file.save(folder.path())).unwrap();
    assert_eq!(Contents::of(&capture).records.len(), 2);
    assert!(capture.manifest().notes.last().unwrap().contains("cut short"));
}

#[test]
fn a_file_with_sections_and_a_compressed_one_read_like_the_pipe() {
    let (folder, mut file) = (tempdir().unwrap(), family(MEM | PHYS_ADDR));
    let forms =
        [file.bytes.clone(), file.with_sections(), file.compressed(7), file.compressed(999)];
    let read = forms.map(|bytes| {
        file.bytes = bytes;
        Contents::of(&Capture::open(file.save(folder.path())).unwrap()).plain_events()
    });
    assert!(read.iter().all(|events| *events == read[0]));
}

#[test]
fn samples_that_a_filter_left_out_are_no_loss() {
    let (folder, mut file) = (tempdir().unwrap(), PerfFile::new(MEM, false));
    file.sample(1000, 10, [0x1000, 0], L3_LOAD, 1);
    file.lost_in_all(3, false);
    file.lost_in_all(500, true);
    let capture = Capture::open(file.save(folder.path())).unwrap();
    assert_eq!(capture.lost_records(), 3);
    assert!(capture.manifest().notes.iter().any(|note| note.ends_with("filter left out: 500.")));
}

#[test]
fn a_recording_of_arm_spe_is_refused_as_that() {
    let (intel_pt, arm_spe) = (1, 4);
    for (hardware, words) in [(intel_pt, "not recorded with `perf mem`"), (arm_spe, "Arm SPE")] {
        for format in [MEM, MEM & !ADDR] {
            let (folder, mut file) = (tempdir().unwrap(), PerfFile::new(format, false));
            file.auxiliary_trace(hardware);
            file.exec(10, "program");
            let error = Capture::open(file.save(folder.path())).err().unwrap().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}

#[test]
fn unequal_periods_are_noted() {
    for (format, is_noted) in [(MEM, false), (MEM | PERIOD, true)] {
        let folder = tempdir().unwrap();
        let capture = Capture::open(family(format).save(folder.path())).unwrap();
        let notes = &capture.manifest().notes;
        let note = notes.iter().find(|note| note.contains("-c N"));
        assert_eq!(note.map(|it| it.contains("1007 to 1707")), is_noted.then_some(true));
    }
}
