//! Classic traces whose tags are out of order, against a plain table of who owns which frame.

use std::ops::Range;

use fastrand::Rng;
use hmtt_capture::Capture;
use tempfile::tempdir;

use crate::classic_files::{DDR3_TAGS, Files, Variant};
use crate::contents::Contents;

const FRAMES: usize = 40;
const CHANGES: usize = 700;

/// Frames that are set, shared and freed, now one of each kind and now many in a row. An access to
/// a frame with two pages on it has no one owner.
fn workload(variant: Variant, random: &mut Rng) -> Files {
    let mut files = Files::new(variant, DDR3_TAGS);
    let mut table = vec![Vec::<(u32, u64)>::new(); FRAMES];
    let mut set_share = 128;
    files.tag(2);
    for page in 0..CHANGES as u64 {
        if page % 20 == 0 {
            set_share = [20, 128, 235][random.usize(..3)];
        }
        let changed = random.usize(..FRAMES);
        let (pages, frame) = (&mut table[changed], 0x1000 + changed as u64);
        if pages.is_empty() || (pages.len() < 3 && random.u8(..) < set_share / 3) {
            let pid = random.u32(70..74);
            pages.push((pid, page));
            files.change(0xec, 0, pid, page, frame);
        } else {
            let (pid, page) = pages.swap_remove(random.usize(..pages.len()));
            files.change(0xfc, 1, pid, page, frame);
        }
        // Half of the accesses go to the frame that has just changed, where a slip would show.
        for _ in 0..random.usize(..6) {
            let index = if random.bool() { changed } else { random.usize(..FRAMES) };
            let owner = match table[index][..] {
                [(pid, page)] => Some((pid, page * 4096)),
                _ => None,
            };
            files.access((0x1000 + index as u64) * 4096, 9, true, owner);
        }
    }
    files.tag(3);
    files
}

/// The records that are the tags with these numbers.
fn positions(files: &Files, tags: Range<usize>) -> Vec<usize> {
    let all = files.trace.iter().enumerate().filter(|(_, record)| record.is_tag);
    all.map(|(position, _)| position).skip(tags.start).take(tags.len()).collect()
}

/// The tags trade places.
fn shuffle(files: &mut Files, tags: Range<usize>, random: &mut Rng) {
    let positions = positions(files, tags);
    for index in 1..positions.len() {
        files.trace.swap(positions[index], positions[random.usize(..index)]);
    }
}

/// The first of the tags is held up until the others have passed.
fn delay(files: &mut Files, tags: Range<usize>) {
    let positions = positions(files, tags);
    files.trace[positions[0]..=positions[positions.len() - 1]].rotate_left(1);
}

fn disorder(files: &mut Files, tags: Range<usize>, random: &mut Rng) {
    if random.bool() { shuffle(files, tags, random) } else { delay(files, tags) }
}

/// Asserts that no owner is wrong. Returns how many accesses lack theirs, and the lost events.
fn unknown_and_lost(files: &Files, seed: u64) -> (usize, u64) {
    let folder = tempdir().unwrap();
    let contents = Contents::of(&Capture::open(files.save(folder.path())).unwrap());
    let (found, (_, right)) = (contents.owners(), files.answers());
    assert_eq!(found.len(), right.len());
    let mut unknown = 0;
    for (index, (found, right)) in found.into_iter().zip(right).enumerate() {
        assert!(found.is_none() || found == right, "seed {seed}, access {index}: {found:?}");
        unknown += usize::from(found != right);
    }
    (unknown, contents.lost_events)
}

fn cases(count: u64) -> impl Iterator<Item = (u64, Files, Rng)> {
    (0..count).map(|seed| {
        let mut random = Rng::with_seed(seed);
        let variant = if random.bool() { Variant::A } else { Variant::B };
        (seed, workload(variant, &mut random), random)
    })
}

/// The accesses from the tag before `tags` to the one after, which is all that may be affected.
fn accesses_around(files: &Files, tags: &Range<usize>) -> usize {
    let positions = positions(files, tags.start.saturating_sub(1)..tags.end + 1);
    let around = &files.trace[positions[0]..positions[positions.len() - 1]];
    around.iter().filter(|record| record.access.is_some()).count()
}

#[test]
fn neighbours_may_swap_anywhere_from_the_dump_across_the_wrap_to_the_end() {
    let firsts = [0, 1, 62, 63, 64, 127, CHANGES - 1, CHANGES];
    for ((seed, mut files, mut random), first) in cases(32).zip(firsts.into_iter().cycle()) {
        let affected = accesses_around(&files, &(first..first + 2));
        disorder(&mut files, first..first + 2, &mut random);
        files.number_records();
        let (unknown, lost) = unknown_and_lost(&files, seed);
        assert!(unknown <= affected && lost == 0, "{seed}: {unknown} unknown, {lost} lost");
    }
}

#[test]
fn tags_out_of_order_all_along_cost_only_the_accesses_among_them() {
    for (seed, mut files, mut random) in cases(45) {
        let (mut first, mut affected) = (random.usize(..10), 0);
        let most = [2, 6, 32][seed as usize % 3];
        while first + most < CHANGES {
            let tags = first..first + random.usize(2..=most);
            affected += accesses_around(&files, &tags);
            first = tags.end + random.usize(..2 * most);
            disorder(&mut files, tags, &mut random);
        }
        files.number_records();
        let (unknown, lost) = unknown_and_lost(&files, seed);
        assert!(
            unknown < affected / 2 && lost == 0,
            "{seed}: {unknown} of {affected}, {lost} lost"
        );
    }
}

#[test]
fn a_tag_overtaken_by_too_many_counts_as_lost() {
    for ((seed, mut files, mut random), overtakers) in cases(30).zip(32..) {
        let first = random.usize(1..500);
        delay(&mut files, first..first + overtakers + 1);
        files.number_records();
        let (unknown, lost) = unknown_and_lost(&files, seed);
        assert!(unknown <= 10 && lost == 1, "{seed}: {unknown} unknown, {lost} lost");
    }
}

#[test]
fn tags_out_of_order_beside_lost_ones_give_no_wrong_owner() {
    for (seed, mut files, mut random) in cases(150) {
        let first = random.usize(200..300);
        let tags = first..first + random.usize(2..8);
        // A loss ends or begins among the tags that change places, or lies within them.
        let length = [random.usize(1..4), random.usize(4..60), random.usize(60..140)];
        let length = length[seed as usize % 3];
        let edge = random.usize(tags.start - 1..=tags.end + 1);
        let lost_tags = if random.bool() { edge..edge + length } else { edge - length..edge };
        let affected = accesses_around(&files, &tags);
        // If a tag is lost with all that overtook it, only another swap shows that the card swaps.
        let is_shuffled = random.bool();
        let elsewhere = if is_shuffled { 0 } else { accesses_around(&files, &(600..602)) };
        if is_shuffled {
            shuffle(&mut files, tags, &mut random);
        } else {
            delay(&mut files, tags);
            delay(&mut files, 600..602);
        }
        files.number_records();
        let cut = positions(&files, lost_tags);
        // A loss of a multiple of 256 records would not show.
        let cut = cut[0]..cut[length - 1] + 1;
        files.trace.drain(cut.start..cut.end + usize::from(cut.len() % 256 == 0));
        let (unknown, lost) = unknown_and_lost(&files, seed);
        assert!(unknown <= affected + elsewhere + 10, "{seed}: {unknown} unknown");
        assert_eq!(lost, length as u64, "{seed}");
    }
}

#[test]
fn frequent_long_losses_are_not_taken_for_overtaken_tags() {
    for (seed, mut files, mut random) in cases(30) {
        let mut lost_tags = 0;
        for start in (100..500).step_by(50).rev() {
            let length = random.usize(35..46);
            let cut = positions(&files, start..start + length);
            let cut = cut[0]..cut[length - 1] + 1;
            files.trace.drain(cut.start..cut.end + usize::from(cut.len() % 256 == 0));
            lost_tags += length as u64;
        }
        assert_eq!(unknown_and_lost(&files, seed), (0, lost_tags), "{seed}");
    }
}

#[test]
fn a_tag_that_is_read_twice_counts_once() {
    for (seed, mut files, mut random) in cases(20) {
        let first = random.usize(2..600);
        let positions = positions(&files, first..first + 1 + seed as usize);
        files.trace.insert(positions[seed as usize] + 1, files.trace[positions[0]]);
        files.number_records();
        assert_eq!(unknown_and_lost(&files, seed), (0, 0), "{seed}");
    }
}

#[test]
fn overtaken_tags_are_counted_in_a_note() {
    let (folder, mut files) = (tempdir().unwrap(), workload(Variant::A, &mut Rng::with_seed(1)));
    delay(&mut files, 10..12);
    delay(&mut files, 60..70);
    files.number_records();
    let capture = Capture::open(files.save(folder.path())).unwrap();
    let [note] = &capture.manifest().notes[..] else { panic!("{:?}", capture.manifest().notes) };
    assert!(note.contains("overtook") && note.ends_with(": 2."), "{note}");
}
